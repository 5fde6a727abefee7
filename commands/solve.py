"""`calibrant solve`: the threshold, size or event count that just meets a study's requirements."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.isolation.child import begin_command
from ..simulate.planning import make_plans, with_replicates
from ..simulate.running.folder import claim
from ..simulate.running.pool import open_pool
from ..simulate.running.record import write_record
from ..simulate.tasks.solve.evaluator import RequirementEvaluator
from ..simulate.tasks.solve.question import check_question, replicates_per_value
from ..simulate.tasks.solve.search import search
from ..simulate.tasks.solve.tables import confirmation_table, solution_row
from ..simulate.tasks.solve.values import values_between
from ..study.load import StudyLike
from .progress import show_progress

RECORD, SOLUTION, CONFIRMATION = "solution.json", "solution.csv", "confirmation.csv"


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
    begin_command()
    study, plans = make_plans(study)
    study = with_replicates(study, replicates)
    replicates = replicates_per_value(study)
    with study.source.locating():
        check_question(study, plans, name, between)
        values, is_whole = values_between(plans, name, min(between), max(between))
        with (
            nullcontext() if out is None else claim(Path(out), [RECORD], [SOLUTION, CONFIRMATION]),
            show_progress(progress) as shown,
            open_pool(workers, scheduler, executor) as pool,
        ):
            shown.stage("Pre-flight checks")
            evaluator = RequirementEvaluator(study, plans, name, replicates, pool)
            prepared = evaluator.prepare(values[len(values) // 2])
            shown.stage("Searching")
            solution = search(evaluator, values, is_whole)
            shown.stage("Confirming")
            confirmation = evaluator.on_fresh_replicates(solution.value)
            prepared.confirm()
            row = solution_row(name, solution, confirmation)
            if out is not None:
                asked = {
                    "between": [*map(float, between)],
                    "replicates": replicates,
                    "study": study.as_data(),
                }
                _write(Path(out), row, confirmation_table(confirmation, replicates), asked)
    return pd.DataFrame([row])


def _write(folder: Path, row: dict[str, Any], confirmation: pd.DataFrame, asked: dict[str, Any]) -> None:
    """Write the tables, and a record of the question with its answer. JSON has null in place of NaN."""
    absent_ends = {end: None for end in ("low", "high") if math.isnan(row[end])}
    with replacing(folder, RECORD) as staging:
        write_record(staging / RECORD, **(row | absent_ends), **asked)
        write_csv(pd.DataFrame([row]), staging / SOLUTION)
        write_csv(confirmation, staging / CONFIRMATION)
