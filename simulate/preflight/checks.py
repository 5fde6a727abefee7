"""The pre-flight checks, which catch a fault in the study that would otherwise pass for bias."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...results.quantities import Quantity
from ...results.records import PreflightCheck, Tables, Truth, Verdict
from ...study.errors import Problem, mistake, placed
from ...study.language.expression import calls, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.weighted_analysis import CANDIDATE_COLUMNS
from ..data.generate import as_observed, draw_parameters, first_replicates, preflight_trials
from ..data.streams import Independent
from ..data.supplied import check_randomness
from ..data.truth import Integral, ancestors, integrate_definition, truths, varies_between_trials
from ..data.usable_rows import weights_for_blank_outcomes
from ..isolation.child import child
from ..methods.fitting import fit_whole
from ..methods.weighted import with_candidate
from ..plan import AnalysisPlan, ScenarioPlan
from .courses import at_the_end, at_the_first_stage, quick_course, with_short_chains

type Integrals = dict[str, Integral]

# A stated truth may differ from its definition by the sum of these three.
INTEGRATION_ERRORS = 6  # a normal deviate exceeds 6 in size with probability 2e-9
STATED_TRUTH_TOLERANCE = 5e-4  # of itself: the most that rounding to four significant figures can change it
FLOATING_POINT = 1e-9  # for a truth of 0, whose definition is a difference of rounded numbers

TRIED = 20  # replicates that must all fail, in every scenario checked, for a run to stop
SECONDS_TO_BUILD = 60.0  # to import PyMC, build a user's model and derive its density
TRIED_IF_LOST = 3  # fewer where the fit hangs or crashes, since each may take the whole time limit


def check_generator(plan: ScenarioPlan) -> None:
    """Refuse a Python generator that ignores its random numbers.

    It need draw nothing itself if it is handed a draw for each participant, or stands beside a cohort.
    """
    if not plan.supplied.generator:
        return
    parameters = draw_parameters(plan, Independent(plan.data_seeds.child("trial run")), 1)
    draws = sum(value.size for name, value in parameters.items() if name not in plan.constants)
    needs_noise = draws < plan.rows and not plan.supplied.cohort
    n = plan.resolved.n if plan.supplied.has_n else None
    check_randomness(plan.supplied.generator, parameters, n, needs_noise)


def settle_truths(plan: ScenarioPlan, integrals: Integrals) -> tuple[dict[str, Array], Tables]:
    """The truths that are the same in every replicate, and each definition against its stated truth.

    `integrals` keeps the values of definitions for the next scenario.
    """
    trials = preflight_trials(plan)
    fixed: dict[str, Array] = {}
    truth_records: list[Truth] = []
    comparisons: list[PreflightCheck] = []
    for name, estimand in plan.study.estimands.items():
        integral = None
        # A Python generator has no population to integrate over, so its stated truth stands unchecked.
        if estimand.definition and not (estimand.truth and plan.supplied.generator):
            with placed("estimands", name, "definition"):
                integral = _integral(plan, name, trials, integrals)
        if estimand.truth:
            stated = truths(plan, trials, [name])[name][0]
            if plan.resolved.scope.is_constant(estimand.truth):
                fixed[name] = stated
            if integral is not None:
                comparisons += _compare_definition(plan, name, trials, integral, stated)
            truth_records += _truth_records(plan, name, fixed.get(name), None)
        else:
            assert estimand.definition and integral is not None
            if not varies_between_trials(plan, estimand.definition):
                fixed[name] = integral.value
            truth_records += _truth_records(plan, name, fixed.get(name), integral)
    return fixed, Tables(truths=truth_records, preflight=comparisons)


def _truth_records(
    plan: ScenarioPlan, name: str, fixed: Array | None, integral: Integral | None
) -> Iterator[Truth]:
    """A record for each element of a truth, which is stated unless it comes from an `integral`."""
    for element, label in enumerate(plan.resolved.estimands[name].labels(name)):
        value = None if fixed is None else float(fixed[element])
        if integral is None:
            yield Truth(quantity=label, value=value, method="stated", error=0.0)
        else:
            error = 0.0 if fixed is None else float(integral.error[element])
            yield Truth(
                quantity=label, value=value, method="exact" if integral.exact else "integrated", error=error
            )


def _compare_definition(
    plan: ScenarioPlan, name: str, trials: Batch, integral: Integral, stated: Array
) -> Iterator[PreflightCheck]:
    """Compare each element of a definition with the stated truth, both in the first trial.

    A truth that is computed from the trial's own sample need not equal the population's, so a gap between
    them shows nothing.
    """
    truth = plan.study.estimands[name].truth
    assert truth
    is_of_the_sample = bool(names(truth) & trials.columns or calls(truth, *OVER_PARTICIPANTS))
    tolerance = INTEGRATION_ERRORS * integral.error + STATED_TRUTH_TOLERANCE * np.abs(stated) + FLOATING_POINT
    is_apart = np.abs(integral.value - stated) > tolerance
    for element, label in enumerate(plan.resolved.estimands[name].labels(name)):
        verdict: Verdict = "agrees" if np.isfinite(integral.value[element]) else "unavailable"
        if is_apart[element]:
            verdict = "unavailable" if is_of_the_sample else "differs"
        yield PreflightCheck(
            check="definition",
            quantity=label,
            value=float(integral.value[element]),
            error=float(integral.error[element]),
            truth=float(stated[element]),
            verdict=verdict,
        )


def _integral(plan: ScenarioPlan, name: str, trials: Batch, known: Integrals) -> Integral:
    """The definition's value in the first of the trials. Scenarios with the same population share it."""
    definition = plan.study.estimands[name].definition
    assert definition
    first = trials.take([0])
    read = ancestors(plan, names(definition))
    parameters = (read | {"n"} if "row" in read else read) - first.columns
    key = repr([name, {parameter: first.values[parameter].tolist() for parameter in sorted(parameters)}])
    if key not in known or (read & first.columns and varies_between_trials(plan, definition)):
        known[key] = integrate_definition(plan, definition, first.values)
    may_be_blank = plan.study.estimands[name].truth and weights_for_blank_outcomes(plan.study)
    if not np.isfinite(known[key].value).all() and not may_be_blank:
        hint = "check what it divides by"
        if plan.study.cohort:
            hint += ", and remove the cohort's rows in which what it reads is blank"
        raise mistake(f"the definition is not a finite number (in scenario {plan.label})", hint)
    return known[key]


