"""`estimator: maximum_likelihood`: the lines of a `model:` fitted without their priors."""

from dataclasses import dataclass

import numpy as np

from ...models.batch import Batch
from ...models.likelihood.linear import fit_linear
from ...models.likelihood.linear_form import LinearForm, linear_form
from ...models.likelihood.optimum import Optima, fail_on_bounds
from ...models.likelihood.sandwich import check_sandwich, with_mean_weight_of_one, with_sandwich
from ...models.likelihood.verify import check_optima
from ...models.likelihood.wald import normal_score, wald_estimates
from ...models.validity import invalid_data_problems, without_unanalysed
from ...models.visits.form import VisitsForm, visits_form
from ...models.visits.reml import fit_reml
from ...models.visits.verify import check_reml
from ...results.fits import Estimates, Fits, TermValues
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.language.expression import text
from ...study.likelihood_checks import check_maximum_likelihood
from ...study.program import Program
from ...study.ranges import line_range
from ...study.schema import Study
from ...study.weighted_analysis import WITH_SANDWICH, has_fitted_weight
from ..plan import Method, Request, Traits
from .engines import target_for

_checked: set[tuple[str, str]] = set()  # the scenarios and models whose fast fit this process has checked


@dataclass(frozen=True)
class MaximumLikelihood(Method):
    """A model with a `linear` or a `visits` form is fitted in NumPy, any other on its compiled density."""

    linear: LinearForm | None
    visits: VisitsForm | None = None

    def traits(self, engine: str) -> Traits:
        estimator = "least squares" if self.linear and self.linear.sd else "maximum likelihood"
        return Traits(
            kind="maximum likelihood",
            estimator="REML" if self.visits else estimator,
            large_n=20_000,
            libraries=() if self.linear or self.visits else ("pymc", "pytensor", "numba"),
            deterministic=True,
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        """Fit every data set that the model can describe. The others fail, each with its reason."""
        program = request.analysis.resolved.program
        assert program
        data = without_unanalysed(program, data)
        fits = Fits.of(len(data), invalid_data_problems(program, data))
        if not fits.failed.any():
            return self._fit_valid(data, request)
        valid = np.flatnonzero(~fits.failed)
        if len(valid):
            fits.put(valid, self._fit_valid(data.take(valid), request))
        return fits

    def _fit_valid(self, data: Batch, request: Request) -> Fits:
        analysis, terms = request.analysis.resolved, list(request.stage.terms)
        assert analysis.program and analysis.spec.model
        if has_fitted_weight(analysis.spec, analysis.program):
            optima = self._maximise_with_sandwich(analysis.program, data, request)
        else:
            optima = self._maximise(analysis.program, data, request)
        scores = [term for term in terms if term.function == "z"]
        described = analysis.described(terms) | {text(term.argument): term.axes for term in scores}
        fits = Fits.of(len(data), optima.problems, engine=request.analysis.engine)
        df = {}
        for name, shape in described.items():
            values = line_range(name, analysis.spec.model, request.plan.resolved.scope)
            fits.estimates[name], df[name] = wald_estimates(
                analysis.expression(name), values, analysis.program, optima, data, request.plan.study.level
            )
            if name in analysis.estimands:
                _fail_undefined(fits, fits.estimates[name], shape.labels(name))
            if name in analysis.estimands and self.visits:
                labels = shape.labels(name)
                fits.diagnostics |= {f"df of {label}": df[name][:, at] for at, label in enumerate(labels)}
        for term in scores:
            name = text(term.argument)
            fits.terms[term] = TermValues(normal_score(fits.estimates[name], df[name]))
        if fits.failed.any():
            fits.blank_estimates(fits.failed)
            fits.blank_terms(fits.failed)
        return fits

    def _maximise_with_sandwich(self, program: Program, data: Batch, request: Request) -> Optima:
        """The fit under fitted weights, whose scale matters to nothing but the SD of least squares."""
        method = self
        if self.linear and self.linear.sd:
            program, data = with_mean_weight_of_one(program, data)
            method = MaximumLikelihood(linear_form(program))
        return with_sandwich(program, method._maximise(program, data, request), data)

    def _maximise(self, program: Program, data: Batch, request: Request) -> Optima:
        if self.linear:
            optima = fit_linear(program, self.linear, data)
        elif self.visits:
            optima = fit_reml(self.visits, data)
        else:
            from ...models.likelihood.compiled import fit_compiled  # PyMC stays off the other path

            optima = fit_compiled(program, target_for(request.analysis), data)
        fail_on_bounds(optima, program, data)
        subject = (request.plan.label, request.analysis.model_key)
        if subject not in _checked and self._check(program, optima, data):
            _checked.add(subject)
        return optima

    def _check(self, program: Program, optima: Optima, data: Batch) -> bool:
        """Compare a fit made in NumPy with the plain likelihood, and say whether that is now done."""
        if self.visits:
            return check_reml(self.visits, optima, data)
        return self.linear is None or check_optima(program, self.linear.sd, optima, data)


def _fail_undefined(fits: Fits, estimates: Estimates, labels: list[str]) -> None:
    """A fit has failed if one of its estimands is not a number."""
    for label, estimate in zip(labels, estimates.estimate.T, strict=True):
        problem = FitProblem("no estimate", f"`{label}` is not a number at the maximum")
        fits.fail(~np.isfinite(estimate) & ~fits.failed, problem)


def plan_likelihood(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a maximum likelihood analysis, its engine, and the reason for that engine."""
    check_maximum_likelihood(analysis.name, analysis.spec, analysis.program)
    assert analysis.program
    if not has_fitted_weight(analysis.spec, analysis.program):
        return _method_for(analysis.program)
    check_sandwich(analysis.name, analysis.program)
    method, engine, _ = _method_for(analysis.program)
    return method, engine, WITH_SANDWICH


def _method_for(program: Program) -> tuple[Method, str, str]:
    visits = visits_form(program)
    if visits:
        reason = "a mixed model for repeated measures, with Satterthwaite's degrees of freedom"
        return MaximumLikelihood(None, visits), "reml", reason
    form = linear_form(program)
    if form is None:
        return MaximumLikelihood(form), "bfgs", "maximum likelihood, on the compiled density"
    if all(line.log_sd for line in form.likelihoods):
        intervals = "Student's t" if form.sd else "a known SD"
        return MaximumLikelihood(form), "least squares", f"a linear normal model, with {intervals}"
    return MaximumLikelihood(form), "newton", "maximum likelihood, with a linear predictor"
