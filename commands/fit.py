"""`calibrant fit`: the planned analyses and weighting, on one real data set."""

import warnings
from os import PathLike
from pathlib import Path

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.running.folder import claim
from ..simulate.running.record import write_record
from ..simulate.tasks.fit.analysis import fit_real
from ..simulate.tasks.fit.planning import plan_real, planned_size
from ..study.load import StudyLike

RECORD = "fit.json"
COLUMNS = ["analysis", "quantity", "measure", "value"]


def fit(
    study: StudyLike,
    data: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    scenario: str | None = None,
    at: int | None = None,
) -> pd.DataFrame:
    """Apply each analysis and candidate to a data file or DataFrame, and return the table of `fit.csv`.

    The folder `out` also gets each row's weights. `scenario` is needed only if an analysis reads a value
    that differs between scenarios, and `at` only if the rows fall short of `n` and are not exactly a look's:
    it names the look, or `n`. A fit that fails or does not converge gives a warning with its reason.
    """
    loaded, plan, block = plan_real(study, data, scenario)
    with loaded.source.locating():
        at = planned_size(plan, block.n, at)
        fits = [fit_real(plan, cell, block, at) for cell in plan.analyses.values()]
    notes = [f"`{each.name}`: {note}" for each in fits for note in each.notes]
    for name in loaded.weighting.candidates if loaded.weighting else ():
        if name not in plan.analyses:
            notes.append(
                f"`{name}` is left out: real data do not show the limit that `refit: false` asks for"
            )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    table = pd.DataFrame([(each.name, *row) for each in fits for row in each.rows], columns=COLUMNS)
    if out is not None:
        with claim(Path(out), [RECORD], []), replacing(Path(out), RECORD, ["weights.csv"]) as staging:
            write_record(
                staging / RECORD,
                study=loaded.as_data(),
                data="DataFrame" if isinstance(data, pd.DataFrame) else Path(data).name,
                data_fingerprint=plan.supplied.fingerprints["cohort"],
                rows=block.n,
                at=at,
                scenario=scenario,
                analyses={each.name: {"engine": each.engine, "reason": each.reason} for each in fits},
                notes=notes,
            )
            write_csv(table, staging / "fit.csv")
            if weights := [pd.DataFrame({"analysis": x.name, **x.per_row}) for x in fits if x.per_row]:
                write_csv(pd.concat(weights), staging / "weights.csv")
    return table
