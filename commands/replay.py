"""`calibrant replay`: one simulated trial of a stored run, with its fit and ArviZ's plots."""

import re
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import Results, write_csv
from ..simulate.running.folder import claim
from ..simulate.running.record import write_record
from ..simulate.tasks.labels import read_label
from ..simulate.tasks.replay import refit
from ..simulate.tasks.replay_formats import as_frame, as_tree, course_table, other_versions, stored_rows
from ..simulate.tasks.restore import restore_plan, scenario_label
from ..study.errors import mistake
from ..study.load import StudyLike
from .course_text import course_text

FILES = (
    "course.csv",
    "data.csv",
    "complete.csv",
    "row.csv",
    "fit.zarr",
    "trace.png",
    "rank.png",
    "divergences.png",
)


@dataclass(frozen=True, repr=False)
class Replay:
    """`data` is what the analysis saw, and `complete` the whole trial with nothing blank.

    `row` is the stored row, and `fit` an ArviZ DataTree, or None if there is no posterior. `course` has a
    row for each look and the end, and `story` tells the same in words; both are empty for a fixed sample.
    """

    data: pd.DataFrame
    complete: pd.DataFrame
    row: "pd.Series[Any]"
    fit: Any
    notes: list[str]
    folder: Path
    course: pd.DataFrame
    story: str

    def __repr__(self) -> str:
        row = self.row
        title = f"Replicate {row['replicate']} of `{row['analysis']}` in {row['scenario']}: {row['status']}"
        files = ", ".join(name for name in FILES if (self.folder / name).exists())
        return "\n".join(
            filter(None, [title, row["reason"], self.story, *self.notes, f"Wrote to {self.folder}: {files}"])
        )


def replay(
    results: Results | str | PathLike[str],
    scenario: str | int,
    replicate: int,
    analysis: str | None = None,
    out: str | PathLike[str] | None = None,
    *,
    study: StudyLike | None = None,
    at: float | str | None = None,
) -> Replay:
    """Make one replicate again, and write it to `out` or to a folder under the run's `replays`.

    `scenario` is a label or a number from 1. The `analysis` is by default the first that had trouble with
    this replicate, or else the first. `study` locates Python files and a cohort that are not beside the
    results. `at` picks the look whose data and fit are written; by default they are the trial's last.
    """
    results = results if isinstance(results, Results) else Results(results)
    manifest = results.manifest
    label = scenario_label(manifest, scenario)
    rows = stored_rows(results, label, replicate, analysis)
    troubled = [row for row in rows if row["status"] != "ok" or row["reason"]]
    row = (troubled or rows)[0]
    plan = restore_plan(manifest, results.folder, label, study)
    chosen = plan.analyses[row["analysis"]]
    refitted, libraries = refit(plan, chosen, row, read_label(at)), other_versions(manifest)
    if refitted.differences:
        hint = (
            f"install {libraries}" if libraries else "a generator must draw only from the `rng` it is given"
        )
        raise mistake(f"the trial cannot be made again as it was run: {refitted.differences[0]}", hint)

    notes = list(refitted.notes)
    if libraries:
        notes.append(f"The run used other versions: {libraries}.")
    others = [f"`{other['analysis']}`" for other in rows if other is not row]
    if others:
        notes.append(f"`--analysis` replays another: {', '.join(others)}.")

    number = [entry.label for entry in manifest.scenarios].index(label) + 1
    name = re.sub(r"\W+", "-", f"scenario {number} replicate {replicate} {chosen.name}")[:100]
    replayed = Replay(
        data=as_frame(plan, refitted.analysed),
        complete=as_frame(plan, refitted.complete),
        row=pd.Series(row),
        fit=as_tree(refitted.chains) if refitted.chains else None,
        notes=notes,
        folder=results.folder / "replays" / name if out is None else Path(out),
        course=course_table(plan, refitted.trace),
        story=course_text(plan, chosen, refitted.trace) if refitted.trace else "",
    )
    _write(replayed, list(chosen.resolved.estimands))
    return replayed


def _write(replayed: Replay, estimands: list[str]) -> None:
    folder, fit = replayed.folder, replayed.fit
    which = {key: replayed.row[key] for key in ("scenario", "analysis", "replicate")}
    with claim(folder, ["replay.json"], []), replacing(folder, "replay.json", FILES) as staging:
        write_record(staging / "replay.json", **which, notes=replayed.notes)
        if len(replayed.course):
            write_csv(replayed.course, staging / "course.csv")
        write_csv(replayed.data.reset_index(), staging / "data.csv")
        write_csv(replayed.complete.reset_index(), staging / "complete.csv")
        write_csv(replayed.row.to_frame().T, staging / "row.csv")
        if fit is not None:
            from ..reports.figures.chains import chain_plots  # ArviZ is needed only for a posterior

            with warnings.catch_warnings(action="ignore"):  # that consolidated metadata is an extension
                fit.to_zarr(staging / "fit.zarr")
            for name, picture in chain_plots(fit, estimands).items():
                (staging / f"{name}.png").write_bytes(picture)