def disagreements(checks: Iterable[PreflightCheck]) -> Iterator[Problem]:
    """The mistake in each estimand whose definition does not give its stated truth."""
    hint = "check the sign, the coding and the scale; with `definition` alone the truth is computed"
    for check in checks:
        if check.check == "definition" and check.verdict == "differs":
            cause = (
                f"the truth is {check.truth:.6g}, but the definition gives {check.value:.6g} "
                f"(in scenario {check.scenario})"
            )
            yield Problem(cause, hint, ("estimands", Quantity.from_stored(check.quantity).name))


def reversals(checks: Iterable[PreflightCheck]) -> Iterator[Problem]:
    """The mistake in each analysis that estimates minus the truth."""
    hint = "check the coding of the arms and the direction of the subtraction"
    for check in checks:
        if check.verdict == "reversed":
            assert check.analysis
            cause = (
                f"in one very large trial `{check.quantity}` is estimated as {check.value:.4g}, "
                f"which is minus its truth of {check.truth:.4g} (in scenario {check.scenario})"
            )
            yield Problem(cause, hint, ("analyses", check.analysis))


def handed_over(plan: ScenarioPlan, analysis: AnalysisPlan, seen: Batch) -> Batch:
    """What a stage hands to the method. A user's function gets only the columns that it may read."""
    fitted = with_candidate(plan, analysis, seen).where(analysis.resolved.spec.rows)
    fitted = fitted.where(analysis.resolved.fitted_rows)
    if not analysis.traits.code or analysis.traits.weighted:
        return fitted
    hidden = plan.resolved.clock.hidden if plan.resolved.clock else set()
    return fitted.only({"row", *plan.resolved.columns, *CANDIDATE_COLUMNS} - hidden)


