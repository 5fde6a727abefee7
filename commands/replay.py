"""`calibrant replay`: one simulated trial of a stored run, with its fit and ArviZ's plots."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..results.every_fit import worst_fits
from ..results.file_names import LONGEST
from ..results.ownership import replacing
from ..results.run_folder import Results, write_csv
from ..simulate.isolation.child import begin_command
from ..simulate.running.folder import claim
from ..simulate.running.record import write_record
from ..simulate.tasks.labels import read_label
from ..simulate.tasks.replay import refit
from ..simulate.tasks.replay_formats import as_frame, course_table, other_versions, stored_rows, write_tree
from ..simulate.tasks.restore import restore_plan
from ..study.errors import mistake
from ..study.load import StudyLike
from ..study.python_spelling import as_arguments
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

    `row` is the stored row, and `fit` the model's ArviZ DataTree, or None if there is no posterior. `course`
    has a row for each look and the end, and `story` tells the same in words; both are empty for a fixed
    sample.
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
        return as_arguments(self.for_command_line())

    def for_command_line(self) -> str:
        row = self.row
        title = f"Replicate {row['replicate']} of `{row['analysis']}` in {row['scenario']}: {row['status']}"
        files = ", ".join(name for name in FILES if (self.folder / name).exists())
        return "\n".join(
            filter(None, [title, row["reason"], self.story, *self.notes, f"Wrote to {self.folder}: {files}"])
        )


def replay(
    results: Results | str | PathLike[str],
    scenario: str | int | None = None,
    replicate: int | None = None,
    analysis: str | None = None,
    out: str | PathLike[str] | None = None,
    *,
    study: StudyLike | None = None,
    at: float | str | None = None,
    trust: bool = False,
) -> Replay:
    """Make one replicate again, and write it to `out` or to a folder under the run's `replays`.

    `scenario` is a label or a number from 1. With no `replicate`, it is the worst fit, as `Results.worst`
    ranks them, of any scenario and analysis that are named. Otherwise the `analysis` is by default the first
    that had trouble with this replicate, or else the first. `at` picks the look whose data and fit are
    written; by default they are the trial's last.

    Replaying runs the study's Python code, of which the results keep a copy. A function that another account
    stored needs `trust=True`. `study` locates a cohort that has moved.
    """
    results = results if isinstance(results, Results) else Results(results)
    manifest = results.manifest
    label, replicate, analysis = _chosen_fit(results, scenario, replicate, analysis)
    rows = stored_rows(results, label, replicate, analysis)
    troubled = [row for row in rows if row["status"] != "ok" or row["reason"]]
    row = (troubled or rows)[0]
    begin_command()
    plan = restore_plan(manifest, results.folder, label, study, trust)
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
    name = re.sub(r"\W+", "-", f"scenario {number} replicate {replicate} {chosen.name}")[:LONGEST]
    replayed = Replay(
        data=as_frame(plan, refitted.analysed),
        complete=as_frame(plan, refitted.complete),
        row=pd.Series(row),
        fit=refitted.fit,
        notes=notes,
        folder=results.folder / "replays" / name if out is None else Path(out),
        course=course_table(plan, refitted.trace),
        story=course_text(plan, chosen, refitted.trace) if refitted.trace else "",
    )
    _write(replayed, refitted.plotted, list(chosen.resolved.estimands))
    return replayed


def _chosen_fit(
    results: Results, scenario: str | int | None, replicate: int | None, analysis: str | None
) -> tuple[str, int, str | None]:
    """The scenario's label, the replicate and the analysis: as they are given, or those of the worst fit."""
    entries = results.analysis_entries(scenario, analysis)
    if replicate is None:
        worst = worst_fits(results, entries, 1).iloc[0]
        return worst["scenario"], int(worst["replicate"]), worst["analysis"]
    if len({entry.scenario for entry in entries}) > 1:
        raise mistake(f"each scenario has a replicate {replicate}", "say which with `--scenario`")
    return entries[0].scenario, replicate, analysis


def _write(replayed: Replay, plotted: Any, estimands: list[str]) -> None:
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
            write_tree(fit, staging / "fit.zarr")
        if plotted is not None:
            from ..reports.figures.chains import chain_plots  # ArviZ is needed only for a posterior

            for name, picture in chain_plots(plotted, estimands).items():
                (staging / f"{name}.png").write_bytes(picture)
