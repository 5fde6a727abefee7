"""The large-sample limit of an analysis: where it is not the truth, no sample size removes the bias.

The very large trial must be what the study would generate at a larger `n`. Joined trials of the planned size
are that only if participants are independent draws. Otherwise joining merges sites, restarts time trends and
repeats whatever a trial computes from its own sample. A Python generator may do any of these unseen, so it
is asked for the large trial itself.

Everyone in the large trial is followed to the end, under the starting state. So it says nothing of a trial
that ends by events or by the clock, or that adapts. It can still show that an estimate has the wrong sign.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...models.likelihood.linear_form import linear_form
from ...models.user_data import as_columns
from ...models.usercode import UserCode
from ...results.fits import Estimates
from ...results.records import PreflightCheck, Tables, Verdict
from ...study.errors import InputError
from ...study.language.expression import Node, calls, downstream, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.state import earlier_name
from ..data.generate import as_observed, large_trial
from ..data.truth import ancestors, truths
from ..isolation.child import DEFAULT_LIMIT, Lost, child
from ..methods.fitting import fit_whole
from ..methods.likelihood import MaximumLikelihood
from ..methods.weighted import with_candidate
from ..plan import AnalysisPlan, ScenarioPlan
from .checks import settle_truths
from .courses import with_settings, with_short_chains

LARGE_N_OF_CODE = 5_000  # from a Python generator, which was written for the planned size
LEAST_ROWS_OF_CODE = LARGE_N_OF_CODE // 2  # the largest multiple of `n` up to that has at least so many

# The user's code was written for the planned size. Beyond these seconds the limit is `unavailable`. They
# leave out any time that the code spends waiting for a core, so the verdict is the same on a busy machine.
SECONDS_FOR_PYTHON = 10.0
SECONDS_FOR_PYMC = 60.0  # a PyMC model may have to be compiled again
MOST_COEFFICIENTS = 20  # of a model that is first tried by maximum likelihood, which then takes little time
ROWS_FOR_GROWTH = 100
QUADRATIC_GROWTH = 3  # with twice the rows, an array of n values grows 2 times and one of n^2 grows 4 times

DIFFERS_BEYOND = 4  # standard errors; chance exceeds it with probability 6e-5
CLEARLY_BEYOND = 6  # for a verdict that stops the run; chance exceeds it with probability 2e-9
SHARE_OF_TRUTH = 0.05  # a convention for "small beside the truth", as what a prior's shrinkage leaves is
REPEATS = 8
T_OF_REPEATS = 5.41  # the two-sided 0.001 point of Student's t with 7 degrees of freedom

# Halving a truth that is clear of 0 by `DIFFERS_BEYOND` errors moves it by at least 2 of them, if it is
# proportional to the value that is halved. A little less is asked, for a truth that is not quite so.
TELLING_SHIFT = 1.5
REVERSED_SLOPE = -0.5  # midway between a reversed estimate's slope of -1 and an unmoved one's of 0


@dataclass(frozen=True)
class LargeFit:
    """One very large trial, with an element in each array for each quantity that the analysis estimates."""

    trial: Batch
    estimate: Array
    se: Array
    truth: Array

    @property
    def noise(self) -> Array:
        """The standard error, or 5% of the truth for an estimator that gives none."""
        return np.where(np.isnan(self.se), SHARE_OF_TRUTH * np.abs(self.truth), self.se)


def large_sample_limit(plan: ScenarioPlan, name: str) -> Tables:
    """Each quantity's estimate in one very large trial, and whether it `agrees`, `differs` or is `reversed`.

    It differs if |estimate - truth| > 4 SE. The verdict is `unavailable` where the trial cannot be made or
    fitted, or shows nothing about a larger one.
    """
    analysis = plan.analyses[name]
    fit = _large_fit(plan, analysis)
    is_measured = np.isfinite(fit.estimate) & (fit.se >= 0)
    differs = np.abs(fit.estimate - fit.truth) > DIFFERS_BEYOND * fit.se
    is_reversed = np.zeros_like(differs) if analysis.traits.may_be_confounded else _is_minus_the_truth(fit)
    persists = np.ones_like(differs)
    if plan.supplied.generator and (differs | is_reversed).any():
        persists = _gap_persists(plan, analysis, fit)
    is_reversed &= persists
    if is_reversed.any():
        is_reversed &= _moves_against_the_truth(plan, analysis, fit)

    estimands = analysis.resolved.estimands
    quantities = [
        (estimand, label) for estimand in estimands for label in estimands[estimand].labels(estimand)
    ]
    records = []
    for position, (estimand, label) in enumerate(quantities):
        value = float(fit.estimate[position])
        verdict: Verdict
        if is_reversed[position]:
            verdict = "reversed"
        elif not _stands_for_a_larger_trial(plan, analysis, estimand):
            verdict, value = "unavailable", math.nan
        elif differs[position]:
            is_bias = persists[position] and not _has_random_effects(plan, estimand)
            verdict = "differs" if is_bias else "unavailable"
        else:
            verdict = "agrees" if is_measured[position] else "unavailable"
        error = math.nan if math.isnan(value) else float(fit.se[position])
        truth = float(fit.truth[position])
        records.append(
            PreflightCheck(
                check="limit", quantity=label, value=value, error=error, truth=truth, verdict=verdict
            )
        )
    return Tables(preflight=records)


def by_maximum_likelihood(plan: ScenarioPlan, name: str) -> ScenarioPlan | None:
    """The plan with a sampled model fitted by maximum likelihood, if it is a small generalised linear one.

    That needs no compiler. In a very large trial the priors count for little, so it shows a reversed sign.
    """
    analysis = plan.analyses[name]
    program = analysis.resolved.program
    if not program or program.parameters_in(*(prior.distribution for prior in program.priors.values())):
        return None
    form = linear_form(program)
    coefficients = sum(prior.size or 1 for prior in program.priors.values())
    if form is None or form.links.keys() != program.priors.keys() or coefficients > MOST_COEFFICIENTS:
        return None
    stand_in = replace(analysis, method=MaximumLikelihood(form), engine="newton")
    return replace(plan, analyses={**plan.analyses, name: stand_in})


def _large_fit(plan: ScenarioPlan, analysis: AnalysisPlan) -> LargeFit:
    """Fit one very large trial. The estimates are blank if the user's code is tied to the planned size."""
    estimands = analysis.resolved.estimands
    estimates = {name: Estimates.blank(1, shape) for name, shape in estimands.items()}
    try:
        trial = _large_trial(plan, analysis)
        observed = as_observed(plan, trial)
        if _has_grown(plan, trial) and not _is_quadratic(plan, analysis, observed):
            estimates = fit_whole(plan, hurried(analysis), observed).estimates
    except InputError:
        trial = large_trial(plan, plan.resolved.n)
    true_values = truths(plan, trial, estimands)
    return LargeFit(
        trial,
        estimate=np.concatenate([estimates[name].estimate[0] for name in estimands]),
        se=np.concatenate([estimates[name].se[0] for name in estimands]),
        truth=np.concatenate([true_values[name][0] for name in estimands]),
    )


