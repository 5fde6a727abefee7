"""`calibrant check`: everything short of the run itself."""

import time
import warnings
from collections.abc import Sequence

import pandas as pd

from calibrant.commands.progress import show_progress
from calibrant.simulate.data.generate import block_size
from calibrant.simulate.plan import Cell, Plan
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight import MOST_CHECKED, prepare
from calibrant.simulate.running.execute import work
from calibrant.simulate.running.pool import open_pool
from calibrant.study.expression import names
from calibrant.study.load import StudyLike

TIMED_SECONDS = 0.25


def check(study: StudyLike, *, workers: int | None = None, progress: bool = True) -> pd.DataFrame:
    """Validate a study and run its pre-flight checks. A mistake raises `InputError`.

    There is a row per scenario and analysis: the `columns` read, the `engine` and `why`, `notes` from the
    checks, and the `seconds` that its replicates should take on one core (at the cap, for a precision).
    """
    study, plans = make_plans(study)
    with study.source.locating(), show_progress(progress) as shown, open_pool(workers) as pool:
        shown.stage("Pre-flight checks")
        prepared = prepare(study, plans, pool)
        for problem in prepared.warnings:
            warnings.warn(str(problem), stacklevel=2)
        shown.stage("Timing")
        by_size = sorted(prepared.plans, key=lambda plan: plan.trial.n)
        timed = {
            (name, cell.engine, plan.trial.n): plan for plan in by_size for name, cell in plan.cells.items()
        }
        jobs = [(_seconds_per_replicate, plan, (key[0],)) for key, plan in _thinned(timed)]
        seconds = {
            (name, plan.cells[name].engine, plan.trial.n): found
            for (_, plan, (name,)), found in pool.run(jobs)
        }
        prepared.confirm()
    replicates = study.replicates if isinstance(study.replicates, int) else study.replicates.at_most
    limits: dict[tuple[str, str], list[str]] = {}
    for each in prepared.tables["preflight"]:
        if each["check"] == "limit" and each["verdict"] == "differs":
            note = "in a very large trial {quantity} tends to {value:.3g}, not {truth:.3g}".format(**each)
            limits.setdefault((each["scenario"], each["analysis"]), []).append(note)
    return pd.DataFrame(
        {
            "scenario": plan.label,
            "analysis": name,
            "columns": ", ".join(_columns(plan, cell)),
            "engine": cell.engine,
            "why": cell.why,
            "notes": "; ".join(
                [
                    *limits.get((plan.label, name), []),
                    *(f"{x} does not apply: {y}" for x, y in cell.planned.skipped.items()),
                ]
            ),
            "replicates": replicates,
            "seconds": replicates * _nearest(seconds, name, cell.engine, plan.trial.n),
        }
        for plan in prepared.plans
        for name, cell in plan.cells.items()
    )


type _Key = tuple[str, str, int]  # analysis, engine, n


def _thinned(timed: dict[_Key, Plan]) -> Sequence[tuple[_Key, Plan]]:
    """A few sizes of each analysis under each engine, the largest among them."""
    groups: dict[tuple[str, str], list[_Key]] = {}
    for key in timed:
        groups.setdefault(key[:2], []).append(key)
    return [
        (key, timed[key]) for keys in groups.values() for key in keys[:: -(1 + len(keys) // MOST_CHECKED)]
    ]


def _nearest(seconds: dict[_Key, float], name: str, engine: str, n: int) -> float:
    return seconds[
        min((key for key in seconds if key[:2] == (name, engine)), key=lambda key: abs(key[2] - n))
    ]


def _seconds_per_replicate(plan: Plan, name: str) -> float:
    count = block_size(plan) if plan.cells[name].engine == "conjugate" else 1
    work(plan, [name], 0, 1)  # what is imported or compiled once does not count
    began = time.perf_counter()
    while (
        seconds := work(plan, [name], count, 2 * count)[1]
    ) and time.perf_counter() - began < TIMED_SECONDS:
        count *= 2
    return seconds / count


def _columns(plan: Plan, cell: Cell) -> list[str]:
    """A user's function is given every column."""
    if not (program := cell.planned.program):
        return plan.trial.columns
    return [x for x in plan.trial.columns if x in program.inputs or x in names(cell.planned.spec.rows)]
