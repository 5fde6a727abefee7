"""What a replay takes from a stored run, and how it presents a trial and its chains."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...models.batch import Batch
from ...results.file_names import portable_names
from ...results.fits import Fits
from ...results.manifest import Manifest
from ...results.run_folder import Results
from ...study.errors import mistake
from ...study.files.study_table import ALREADY_DERIVED
from ...study.language.shapes import ValueShape
from ...study.timing import NOW, pending_name
from ...study.weighted_analysis import CANDIDATE_COLUMNS
from ..methods.own_calls import frames
from ..plan import ScenarioPlan
from ..running.record import LIBRARIES, installed
from ..trial.trace import Numbers, Trace, state_numbers
from .fit.cutoff import stated_name
from .labels import END


def stored_rows(results: Results, label: str, replicate: int, analysis: str | None) -> list[dict[str, Any]]:
    """One replicate's row of this analysis, or of each of the scenario's analyses."""
    manifest = results.manifest
    count = next(entry.replicates for entry in manifest.scenarios if entry.label == label)
    if replicate not in range(count):
        raise mistake(f"there is no replicate {replicate}", f"they run from 0 to {count - 1}")
    names = [entry.analysis for entry in manifest.cells if entry.scenario == label]
    return [
        _stored_row(results, label, name, replicate) for name in (names if analysis is None else [analysis])
    ]


def _stored_row(results: Results, label: str, analysis: str, replicate: int) -> dict[str, Any]:
    for piece in results.cell_rows(label, analysis).pieces():
        matches: list[dict[str, Any]] = piece.filter(np.asarray(piece["replicate"]) == replicate).to_pylist()
        if matches:
            return matches[0]
    raise mistake(f"the row of `{analysis}` is not in `replicates`", "run the study again to restore it")


def other_versions(manifest: Manifest) -> str:
    """The run's version of each library that is installed at another one, written as pip takes them."""
    then, now = manifest.versions, installed(LIBRARIES)
    return " ".join(f"{name}=={then[name]}" for name in now if name in then and then[name] != now[name])


def as_frame(plan: ScenarioPlan, trial: Batch) -> pd.DataFrame:
    """The analysed participants, indexed by their `row`, with any columns that a candidate gave them.

    They are marked as pending as a real file may be, and as needing none of the study's `columns`.
    """
    frame: pd.DataFrame = next(frames(plan, trial.only({*plan.resolved.columns, *CANDIDATE_COLUMNS})))
    rows, clock = np.flatnonzero(trial.mask[0, :, 0]), plan.resolved.clock
    frame = frame.set_axis(pd.Index(rows, name="row"))
    for column in (*clock.delays, *clock.events) if clock and NOW in trial.values else ():
        assert clock
        is_pending = trial.values[pending_name(column)][0, rows]
        frame[clock.shapes[column].labels(stated_name(column))] = is_pending.astype(int)
    if plan.study.columns or plan.study.blank:
        frame[ALREADY_DERIVED] = 1
    return frame


def course_table(plan: ScenarioPlan, trace: Trace | None) -> pd.DataFrame:
    """A row for each stage: what it knew, what it worked out, and what it did.

    The last row also has the analysis's own estimates, its decisions and its outputs.
    """
    rows: list[dict[str, Any]] = []
    for traced in trace.stages if trace else ():
        row: dict[str, Any] = {"at": END if traced.stage.is_final else traced.stage.label}
        if traced.time is not None:
            row["time"] = traced.time
        row |= {"enrolled": traced.enrolled, **traced.known, **estimate_numbers(traced.fits)}
        row |= {f"{label} before updates": value for label, value in traced.earlier_terms.items()}
        row |= traced.terms
        for when, state in (("before", traced.state_before), ("after", traced.state_after)):
            row |= {f"{label} {when}": value for label, value in state_numbers(plan, state).items()}
        rows.append(row | traced.stops | {"verdict": traced.verdict})
    if trace and trace.fits:
        rows[-1] |= estimate_numbers(trace.fits) | trace.terms | trace.decisions | trace.outputs
    table = pd.DataFrame(rows)
    return table[sorted(table.columns, key=lambda name: name == "verdict")]


def estimate_numbers(fits: Fits) -> Numbers:
    """One fit's estimates, under labels such as `estimate(effect)` or `estimate(p)[0]`."""
    numbers: Numbers = {}
    for name, estimates in fits.estimates.items():
        elements = estimates.estimate[0].tolist()
        shape = ValueShape(size=len(elements) if len(elements) > 1 else None)
        numbers |= dict(zip(shape.labels(f"estimate({name})"), elements, strict=True))
    return numbers


def write_tree(fit: xr.DataTree, path: Path) -> None:
    """Write a fit as a Zarr store, which has a folder for each variable.

    A variable whose name cannot be a file's on every system, such as `1|site`, is renamed, and keeps its own
    name as the attribute `long_name`. Other attributes are kept if they are numbers or text.
    """
    datasets = {node.path: node.to_dataset(inherit=False).copy() for node in fit.subtree}
    used = {str(name) for dataset in datasets.values() for name in (*dataset.variables, *dataset.dims)}
    files = portable_names(used)
    for group, dataset in datasets.items():
        for holder in (dataset, *dataset.variables.values()):
            holder.attrs = {key: x for key, x in holder.attrs.items() if isinstance(x, str | int | float)}
        renamed = {
            name: files[str(name)] for name in (*dataset.variables, *dataset.dims) if files[str(name)] != name
        }
        for name in renamed.keys() & dataset.variables.keys():
            dataset[name].attrs["long_name"] = name
        datasets[group] = dataset.rename(renamed)
    with warnings.catch_warnings(action="ignore"):  # that consolidated metadata is an extension
        xr.DataTree.from_dict(datasets).to_zarr(path)