def _large_trial(plan: ScenarioPlan, analysis: AnalysisPlan) -> Batch:
    """A Python generator is asked for a multiple of the planned size, which keeps blocks and sites whole."""
    if not plan.supplied.generator:
        return large_trial(plan, analysis.traits.large_n)
    n = plan.resolved.n * max(LARGE_N_OF_CODE // plan.rows, 1)
    supplied = replace(plan.supplied, time_limit=SECONDS_FOR_PYTHON)
    return large_trial(replace(plan, resolved=replace(plan.resolved, n=n), supplied=supplied), n)


def _has_grown(plan: ScenarioPlan, trial: Batch) -> bool:
    """Whether the trial is a large one. A generator that has no `n`, or ignores it, makes none."""
    if not plan.supplied.generator:
        return True
    return plan.supplied.has_n and trial.n >= LEAST_ROWS_OF_CODE


def hurried(analysis: AnalysisPlan) -> AnalysisPlan:
    """The analysis with short chains and, if it is the user's code, a short time limit.

    NUTS stands in for the hierarchical engine, which has no short form and reads each row many times a draw.
    """
    analysis = with_short_chains(analysis)
    if analysis.engine == "hierarchical":
        analysis = replace(analysis, engine="nuts")
    if not analysis.traits.code:
        return analysis
    return with_settings(
        analysis, time_limit=SECONDS_FOR_PYMC if analysis.traits.has_posterior else SECONDS_FOR_PYTHON
    )


def _is_quadratic(plan: ScenarioPlan, analysis: AnalysisPlan, trial: Batch) -> bool:
    """Whether a `pymc:` model holds an array that grows with the square of n, as a Gaussian process does."""
    if not (analysis.traits.code and analysis.traits.compiled):
        return False
    analysed = with_candidate(plan, analysis, trial).where(analysis.resolved.spec.rows)
    rank = analysed.mask.cumsum(axis=1)
    smaller = replace(analysed, mask=analysed.mask & (rank <= ROWS_FOR_GROWTH))
    larger = replace(analysed, mask=analysed.mask & (rank <= 2 * ROWS_FOR_GROWTH))
    growth = child().call(_growth, [analysis.traits.code], [smaller, larger], DEFAULT_LIMIT)
    return not isinstance(growth, Lost) and growth > QUADRATIC_GROWTH


def _growth(code: UserCode, smaller: Batch, larger: Batch) -> float:
    """The ratio of the largest arrays in the two data sets' densities; NaN if either has no model."""
    from ...models.compiled.userchecks import largest_array

    return largest_array(code, as_columns(larger, 0)) / largest_array(code, as_columns(smaller, 0))


def _is_minus_the_truth(fit: LargeFit) -> Array:
    """Whether the estimate is within 4 errors and 5% of minus the truth, and clearly not the truth or 0."""
    size = np.abs(fit.truth)
    is_opposite = np.abs(fit.estimate + fit.truth) <= DIFFERS_BEYOND * fit.noise + SHARE_OF_TRUTH * size
    truth_is_not_zero = size > DIFFERS_BEYOND * fit.noise
    is_not_the_truth = np.abs(fit.estimate - fit.truth) > CLEARLY_BEYOND * fit.noise
    return np.asarray(is_opposite & truth_is_not_zero & is_not_the_truth)


def _gap_persists(plan: ScenarioPlan, analysis: AnalysisPlan, first: LargeFit) -> Array:
    """A t test of the errors in several independent large trials.

    A Python generator may draw something once per trial, such as the effects of a fixed number of sites. The
    analysis's own standard error need not show that, but the spread between trials does.
    """
    errors = [first.estimate - first.truth]
    for repeat in range(1, REPEATS):
        study = plan.study.model_copy(update={"seed": plan.data_seeds.integer("large", repeat)})
        fit = _large_fit(replace(plan, study=study), analysis)
        errors.append(fit.estimate - fit.truth)
    standard_error = np.std(errors, axis=0, ddof=1) / np.sqrt(REPEATS)
    return np.asarray(np.abs(np.mean(errors, axis=0)) > T_OF_REPEATS * standard_error)


def _moves_against_the_truth(plan: ScenarioPlan, analysis: AnalysisPlan, fit: LargeFit) -> Array:
    """Whether the estimate stays minus the truth when the truth is changed.

    Confounding or selection can put an estimate at minus the truth by coincidence. It then follows a change
    in the truth with a slope near 1 or 0, whereas a reversed one has a slope of -1. If no named value moves
    the truth, only a study with no room for such a bias counts as reversed.
    """
    truth_moved = np.zeros(len(fit.truth), bool)
    always_against = np.ones(len(fit.truth), bool)
    for changed in _with_one_value_halved(plan, analysis, fit.trial):
        if all(_is_same(changed.trial.values[name], fit.trial.values[name]) for name in fit.trial.columns):
            continue  # the value only states the truth, and generates nothing
        shift = changed.truth - fit.truth
        is_telling = (np.abs(shift) > TELLING_SHIFT * fit.noise) & np.isfinite(changed.estimate)
        with np.errstate(all="ignore"):
            slope = (changed.estimate - fit.estimate) / shift
        truth_moved |= is_telling
        always_against &= ~is_telling | (slope < REVERSED_SLOPE)
    return np.where(truth_moved, always_against, _is_plainly_randomised(plan, analysis))


def _with_one_value_halved(plan: ScenarioPlan, analysis: AnalysisPlan, trial: Batch) -> Iterator[LargeFit]:
    """The large trial on the same random numbers, for each scenario value or parameter behind a truth."""
    scope = plan.resolved.scope
    read = ancestors(plan, names(*(_truth_of(plan, name) for name in analysis.resolved.estimands)))
    for name in sorted(read - trial.columns - {"n"}):
        if trial.values[name].dtype == object or not trial.values[name].any():
            continue
        derived = downstream(plan.study.parameters, [name])
        constants = {other: value for other, value in scope.constants.items() if other not in derived}
        constants[name] = trial.values[name] / 2
        halved = replace(
            plan, resolved=replace(plan.resolved, scope=replace(scope, constants=constants)), truths={}
        )
        try:
            yield _large_fit(replace(halved, truths=settle_truths(halved, {})[0]), analysis)
        except InputError:  # half of this value generates no trial
            continue


def _is_same(first: Array, second: Array) -> bool:
    """Whether two columns, of numbers or of text, are equal wherever the first is not blank."""
    is_blank = first != first
    return bool(((first == second) | is_blank).all())


def _is_plainly_randomised(plan: ScenarioPlan, analysis: AnalysisPlan) -> bool:
    """Whether everyone is analysed, and no column both depends on another and affects a third."""
    if plan.supplied.axes or plan.study.missing or analysis.resolved.spec.rows:
        return False
    lines = plan.study.lines
    causes = names(*lines.values()) & lines.keys()
    return not any(names(lines[cause]) & lines.keys() for cause in causes)


def _stands_for_a_larger_trial(plan: ScenarioPlan, analysis: AnalysisPlan, estimand: str) -> bool:
    """Whether the large trial is, to this analysis, what the study would generate at a larger `n`.

    Joined trials are not if the analysis reads anything that depends on `row`, on `n` or on a summary of the
    sample, on the time of entry or on the state, or if they repeat the rows of a cohort. Nor is any trial
    whose truth depends on `n` or on the state, or whose end cuts its follow-up short.
    """
    resolved, state = analysis.resolved, {*plan.study.state, *map(earlier_name, plan.study.state)}
    behind_truth = ancestors(plan, names(_truth_of(plan, estimand)))
    if behind_truth & {"n", *state}:
        return False
    if not all(end.counting.is_of_entries for end in resolved.stages[-1].ends):
        return False
    program = resolved.program
    read = set(program.inputs if program else plan.resolved.columns) | names(resolved.spec.rows)
    if state & (read | names(resolved.expression(estimand))):
        return False
    if plan.supplied.generator:  # it is given the larger `n`, but the parameters keep the planned one
        return "n" not in read | names(*plan.study.parameters.values())
    if plan.supplied.rows and not plan.supplied.resampled and not analysis.traits.weighted:
        return False
    blanking = [plan.study.missing[name] for name in ancestors(plan, read) & plan.study.missing.keys()]
    read = ancestors(plan, read | names(*blanking))
    lines = [plan.study.lines[name] for name in read & plan.study.lines.keys()]
    return not read & {"row", "n", *state} and not any(
        calls(line, "accrue", *OVER_PARTICIPANTS) for line in [*lines, *blanking]
    )


def _has_random_effects(plan: ScenarioPlan, estimand: str) -> bool:
    """Whether each trial draws something, such as a site's effect, that the truth does not follow."""
    drawn = plan.study.parameters.keys() - plan.constants.keys()
    truth = _truth_of(plan, estimand)
    averaged = names(*(call.keyword("over") for call in calls(truth, "E")))
    return bool(drawn - (ancestors(plan, names(truth)) - averaged))


def _truth_of(plan: ScenarioPlan, estimand: str) -> Node:
    """The expression that gives an estimand's true value."""
    stated = plan.study.estimands[estimand]
    node = stated.truth or stated.definition
    assert node
    return node
