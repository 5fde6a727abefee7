"""The large-sample limit of an analysis: where it is not the truth, no sample size removes the bias.

The very large trial must be what the study would generate at a larger `n`. Joined trials of the planned size
are that only if participants are independent draws. Otherwise joining merges sites, restarts time trends and
repeats whatever a trial computes from its own sample. A Python generator may do any of these unseen, so it
is asked for the large trial itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...models.usercode import UserCode
from ...study.errors import InputError
from ...study.language.expression import Node, calls, downstream, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ..data.generate import as_observed, large_trial
from ..data.truth import ancestors, truths
from ..isolation.child import DEFAULT_LIMIT, child
from ..methods.fitting import fit_whole
from ..plan import AnalysisPlan, ScenarioPlan
from .checks import Tables, check_records, quick_cell, settle_truths

LARGE_N_OF_CODE = 5_000  # from a Python generator, which was written for the planned size

# The user's code was written for the planned size. Beyond these seconds the limit is `unavailable`.
SECONDS_FOR_PYTHON, SECONDS_FOR_PYMC = 10.0, 60.0  # a PyMC model may have to be compiled again
ROWS_FOR_GROWTH = 100
QUADRATIC_GROWTH = 3  # with twice the rows, an array of n values grows 2 times and one of n^2 grows 4 times

DIFFERS_BEYOND = 4  # standard errors; chance exceeds it with probability 6e-5
REPEATS, T_OF_REPEATS = 8, 5.41  # the two-sided 0.001 point of Student's t with 7 degrees of freedom


@dataclass(frozen=True)
class LargeFit:
    """One very large trial, with an element in each array for each quantity that the analysis estimates."""

    block: Batch
    estimate: Array
    se: Array
    truth: Array

    @property
    def noise(self) -> Array:
        """The standard error, or 5% of the truth for an estimator that gives none."""
        return np.where(np.isnan(self.se), 0.05 * np.abs(self.truth), self.se)


def large_sample_limit(plan: ScenarioPlan, name: str) -> Tables:
    """Each quantity's estimate in one very large trial, and whether it `agrees`, `differs` or is `reversed`.

    The verdict is `unavailable` where the trial cannot be made or fitted, or shows nothing about a larger
    one.
    """
    cell = plan.analyses[name]
    fit = _large_fit(plan, cell)
    differs = np.abs(fit.estimate - fit.truth) > DIFFERS_BEYOND * fit.se
    verdicts = np.select(
        [differs, np.isfinite(fit.estimate) & (fit.se >= 0)], ["differs", "agrees"], "unavailable"
    )
    is_reversed = _is_minus_the_truth(fit)
    is_reversed &= not cell.traits.may_be_confounded
    if plan.supplied.generator and (differs | is_reversed).any():
        persists = _gap_persists(plan, cell, fit)
        verdicts[differs & ~persists] = "unavailable"
        is_reversed &= persists
    if is_reversed.any():
        is_reversed &= _moves_against_the_truth(plan, cell, fit)

    quantities = [(x, label) for x, axes in cell.resolved.estimands.items() for label in axes.labels(x)]
    final, values = [], fit.estimate.copy()
    for position, (estimand, _) in enumerate(quantities):
        verdict = str(verdicts[position])
        if is_reversed[position]:
            verdict = "reversed"
        elif not _stands_for_a_larger_trial(plan, cell, estimand):
            verdict, values[position] = "unavailable", np.nan
        elif verdict == "differs" and _has_random_effects(plan, estimand):
            verdict = "unavailable"
        final.append(verdict)
    labels, errors = [label for _, label in quantities], np.where(np.isnan(values), np.nan, fit.se)
    return {"preflight": check_records("limit", labels, values, errors, fit.truth, np.array(final))}


def _large_fit(plan: ScenarioPlan, cell: AnalysisPlan) -> LargeFit:
    """The estimates are blank if the generator or the analysis is tied to the planned size."""
    estimands = cell.resolved.estimands
    try:
        block = _large_block(plan, cell)
        observed = as_observed(plan, block)
        fit = (
            {}
            if _is_quadratic(cell, observed)
            else fit_whole(plan, _hurried(cell), observed).columns(estimands)
        )
    except InputError:
        block, fit = large_trial(plan, plan.resolved.n), {}
    true = truths(plan, block, estimands)
    labels = [label for name, axes in estimands.items() for label in axes.labels(name)]
    estimate, se = (
        np.array([fit.get(f"{label}.{summary}", [np.nan])[0] for label in labels])
        for summary in ("estimate", "se")
    )
    return LargeFit(block, estimate, se, np.concatenate([true[name][0] for name in estimands]))


def _large_block(plan: ScenarioPlan, cell: AnalysisPlan) -> Batch:
    if plan.supplied.generator:
        n = plan.resolved.n * max(
            LARGE_N_OF_CODE // plan.resolved.n, 1
        )  # a multiple keeps blocks and sites whole
        supplied = replace(plan.supplied, time_limit=SECONDS_FOR_PYTHON)
        return large_trial(replace(plan, resolved=replace(plan.resolved, n=n), supplied=supplied), n)
    return large_trial(plan, cell.traits.large_n)


def _hurried(cell: AnalysisPlan) -> AnalysisPlan:
    """The cell with short chains and, if it is the user's code, a short time limit."""
    cell = quick_cell(cell)
    if not cell.traits.code:
        return cell
    seconds = SECONDS_FOR_PYMC if cell.traits.has_posterior else SECONDS_FOR_PYTHON
    spec = cell.resolved.spec.model_copy(update={"time_limit": seconds})
    return replace(cell, resolved=replace(cell.resolved, spec=spec))