def check_own_model(plan: ScenarioPlan, name: str) -> None:
    """Raise the mistakes in a user's PyMC model that show on one trial, with nothing compiled.

    A function that fails, hangs or crashes is left to `always_fails`, which tries it on more.
    """
    analysis = plan.analyses[name]
    seen = at_the_first_stage(plan, analysis, as_observed(plan, first_replicates(plan, 1)))
    data_set = replace(handed_over(plan, analysis, seen), shared=None)
    with placed("analyses", name):
        child().call(_check_in_child, [analysis], [data_set], SECONDS_TO_BUILD)


def _check_in_child(analysis: AnalysisPlan, data_set: Batch) -> None:
    from ...models.compiled.usermodel import UserTarget  # PyMC stays off the paths that do not use it

    assert analysis.traits.code
    UserTarget(analysis.resolved, analysis.traits.code).check(data_set)


def always_fails(_: ScenarioPlan, plans: Sequence[ScenarioPlan], name: str) -> Problem | None:
    """The mistake, if an analysis fails on all of the first replicates of all these scenarios."""
    problem = None
    for plan in plans:
        problem = _failure_of_all(plan, plan.analyses[name])
        if problem is None:
            return None
    cause = f"the analysis failed on every replicate that was tried: {problem}"
    return Problem(cause, "correct it", ("analyses", name))


def _failure_of_all(plan: ScenarioPlan, analysis: AnalysisPlan) -> FitProblem | None:
    """One of the problems of a scenario's first replicates, or None if any of them can be fitted."""
    trials, problem = as_observed(plan, first_replicates(plan, TRIED)), None
    for position in range(len(trials)):
        problem = _failure_of(plan, analysis, trials.take([position]))
        if problem is None or (problem.lost_its_process and position + 1 >= TRIED_IF_LOST):
            break
    return problem


def _failure_of(plan: ScenarioPlan, analysis: AnalysisPlan, trial: Batch) -> FitProblem | None:
    """Why one trial fails, if it does, on data that its design produces.

    A model that is written in the study fails on data outside its support, which takes no fit to see. Where
    fits are quick, the trial is taken through its whole course, in which an update can fail too.
    """
    resolved = analysis.resolved
    if not resolved.is_plain and not resolved.spec.follows and not analysis.traits.compiled:
        fits = quick_course(plan, analysis, trial).course.fits
    else:
        if resolved.spec.follows:
            trial = at_the_end(plan, analysis, trial)
        elif not resolved.is_plain:
            trial = at_the_first_stage(plan, analysis, trial)
        if resolved.program and not analysis.candidate:  # which may itself fail
            with placed("analyses", analysis.name):
                fitted = trial.where(resolved.spec.rows).where(resolved.fitted_rows)
                problems = invalid_data_problems(
                    resolved.program, without_unanalysed(resolved.program, fitted)
                )
            return problems.get(0)
        fits = fit_whole(plan, with_short_chains(analysis), trial)
    problem: FitProblem | None = fits.problems[0] if fits.failed[0] else _absent_output(analysis, fits)
    return problem


def _absent_output(analysis: AnalysisPlan, fits: Fits) -> FitProblem | None:
    """The problem, if a rule reads an output that the estimator did not report."""
    for term in analysis.resolved.terms.values():
        if term.function == "output" and term.subject not in fits.reported:
            reported = ", ".join(fits.reported) or "none"
            return FitProblem("no output", f"a rule reads `{term.subject}`, and it reports {reported}")
    return None
