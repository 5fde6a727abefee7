"""What a replay takes from a stored run, and how it presents a trial and its chains."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.manifest import Manifest
from ...results.run_folder import Results
from ...study.errors import mistake
from ...study.language.shapes import ValueShape
from ...study.timing import NOW, pending_name
from ..methods.python_estimator import frames
from ..plan import ScenarioPlan
from ..running.record import LIBRARIES, installed
from ..trial.trace import Numbers, Trace, state_numbers
from .fit.cutoff import stated_name
from .labels import END

if TYPE_CHECKING:
    from ...models.nuts import Chains

# nutpie's names for the sampler's statistics, and ArviZ's.
ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}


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
    """The analysed participants, indexed by their `row`, and marked as pending as a real file may be."""
    frame: pd.DataFrame = next(frames(plan, trial.only(plan.resolved.columns)))
    rows, clock = np.flatnonzero(trial.mask[0, :, 0]), plan.resolved.clock
    frame = frame.set_axis(pd.Index(rows, name="row"))
    for column in (*clock.delays, *clock.events) if clock and NOW in trial.values else ():
        assert clock
        is_pending = trial.values[pending_name(column)][0, rows]
        frame[clock.shapes[column].labels(stated_name(column))] = is_pending.astype(int)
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


def as_tree(chains: "Chains") -> xr.DataTree:
    """The draws and the sampler's statistics, as ArviZ takes them."""
    dims, shape = ("chain", "draw"), chains.statistics["energy"].shape
    coords = {dim: np.arange(size) for dim, size in zip(dims, shape, strict=True)}
    posterior = {}
    for name, elements in chains.variables.items():
        name = f"{name}_" if name in dims else name.replace("/", "_")  # names that a DataTree cannot hold
        if len(elements) == 1:
            posterior[name] = xr.DataArray(elements[0], coords)
        else:
            vector_coords = coords | {f"{name}_dim": np.arange(len(elements))}
            posterior[name] = xr.DataArray(np.moveaxis(elements, 0, -1), vector_coords)
    statistics = {ARVIZ_NAMES.get(name, name): (dims, values) for name, values in chains.statistics.items()}
    groups = {"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(statistics, coords)}
    return xr.DataTree.from_dict(groups)
