"""A `model:` or `pymc:` analysis: the first engine, then more effort for the fits that need it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.recognise import ConjugateModel, recognise
from ...models.posterior import Posterior
from ...models.usercode import UserCode
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.columns import as_flag
from ...results.fits import PERCENTS, Estimates, Fits, TermValues, concatenate
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import mistake
from ...study.language.functions import Array
from ...study.rules import Term
from ...study.schema import Study
from ..judging import borderline
from ..plan import Method, Request, Traits
from .engines import ENGINES, engine_for, sampling_engine
from .fitting import data_terms
from .own_calls import code_of


@dataclass(frozen=True)
class Bayesian(Method):
    """A posterior, of the analysis's own lines or of the PyMC model that `code` builds."""

    estimator: str
    conjugate: ConjugateModel | None = None
    code: UserCode | None = None

    def traits(self, engine: str) -> Traits:
        kind, closed_form = ENGINES[engine], engine == "conjugate"
        return Traits(
            kind="pymc" if self.code else "model",
            estimator=self.estimator,
            large_n=kind.large_n,
            libraries=("pymc", "pytensor", "numba", "nutpie", "arviz-stats") if kind.compiled else (),
            code=self.code,
            has_posterior=True,
            conjugate=self.conjugate,
            closed_form=closed_form,
            compiled=kind.compiled,
            needs_audit=kind.needs_audit,
            deterministic=closed_form,
            examines_data=not closed_form,
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        """Fit every data set that the model can describe. The others fail, each with its reason."""
        program, engine = request.analysis.resolved.program, request.analysis.engine
        data = without_unanalysed(program, data) if program else data
        invalid = invalid_data_problems(program, data) if program else {}
        if not invalid:
            return fit_with_escalation(data, request, engine)
        fits = Fits.of(len(data), invalid)
        valid = np.flatnonzero(~fits.failed)
        if len(valid):
            fits.put(valid, fit_with_escalation(data.take(valid), request, engine))
        return fits


def plan_model(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a `model:`, its engine, and the reason for that engine."""
    spec = analysis.spec
    assert analysis.program
    conjugate = recognise(analysis.program)
    if not isinstance(conjugate, ConjugateModel):
        if spec.engine == "conjugate":
            raise mistake(f"the model is not conjugate: {conjugate}", "remove `engine: conjugate`")
        return Bayesian(spec.estimator), *sampling_engine(
            analysis, f"the model is not conjugate ({conjugate})"
        )
    if spec.engine in ("auto", "conjugate") and not spec.sampler:
        return Bayesian(spec.estimator, conjugate), "conjugate", conjugate.description
    return Bayesian(spec.estimator, conjugate), *sampling_engine(analysis, "")


def plan_pymc(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a function that builds a model, its engine, and the reason for that engine."""
    spec = analysis.spec
    if spec.engine == "conjugate":
        raise mistake("a `pymc:` model is not solved in closed form", "remove `engine: conjugate`")
    method = Bayesian(spec.estimator, code=code_of(study, spec))
    return method, *sampling_engine(analysis, "a PyMC model")


def fit_with_escalation(data: Batch, request: Request, engine: str, effort: int = 0) -> Fits:
    """Fit at this effort; then again, with more draws if a rule is in doubt or with NUTS if a check fails."""
    analysis, fits = request.analysis, fit_at_effort(data, request, engine, effort)
    if not analysis.escalates:
        return fits

    def again(which: Array, engine: str, effort: int) -> None:
        positions = np.flatnonzero(which)
        if not len(positions):
            return
        before, after = (
            fits.take(positions),
            fit_with_escalation(data.take(positions), request, engine, effort),
        )
        assert before.attempts is not None and after.attempts is not None
        after.attempts = after.attempts + before.attempts
        if effort:
            after.refined = np.ones(len(positions), np.int8)
        for position in np.flatnonzero(~after.has_problem):
            earlier = before.problems[position]
            after.problems[position] = earlier if effort else FitProblem("escalated to NUTS", str(earlier))
        fits.put(positions, after)

    converged, doubted = fits.converged.copy(), ~fits.converged & ~fits.failed
    if fits.took_draws and effort < ENGINES[engine].greatest_effort and not analysis.resolved.spec.sampler:
        with_data = replace(fits, terms=fits.terms | data_terms(request.stage.terms, data))
        again(
            converged & borderline(request.stage, with_data, request.plan.unstopped(analysis)),
            engine,
            effort + 1,
        )
    if ENGINES[engine].needs_audit:
        again(doubted, "nuts", 0)
    return fits


def fit_at_effort(data: Batch, request: Request, engine: str, effort: int = 0) -> Fits:
    """One engine's answers at one effort, with no second try."""
    analysis, seeds = request.analysis, request.seeds.child(engine, effort)
    at_once = max(ENGINES[engine].at_once // ENGINES[engine].efforts[effort], 1)
    parts = []
    for start in range(0, len(data), at_once):
        part = data.take(slice(start, start + at_once))
        posterior, info = engine_for(analysis, engine, effort).fit(part, seeds)
        fits = Fits.of(len(part), info.failed, info.unconverged, engine)
        summarise_posterior(fits, request.plan.study, analysis.resolved, posterior, request.stage.terms)
        if analysis.is_real and len(data) == 1:  # for the report of `fit`
            for name, estimates in fits.estimates.items():
                summary = posterior.describe(analysis.resolved.expression(name), [x / 100 for x in PERCENTS])
                shape = (*estimates.estimate.shape, len(PERCENTS))  # a failed fit has one blank for a vector
                estimates.percentiles = np.broadcast_to(np.moveaxis(summary.quantiles, 0, -1), shape)
        for position, note in info.notes.items():
            fits.problems[position] = fits.problems[position] or note
        _blank_failures(fits, analysis.resolved)
        fits.diagnostics = dict(info.diagnostics)
        fits.attempts = fits.diagnostics.pop("attempts", np.ones(len(part)))  # NUTS counts its own retries
        parts.append(fits)
    return concatenate(parts)


def summarise_posterior(
    fits: Fits, study: Study, analysis: ResolvedAnalysis, posterior: Posterior, terms: Sequence[Term]
) -> Fits:
    """Give the fits each estimand's mean or median, SD and equal-tailed interval, and each `P(...)` of
    `terms`.
    """

    def shaped(values: Array, size: int | None) -> Array:
        return np.broadcast_to(values, (len(fits), size or 1))

    tail, by_median = (1 - study.level) / 2, analysis.spec.estimator == "median"
    levels = [tail, 1 - tail, 0.5] if by_median else [tail, 1 - tail]
    for name, shape in analysis.described(list(terms)).items():
        summary = posterior.describe(analysis.expression(name), levels)
        estimate = summary.quantiles[2] if by_median else summary.mean
        parts = (estimate, summary.sd, *summary.quantiles[:2], summary.error, as_flag(summary.unreliable))
        fits.estimates[name] = Estimates(*(shaped(part, shape.size) for part in parts))
    for term in terms:
        if term.function == "P":
            probability, error = posterior.probability(analysis.expression(term.argument))
            fits.terms[term] = TermValues(shaped(probability, term.axes.size), shaped(error, term.axes.size))
    return fits


def _blank_failures(fits: Fits, analysis: ResolvedAnalysis) -> None:
    """A failed fit has no numbers, and a fit whose interval is not a number has failed."""
    for name, shape in analysis.estimands.items():
        undefined = np.isnan(fits.estimates[name].low)
        for element in np.flatnonzero(undefined.any(0)):
            detail = f"`{shape.labels(name)[element]}` is not a number for some parameter values"
            fits.fail(undefined[:, element] & fits.converged, FitProblem("no estimate", detail))
    if fits.failed.any():
        fits.blank_estimates(fits.failed)
        fits.blank_terms(fits.failed)
