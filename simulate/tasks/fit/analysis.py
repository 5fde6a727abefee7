"""One analysis of one real data set, as the rows of `fit.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....models.batch import Batch
from ....results.columns import Columns, from_flag
from ....results.fits import Fits
from ....results.quantities import Quantity
from ....study.language.expression import Call
from ....study.rules import SUMMARIES, Rule, terms_in
from ...plan import AnalysisPlan, Details, ScenarioPlan
from ...trial.course import CONTINUES, Course
from ...trial.decisions import decide
from ...trial.loop import Step, walk


class Figure(NamedTuple):
    """One row of `fit.csv`."""

    quantity: str
    measure: str
    value: float


@dataclass(frozen=True)
class RealFit:
    """`per_row` holds a candidate's scores and weights, blank in the rows that it does not analyse."""

    name: str
    engine: str
    reason: str
    rows: list[Figure]
    notes: list[str]
    per_row: Columns


def fit_real(plan: ScenarioPlan, analysis: AnalysisPlan, data: Batch, at: int) -> RealFit:
    """Analyse all the rows, by the stage that the plan has at `at` participants, or by its look and its end
    there.
    """
    resolved = analysis.resolved
    planned = [
        stage for stage in resolved.stages if stage.at == at or (stage.is_final and not resolved.looks)
    ]
    steps = list(walk(plan, analysis, data, [replace(stage, at=data.n, subsets=()) for stage in planned]))
    fits = steps[-1].fits
    for step in steps[:-1]:
        fits.terms = step.fits.terms | fits.terms
    judged, outcomes = _judged(plan, analysis, steps, at)

    analysed = data.where(resolved.spec.rows)
    used = int(analysed.mask.sum())
    details = Details() if fits.failed[0] else analysis.method.details(analysed)
    figures = [
        *_estimates(analysis, fits),
        *_terms(judged, fits),
        *(Figure(name, "value", value) for name, value in (outcomes | _diagnostics(fits)).items()),
        Figure("rows_analysed", "value", used),
        Figure("rows_excluded", "value", data.n - used),
        *(Figure(name, "value", value) for name, value in details.figures.items()),
    ]
    reason, notes = str(fits.problems[0] or ""), []
    if not fits.converged[0]:
        notes.append(f"{'failed' if fits.failed[0] else 'take care'}: {reason}")
    if resolved.looks and data.n != at:
        notes.append(
            f"{data.n:,} rows get the rules planned for {at:,}, whose error rates may differ a little"
        )
    engine = analysis.engine if fits.engine is None else fits.engine[0]
    figures = [figure._replace(value=float(figure.value)) for figure in figures]
    return RealFit(analysis.name, engine, reason, figures, notes, details.per_row)


def _judged(
    plan: ScenarioPlan, analysis: AnalysisPlan, steps: list[Step], at: int
) -> tuple[list[Rule], dict[str, float]]:
    """The look's rules, and the decisions if the trial comes to them here; and the outcome of each."""
    resolved, last = analysis.resolved, steps[-1]
    stops = [rule for step in steps for rule in step.stage.stops]
    if last.endings[0] == CONTINUES:
        return stops, {rule.name: 0.0 for rule in stops}
    rates = decide(resolved, Course.ended_at(last.stage, last.fits, last.endings), plan.constants).rates
    outcomes = {rule.name: rates[Quantity(rule.name, look=at)].as_numbers()[0] for rule in stops}
    if (
        at < plan.resolved.n
        and resolved.looks
        and not any(rule.concludes and outcomes[rule.name] == 1 for rule in stops)
    ):
        return stops, outcomes
    for rule in resolved.decisions.values():
        for quantity in (Quantity(rule.name, element) for element in rule.axes.elements):
            outcomes[str(quantity)] = rates[quantity].as_numbers()[0]
    return [*stops, *resolved.decisions.values()], outcomes


def _estimates(analysis: AnalysisPlan, fits: Fits) -> Iterator[Figure]:
    for name, shape in analysis.resolved.estimands.items():
        estimates = fits.estimates[name]
        for element, label in enumerate(shape.labels(name)):
            yield from (
                Figure(label, summary, estimates.summary(summary)[0, element]) for summary in SUMMARIES
            )
            if estimates.error is not None and estimates.error[0, element] > 0:
                yield Figure(label, "mcse", estimates.error[0, element])
            if estimates.unreliable is not None and estimates.unreliable[0, element] == 1:
                yield Figure(label, "unreliable", 1.0)


def _terms(rules: list[Rule], fits: Fits) -> Iterator[Figure]:
    """The probabilities and data summaries that the rules read. A stop needs none of its own decision's."""
    for term in terms_in(rules):
        if not isinstance(term.node, Call) or term.function in SUMMARIES:
            continue
        values, measure = fits.terms.get(term), "probability" if term.function else "value"
        for element, label in enumerate(term.axes.labels(term.node.written)):
            if values is not None:
                yield Figure(label, measure, values.value[0, element])
                if values.error is not None and values.error[0, element] > 0:
                    yield Figure(label, "mcse", values.error[0, element])
            elif fits.failed[0]:
                yield Figure(label, measure, np.nan)


def _diagnostics(fits: Fits) -> dict[str, float]:
    """How the fit went: the diagnostics of the sampler or of the weights, and the flags."""

    def first(columns: Columns) -> dict[str, float]:
        return {name: (from_flag(x) if x.dtype == np.int8 else x)[0] for name, x in columns.items()}

    effort = {"attempts": fits.attempts, **fits.diagnostics, "borderline": fits.borderline}
    measured = first({name: values for name, values in effort.items() if values is not None})
    reported = first(
        {name: values for name, values in fits.reported.items() if not name.startswith("subset.")}
    )
    status = first({"failed": fits.failed, "converged": fits.converged})
    return status | {name: value for name, value in measured.items() if not np.isnan(value)} | reported
