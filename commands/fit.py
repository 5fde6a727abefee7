"""`calibrant fit`: the planned analyses and weighting, on one real data set."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..results.fit_folder import FIT_REPORT, RECORD
from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.isolation.child import begin_command
from ..simulate.methods.history.fitted_study import with_histories
from ..simulate.plan import ScenarioPlan
from ..simulate.running.folder import claim
from ..simulate.running.record import write_record
from ..simulate.tasks.fit.analysis import RealFit, fit_real
from ..simulate.tasks.fit.calendar import When
from ..simulate.tasks.fit.carried import StateLike
from ..simulate.tasks.fit.figures import figures, percentiles, record_of
from ..simulate.tasks.fit.planning import RealTrial, only_analysis, plan_real
from ..simulate.tasks.labels import read_label
from ..study.candidate_words import about_whom
from ..study.load import StudyLike, load
from ..study.schema import Study

COLUMNS = ["analysis", "quantity", "measure", "value"]


def fit(
    study: StudyLike,
    data: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    scenario: str | None = None,
    analysis: str | None = None,
    at: float | str | None = None,
    cutoff: When | None = None,
    start: When | None = None,
    state: StateLike | None = None,
    stopped: str | None = None,
    id: str | None = None,
    report: bool = True,
) -> pd.DataFrame:
    """Apply each analysis and candidate to a data file or DataFrame, and return the table of `fit.csv`.

    The folder `out` also gets each row's weights and, with `report`, the page `fit-report.html`.
    `scenario` is needed only if an analysis reads a value that differs between scenarios, and `analysis` fits
    one alone. `at` names the look, or "end", if the data fall on neither exactly. `cutoff` is the time or
    date of the look, and `start` the date of time 0. `state` is the last look's folder or table, or the
    state's values. `stopped` names the rule that closed enrolment, and `id` the column that identifies each
    row in `weights.csv`. A fit that fails or does not converge gives a warning with its reason.

    The table's `attrs["analyses"]` holds each analysis's stage, verdict and next state.
    """

    def planned(whole: Study) -> RealTrial:
        chosen = whole if analysis is None else only_analysis(whole, analysis)
        return plan_real(chosen, data, scenario, cutoff, start, id)

    begin_command()
    loaded = load(study)
    with loaded.source.locating():
        loaded, trial = with_histories(loaded, planned)
        result = fit_real(trial, read_label(at), state, stopped)
    notes = result.notes + _left_out(trial.plan) + _changed_targets(trial.plan, result.fits)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    rows = [(real.analysis.name, *figure) for real in result.fits for figure in figures(trial.plan, real)]
    table = pd.DataFrame(rows, columns=COLUMNS)
    table.attrs = _summary(trial, result.fits)
    if out is not None:
        described = {
            "study": loaded.as_data(),
            "study_text": loaded.source.text,
            "data": "DataFrame" if isinstance(data, pd.DataFrame) else Path(data).name,
            "scenario": scenario,
            "notes": notes,
        }
        with claim(Path(out), [RECORD], []):
            _store(Path(out), trial, result.fits, table, described)
            if report:
                from ..reports.render import write_fit_report  # imports matplotlib

                write_fit_report(Path(out), repair=True)
    return table


def _store(
    folder: Path, trial: RealTrial, fits: list[RealFit], table: pd.DataFrame, described: dict[str, Any]
) -> None:
    """Replace the folder's fit, and remove any report of the last one."""
    with replacing(folder, RECORD, ["weights.csv", f"{FIT_REPORT}*"]) as staging:
        write_record(
            staging / RECORD,
            **described,
            data_fingerprint=trial.plan.supplied.fingerprints["cohort"],
            rows=trial.data.n,
            **table.attrs,
            percentiles={real.analysis.name: percentiles(real) for real in fits},
        )
        write_csv(table, staging / "fit.csv")
        weights = [_weights(trial, real) for real in fits if real.details.per_row]
        if weights:
            write_csv(pd.concat(weights), staging / "weights.csv")


def _weights(trial: RealTrial, real: RealFit) -> pd.DataFrame:
    """One candidate's rows of `weights.csv`."""
    weights = pd.DataFrame({"analysis": real.analysis.name, **real.details.per_row})
    if trial.identifiers is not None:
        weights.insert(2, "id", trial.identifiers.to_numpy()[weights["row"]])
    return weights


def _summary(trial: RealTrial, fits: list[RealFit]) -> dict[str, Any]:
    """The stage and the cut-off, and what each analysis made of them."""
    analyses = {real.analysis.name: record_of(trial, real) for real in fits}
    summary: dict[str, Any] = {"at": next((record["at"] for record in analyses.values()), None)}
    time = fits[0].trace.stages[0].time if fits else None
    if time is not None and trial.study.timing:
        calendar = trial.calendar
        summary["cutoff"] = {
            "time": time,
            "unit": trial.study.timing.unit,
            "date": calendar.date_of(time),
            "start": calendar.date_of(0),
        }
    return summary | {"analyses": analyses}


def _left_out(plan: ScenarioPlan) -> list[str]:
    """A note for each candidate that cannot weight real data."""
    weighting = plan.study.weighting
    return [
        f"`{name}` is left out: real data do not show the limit that `refit: false` asks for"
        for name in (weighting.candidates if weighting else ())
        if name not in plan.analyses
    ]


def _changed_targets(plan: ScenarioPlan, fits: list[RealFit]) -> list[str]:
    """A note for each candidate whose estimate is about only a part of the target population."""
    weighting, notes = plan.study.weighting, []
    for real in fits:
        name, fitted = real.analysis.name, real.trace.fits
        if weighting and fitted and name in weighting.candidates and real.analysis.resolved.estimands:
            whom = about_whom(weighting.candidates[name], weighting.target)
            if whom and (kept := fitted.reported.get("target_kept", [1.0])[0]) < 1:
                notes.append(f"`{name}`: {whom}, who are {kept:.1%} of the target")
    return notes
