"""`calibrant fit`: the planned analyses and weighting, on one real data set."""

import json
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.diagnostics.files import write_whole, writing
from calibrant.diagnostics.manifest import FORMAT_VERSION
from calibrant.diagnostics.results import write_csv
from calibrant.simulate.real import Fit, fit_real
from calibrant.simulate.realplan import plan_real
from calibrant.simulate.running.folder import claim
from calibrant.simulate.running.record import LIBRARIES
from calibrant.study.load import StudyLike

COLUMNS = ["analysis", "quantity", "measure", "value"]


def fit(
    study: StudyLike,
    data: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    scenario: str | None = None,
) -> pd.DataFrame:
    """Apply each analysis and candidate to a data file or DataFrame, and return the table of `fit.csv`.

    The folder `out` also gets each row's weights. `scenario` is needed only if an analysis reads a value
    that differs between scenarios. A fit that fails or does not converge gives a warning with its reason.
    """
    loaded, plan, block = plan_real(study, data, scenario)
    with loaded.source.locating():
        fits = [fit_real(plan, cell, block) for cell in plan.cells.values()]
    notes = [f"`{each.name}`: {note}" for each in fits for note in each.notes]
    for name in loaded.weighting.candidates if loaded.weighting else ():
        if name not in plan.cells:
            notes.append(
                f"`{name}` is left out: real data do not show the limit that `refit: false` asks for"
            )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    table = pd.DataFrame([(each.name, *row) for each in fits for row in each.rows], columns=COLUMNS)
    if out is not None:
        record = {
            "format_version": FORMAT_VERSION,
            "study": loaded.as_data(),
            "data": "DataFrame" if isinstance(data, pd.DataFrame) else Path(data).name,
            "data_fingerprint": plan.supplied.fingerprints["cohort"],
            "rows": block.n,
            "scenario": scenario,
            "analyses": {each.name: {"engine": each.engine, "reason": each.reason} for each in fits},
            "notes": notes,
            "versions": {name: version(name) for name in LIBRARIES},
        }
        _write(Path(out), table, list(_weights(fits)), record)
    return table


def _weights(fits: list[Fit]) -> Iterator[pd.DataFrame]:
    for each in fits:
        if each.per_row:
            yield pd.DataFrame({"analysis": each.name, **each.per_row})


def _write(folder: Path, table: pd.DataFrame, weights: list[pd.DataFrame], record: dict[str, Any]) -> None:
    with claim(folder, ["fit.json"], ["fit.csv", "weights.csv"]), writing(folder):
        write_whole(folder / "fit.json", lambda path: path.write_text(json.dumps(record, indent=1), "utf-8"))
        (folder / "weights.csv").unlink(missing_ok=True)
        write_csv(table, folder / "fit.csv")
        if weights:
            write_csv(pd.concat(weights), folder / "weights.csv")
