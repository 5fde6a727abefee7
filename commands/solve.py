"""`calibrant solve`: the threshold or sample size at which a study's requirements are just met."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from os import PathLike
from pathlib import Path

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..results.tables import COLUMNS
from ..simulate.plan import ScenarioPlan
from ..simulate.planning import make_plans, with_replicates
from ..simulate.preflight.required import check_requirements
from ..simulate.running.folder import claim
from ..simulate.running.pool import open_pool
from ..simulate.running.record import write_record
from ..simulate.tasks.solve.evaluator import RequiredValue, RequirementEvaluator
from ..simulate.tasks.solve.search import search, values_between
from ..study.errors import mistake, suggest
from ..study.language.expression import names
from ..study.load import StudyLike
from ..study.schema import Study
from .progress import show_progress

RECORD, FILES = "solution.json", ("solution.csv", "confirmation.csv")


def solve(
    study: StudyLike,
    name: str,
    between: Sequence[float],
    out: str | PathLike[str] | None = None,
    *,
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The value of the scenario name, `between` two limits, at which `require` is just met.

    The one row has `name`, `value`, its interval `low` and `high`, the `method`, the verdict of a
    `confirmation` on fresh replicates, and a `note`. An end of the interval is NaN if no value was found
    that is safe for all the requirements. With `out`, the row is written there as `solution.csv`.
    """
    study, plans = make_plans(study)
    study = with_replicates(study, replicates)
    count = _count(study)
    with study.source.locating():
        _check(study, plans, name, between)
        values, is_whole = values_between(plans, name, min(between), max(between))
        with (
            nullcontext() if out is None else claim(Path(out), [RECORD], FILES),
            show_progress(progress) as shown,
            open_pool(workers, scheduler, executor) as pool,
        ):
            shown.stage("Pre-flight checks")
            trying = RequirementEvaluator(study, plans, name, count, pool)
            prepared = trying.prepare(values[len(values) // 2])
            shown.stage("Searching")
            found = search(trying, values, is_whole)
            shown.stage("Confirming")
            confirmation = _as_frame(trying.fresh(found.value), count)
            prepared.confirm()
            verdict = next(x for x in ("fails", "inconclusive", "holds") if x in set(confirmation["verdict"]))
            row = {"name": name, "value": found.value, "low": found.low, "high": found.high}
            row |= {"method": found.method, "confirmation": verdict, "note": "; ".join(found.notes)}
            solution = pd.DataFrame([row])
            if out is not None:
                asked = {"between": [*map(float, between)], "replicates": count, "study": study.as_data()}
                with replacing(Path(out), RECORD) as staging:
                    blank = {end: None for end in ("low", "high") if math.isnan(getattr(found, end))}
                    write_record(staging / RECORD, **(row | blank), **asked)
                    for frame, file in zip((solution, confirmation), FILES, strict=True):
                        write_csv(frame, staging / file)
    return solution


def _check(study: Study, plans: Sequence[ScenarioPlan], name: str, between: Sequence[float]) -> None:
    if not study.require:
        raise mistake("the study has no `require:` entry to meet", "add one, such as a limit on a rate")
    levels = [plan.resolved.scenario.values for plan in plans]
    known = dict.fromkeys(key for values in levels for key in values)
    if name not in known:
        hint = "move it to `scenarios`" if name in study.parameters else suggest(name, known)
        raise mistake(f"`{name}` is not a scenario value", hint)
    if any(isinstance(values.get(name), tuple) for values in levels):
        raise mistake(
            f"`{name}` is a vector", "solve for one number, and build the vector under `parameters`"
        )
    if len(between) != 2 or not all(map(math.isfinite, between)) or math.isclose(*between):
        raise mistake("the bracket needs two different numbers", "write it as `--between 0.95 0.999`")
    for position, requirement in enumerate(study.require):
        if name in names(requirement.where):
            cause = f"`where:` reads `{name}`, which is being solved for"
            raise mistake(cause, "choose the scenarios by their other values", ("require", position, "where"))
    check_requirements(study, plans)


def _count(study: Study) -> int:
    """Under a target error, a rate needs the replicates that reach it at the rate's own limit."""
    if isinstance(target := study.replicates, int):
        return target
    if any(each.measure not in ("rate", "coverage") or each.subset != "all" for each in study.require):
        return target.at_most
    stated = [x for each in study.require for x in (each.at_least, each.at_most) if x is not None]
    needed = math.ceil(max((x * (1 - x) for x in stated), default=0) / target.mcse**2)
    return min(needed or target.at_most, target.at_most)


def _as_frame(findings: Sequence[RequiredValue], attempted: int) -> pd.DataFrame:
    """The confirmation, laid out as `requirements.csv` is."""
    rows = []
    for each in findings:
        its = each.requirement
        place = (each.number, each.scenario, each.analysis, its.quantity, its.measure, its.subset)
        figure = (*each.figure[:4], each.exact, each.figure.used, attempted)
        rows.append((*place, its.at_least, its.at_most, *figure, *each.verdict))
    return pd.DataFrame(rows, columns=COLUMNS["requirements"])
