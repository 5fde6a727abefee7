"""`calibrant fit`: the planned analyses and weighting, on one real data set."""

import warnings
from os import PathLike
from pathlib import Path

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.plan import ScenarioPlan
from ..simulate.running.folder import claim
from ..simulate.running.record import write_record
from ..simulate.tasks.fit.analysis import RealFit, fit_real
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
    loaded, plan, batch = plan_real(study, data, scenario)
    with loaded.source.locating():
        at = planned_size(plan, batch.n, at)
        fits = [fit_real(plan, analysis, batch, at) for analysis in plan.analyses.values()]
    notes = _notes(plan, fits)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    table = pd.DataFrame([(real.name, *figure) for real in fits for figure in real.rows], columns=COLUMNS)
    if out is not None:
        with claim(Path(out), [RECORD], []), replacing(Path(out), RECORD, ["weights.csv"]) as staging:
            write_record(
                staging / RECORD,
                study=loaded.as_data(),
                data="DataFrame" if isinstance(data, pd.DataFrame) else Path(data).name,
                data_fingerprint=plan.supplied.fingerprints["cohort"],
                rows=batch.n,
                at=at,
                scenario=scenario,
                analyses={real.name: {"engine": real.engine, "reason": real.reason} for real in fits},
                notes=notes,
            )
            write_csv(table, staging / "fit.csv")
            weights = [pd.DataFrame({"analysis": real.name, **real.per_row}) for real in fits if real.per_row]
            if weights:
                write_csv(pd.concat(weights), staging / "weights.csv")
    return table


def _notes(plan: ScenarioPlan, fits: list[RealFit]) -> list[str]:
    """Each fit's notes, and one for each candidate that cannot weight real data."""
    notes = [f"`{real.name}`: {note}" for real in fits for note in real.notes]
    weighting = plan.study.weighting
    for name in weighting.candidates if weighting else ():
        if name not in plan.analyses:
            notes.append(
                f"`{name}` is left out: real data do not show the limit that `refit: false` asks for"
            )
    return notes
