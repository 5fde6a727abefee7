"""One fit of each data set by any method, with the terms that the rules read from the data alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns
from ...results.fits import Estimates, Fits, TermValues
from ...study.errors import placed
from ...study.rules import Rule, Term
from ...study.stages import Stage
from ...study.weighted_analysis import CANDIDATE_COLUMNS
from ..plan import AnalysisPlan, Request, ScenarioPlan
from .sandboxed import Sandboxed
from .weighted import fit_weighted


def fit_data(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch) -> Fits:
    """Fit what a stage sees. The fits supply every term of its rules but the predictions."""
    if analysis.candidate:
        return fit_weighted(plan, analysis, stage, seen, fit_data)
    resolved, method = analysis.resolved, analysis.method
    if analysis.traits.code or resolved.spec.time_limit:
        method = Sandboxed(method)
    with placed("analyses", analysis.name):
        analysed = seen.where(resolved.spec.rows)
        fitted = analysed.where(resolved.fitted_rows)
        if analysis.traits.code and not analysis.traits.weighted:  # a learner is handed its terms alone
            clock = plan.resolved.clock
            columns = {"row", *plan.resolved.columns, *CANDIDATE_COLUMNS}
            fitted = fitted.only(columns - (clock.hidden if clock else set()))
        fits = method.fit(fitted, Request(plan, analysis, stage))
        for name, shape in resolved.estimands.items():
            if name not in fits.estimates:
                fits.estimates[name] = Estimates.blank(len(fits), shape)
        if analysis.traits.examines_data:
            read = resolved.program.inputs if resolved.program else plan.resolved.columns
            fits.data_means = data_means(
                fitted, [name for name in plan.resolved.columns if name in read and name in fitted.columns]
            )
        fits.terms |= data_terms(stage.terms, analysed)
        return fits


def fit_whole(plan: ScenarioPlan, analysis: AnalysisPlan, data: Batch, rules: Sequence[Rule] = ()) -> Fits:
    """Fit whole data sets outside any trial's course, with the terms of these rules."""
    return fit_data(plan, analysis, Stage(data.n, decisions=tuple(rules)), data)


def data_terms(terms: Iterable[Term], data: Batch) -> dict[Term, TermValues]:
    """The values of those terms that read the data alone."""
    of_the_data = (term for term in terms if term.function is None)
    return {term: TermValues(data.per_replicate(term.node).astype(float)) for term in of_the_data}


def data_means(data: Batch, names: Sequence[str]) -> Columns:
    """The mean of each numeric column among those analysed, against which failures are examined."""
    means: Columns = {}
    for name in names:
        column = data.values[name]
        if column.dtype != object and column.shape[-1] == 1:
            present = data.mask & ~np.isnan(column)
            with np.errstate(invalid="ignore"):
                mean = np.where(present, column, 0).sum(1) / present.sum(1)
            means[name] = np.broadcast_to(mean[:, 0], len(data))
    return means