def _is_quadratic(cell: AnalysisPlan, block: Batch) -> bool:
    """Whether a `pymc:` model holds an array that grows with the square of n, as a Gaussian process does."""
    if not (cell.traits.code and cell.traits.has_posterior):
        return False
    analysed = block.where(cell.resolved.spec.rows)
    rank = analysed.mask.cumsum(1)
    parts = [replace(analysed, mask=analysed.mask & (rank <= k * ROWS_FOR_GROWTH)) for k in (1, 2)]
    growth = child().call(_growth, [cell.traits.code], parts, DEFAULT_LIMIT)
    return isinstance(growth, float) and growth > QUADRATIC_GROWTH


def _growth(code: UserCode, smaller: Batch, larger: Batch) -> float:
    """The ratio of the largest arrays in the two data sets' densities; NaN if either has no model."""
    from ...models.compiled.userchecks import largest_array
    from ...models.compiled.usermodel import as_columns

    return largest_array(code, as_columns(larger, 0)) / largest_array(code, as_columns(smaller, 0))


def _is_minus_the_truth(fit: LargeFit) -> Array:
    """Whether the estimate is within 4 errors and 5% of minus the truth, and clearly not the truth or 0."""
    size = np.abs(fit.truth)
    is_opposite = np.abs(fit.estimate + fit.truth) <= DIFFERS_BEYOND * fit.noise + 0.05 * size
    is_clear = (size > DIFFERS_BEYOND * fit.noise) & (np.abs(fit.estimate - fit.truth) > 6 * fit.noise)
    return np.asarray(is_opposite & is_clear)


def _gap_persists(plan: ScenarioPlan, cell: AnalysisPlan, first: LargeFit) -> Array:
    """A t test of the errors in several independent large trials.

    A Python generator may draw something once per trial, such as the effects of a fixed number of sites. The
    analysis's own standard error need not show that, but the spread between trials does.
    """
    errors = [first.estimate - first.truth]
    for repeat in range(1, REPEATS):
        study = plan.study.model_copy(update={"seed": plan.data_seeds.integer("large", repeat)})
        fit = _large_fit(replace(plan, study=study), cell)
        errors.append(fit.estimate - fit.truth)
    standard_error = np.std(errors, axis=0, ddof=1) / np.sqrt(REPEATS)
    return np.asarray(np.abs(np.mean(errors, axis=0)) > T_OF_REPEATS * standard_error)


