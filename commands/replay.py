"""`calibrant replay`: one simulated trial of a stored run, with its fit and ArviZ's plots."""

import re
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..models.batch import Batch
from ..results.manifest import Manifest
from ..results.ownership import replacing
from ..results.run_folder import Results, write_csv
from ..simulate.methods.python_estimator import frames
from ..simulate.plan import ScenarioPlan
from ..simulate.running.folder import claim
from ..simulate.running.record import LIBRARIES, installed, write_record
from ..simulate.tasks.replay import refit
from ..simulate.tasks.restore import restore_plan, scenario_label
from ..study.errors import mistake
from ..study.load import StudyLike

if TYPE_CHECKING:
    from ..models.nuts import Chains

FILES = ("data.csv", "complete.csv", "row.csv", "fit.zarr", "trace.png", "rank.png", "divergences.png")
ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}


@dataclass(frozen=True, repr=False)
class Replay:
    """`data` is what the analysis saw, and `complete` the whole trial with nothing blank.

    `row` is the stored row, and `fit` an ArviZ DataTree, or None if there is no posterior.
    """

    data: pd.DataFrame
    complete: pd.DataFrame
    row: "pd.Series[Any]"
    fit: Any
    notes: list[str]
    folder: Path

    def __repr__(self) -> str:
        row = self.row
        title = f"Replicate {row['replicate']} of `{row['analysis']}` in {row['scenario']}: {row['status']}"
        files = ", ".join(name for name in FILES if (self.folder / name).exists())
        return "\n".join(
            filter(None, [title, row["reason"], *self.notes, f"Wrote to {self.folder}: {files}"])
        )


def replay(
    results: Results | str | PathLike[str],
    scenario: str | int,
    replicate: int,
    analysis: str | None = None,
    out: str | PathLike[str] | None = None,
    *,
    study: StudyLike | None = None,
    at: int | None = None,
) -> Replay:
    """Make one replicate again, and write it to `out` or to a folder under the run's `replays`.

    `scenario` is a label or a number from 1. The `analysis` is by default the first that had trouble with
    this replicate, or else the first. `study` locates Python files and a cohort that are not beside the
    results. `at` picks an earlier look than the one at which the trial ended.
    """
    results = results if isinstance(results, Results) else Results(results)
    manifest = results.manifest
    label = scenario_label(manifest, scenario)
    rows = _stored_rows(results, label, replicate, analysis)
    row = next((each for each in rows if each["status"] != "ok" or each["reason"]), rows[0])
    plan = restore_plan(manifest, results.folder, label, study)
    cell = plan.analyses[row["analysis"]]
    found, libraries = refit(plan, cell, row, at), _other_versions(manifest)
    if found.differences:
        hint = (
            f"install {libraries}" if libraries else "a generator must draw only from the `rng` it is given"
        )
        raise mistake(f"the trial cannot be made again as it was run: {found.differences[0]}", hint)
    notes = found.notes + [f"The run used other versions: {libraries}."] * bool(libraries)
    if others := [f"`{each['analysis']}`" for each in rows if each is not row]:
        notes.append(f"`--analysis` replays another: {', '.join(others)}.")

    number = [each.label for each in manifest.scenarios].index(label) + 1
    name = re.sub(r"\W+", "-", f"scenario {number} replicate {replicate} {cell.name}")[:100]
    replayed = Replay(
        _frame(plan, found.analysed),
        _frame(plan, found.complete),
        pd.Series(row),
        found.chains and _as_tree(found.chains),
        notes,
        results.folder / "replays" / name if out is None else Path(out),
    )
    _write(replayed, list(cell.resolved.estimands))
    return replayed


def _stored_rows(results: Results, label: str, replicate: int, analysis: str | None) -> list[dict[str, Any]]:
    count = next(each.replicates for each in results.manifest.scenarios if each.label == label)
    if replicate not in range(count):
        raise mistake(f"there is no replicate {replicate}", f"they run from 0 to {count - 1}")
    every = [cell.analysis for cell in results.manifest.cells if cell.scenario == label]
    rows = []
    for name in every if analysis is None else [analysis]:
        pieces = results.cell_rows(label, name).pieces()
        matches = (piece.filter(np.asarray(piece["replicate"]) == replicate).to_pylist() for piece in pieces)
        if not (match := next(filter(None, matches), None)):
            raise mistake(f"the row of `{name}` is not in `replicates`", "run the study again to restore it")
        rows.append(match[0])
    return rows


def _other_versions(manifest: Manifest) -> str:
    then, now = manifest.versions, installed(LIBRARIES)
    return " ".join(f"{name}=={then[name]}" for name in now if then.get(name, now[name]) != now[name])


def _frame(plan: ScenarioPlan, one: Batch) -> pd.DataFrame:
    """The analysed participants, indexed by their `row` in the trial."""
    frame: pd.DataFrame = next(frames(plan, one))
    return frame.set_axis(pd.Index(np.flatnonzero(one.mask[0, :, 0]), name="row"))


def _as_tree(chains: "Chains") -> Any:
    import xarray as xr

    dims, shape = ("chain", "draw"), chains.statistics["energy"].shape
    coords = {dim: np.arange(size) for dim, size in zip(dims, shape, strict=True)}
    posterior = {}
    for name, values in chains.variables.items():
        name = name.replace("/", "_") + "_" * (name in dims)  # names that a DataTree cannot hold
        if len(values) == 1:
            posterior[name] = xr.DataArray(values[0], coords)
        else:
            own = coords | {f"{name}_dim": np.arange(len(values))}
            posterior[name] = xr.DataArray(np.moveaxis(values, 0, -1), own)
    statistics = {ARVIZ_NAMES.get(name, name): (dims, x) for name, x in chains.statistics.items()}
    groups = {"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(statistics, coords)}
    return xr.DataTree.from_dict(groups)


def _write(replayed: Replay, estimands: list[str]) -> None:
    folder, fit = replayed.folder, replayed.fit
    which = {key: replayed.row[key] for key in ("scenario", "analysis", "replicate")}
    with claim(folder, ["replay.json"], []), replacing(folder, "replay.json", FILES) as staging:
        write_record(staging / "replay.json", **which, notes=replayed.notes)
        write_csv(replayed.data.reset_index(), staging / "data.csv")
        write_csv(replayed.complete.reset_index(), staging / "complete.csv")
        write_csv(replayed.row.to_frame().T, staging / "row.csv")
        if fit is not None:
            from ..reports.figures.chains import chain_plots

            with warnings.catch_warnings(action="ignore"):  # that consolidated metadata is an extension
                fit.to_zarr(staging / "fit.zarr")
            for name, picture in chain_plots(fit, estimands).items():
                (staging / f"{name}.png").write_bytes(picture)