def _moves_against_the_truth(plan: ScenarioPlan, cell: AnalysisPlan, fit: LargeFit) -> Array:
    """Whether the estimate stays minus the truth when the truth is changed.

    Confounding or selection can put an estimate at minus the truth by coincidence. It then follows a change
    in the truth with a slope near 1 or 0, whereas a reversed one has a slope of -1. If no named value moves
    the truth, only a study with no room for such a bias counts as reversed.
    """
    moved, against = np.zeros(len(fit.truth), bool), np.ones(len(fit.truth), bool)
    for changed in _with_one_value_halved(plan, cell, fit.block):
        if all(_is_same(changed.block.values[x], fit.block.values[x]) for x in fit.block.columns):
            continue  # the value only states the truth, and generates nothing
        shift = changed.truth - fit.truth
        is_telling = (np.abs(shift) > 1.5 * fit.noise) & np.isfinite(changed.estimate)
        with np.errstate(all="ignore"):
            slope = (changed.estimate - fit.estimate) / shift
        moved |= is_telling
        against &= ~is_telling | (slope < -0.5)
    return np.where(moved, against, _is_plainly_randomised(plan, cell))


def _with_one_value_halved(plan: ScenarioPlan, cell: AnalysisPlan, block: Batch) -> Iterator[LargeFit]:
    """The large trial on the same random numbers, for each scenario value or parameter behind a truth."""
    scope = plan.resolved.scope
    read = ancestors(plan, names(*(_truth_of(plan, name) for name in cell.resolved.estimands)))
    for name in sorted(read - block.columns - {"n"}):
        if block.values[name].dtype == object or not block.values[name].any():
            continue
        derived = downstream(plan.study.parameters, [name])
        constants = {x: value for x, value in scope.constants.items() if x not in derived}
        constants[name] = block.values[name] / 2
        halved = replace(
            plan, resolved=replace(plan.resolved, scope=replace(scope, constants=constants)), truths={}
        )
        try:
            yield _large_fit(replace(halved, truths=settle_truths(halved, {})[0]), cell)
        except InputError:  # half of this value generates no trial
            continue


def _is_same(first: Array, second: Array) -> bool:
    return bool(((first == second) | (first != first)).all())


def _is_plainly_randomised(plan: ScenarioPlan, cell: AnalysisPlan) -> bool:
    """Whether everyone is analysed, and no column both depends on another and affects a third."""
    if plan.supplied.axes or plan.study.missing or cell.resolved.spec.rows:
        return False
    lines = plan.study.lines
    causes = names(*lines.values()) & lines.keys()
    return not any(names(lines[cause]) & lines.keys() for cause in causes)


def _stands_for_a_larger_trial(plan: ScenarioPlan, cell: AnalysisPlan, estimand: str) -> bool:
    """Whether the large trial is, to this analysis, what the study would generate at a larger `n`.

    Joined trials are not if the analysis reads anything that depends on `row`, on `n` or on a summary of the
    sample, or if they repeat the rows of a cohort. Nor is any trial whose truth depends on `n`.
    """
    behind_truth = ancestors(plan, names(_truth_of(plan, estimand)))
    if "n" in behind_truth:
        return False
    program = cell.resolved.program
    read = set(program.inputs if program else plan.resolved.columns) | names(cell.resolved.spec.rows)
    if plan.supplied.generator:  # it is given the larger `n`, but the parameters keep the planned one
        return "n" not in read | names(*plan.study.parameters.values())
    if plan.supplied.rows and not plan.supplied.resampled and not cell.traits.weighted:
        return False
    blanking = [plan.study.missing[name] for name in ancestors(plan, read) & plan.study.missing.keys()]
    read = ancestors(plan, read | names(*blanking))
    lines = [plan.study.lines[name] for name in read & plan.study.lines.keys()]
    return not read & {"row", "n"} and not any(calls(x, *OVER_PARTICIPANTS) for x in [*lines, *blanking])


def _has_random_effects(plan: ScenarioPlan, estimand: str) -> bool:
    """Whether each trial draws something, such as a site's effect, that the truth does not follow."""
    drawn = plan.study.parameters.keys() - plan.constants.keys()
    truth = _truth_of(plan, estimand)
    averaged = names(*(call.keyword("over") for call in calls(truth, "E")))
    return bool(drawn - (ancestors(plan, names(truth)) - averaged))


def _truth_of(plan: ScenarioPlan, estimand: str) -> Node:
    stated = plan.study.estimands[estimand]
    node = stated.truth or stated.definition
    assert node
    return node
