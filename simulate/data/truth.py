"""The true value of each estimand: as stated, or computed from its definition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached

from ...models.batch import Batch
from ...models.engine import Seeds
from ...study.errors import mistake, placed
from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Node, calls, names, upstream
from ...study.language.functions import Array
from ...study.language.rounding import TOLERANCE
from ..plan import ScenarioPlan
from .generate import first_replicates
from .means import POINTS_AT_ONCE, VALUES_AT_ONCE, population_means, values_per_point

RANDOMISATIONS = 16  # independent shifts, which give the integration's error 15 degrees of freedom
POINTS = 8192  # in each; Sobol points are balanced at a power of 2

# Where the truth depends on drawn parameters, each replicate has an integration of its own. Its error would
# pass for the estimator's, so it is held to this share of the trial's own sampling error. That adds at most
# 0.25% to an empirical SE, and takes 0.0006 from a coverage of 0.95.
ERROR_SHARE = 0.07
FEWEST_POINTS_PER_REPLICATE = 2048
MOST_POINTS_PER_REPLICATE = 2**21
PILOT_TRIALS = 4  # the trials in which that share is measured
PILOT_RANDOMISATIONS = 8  # how often each of them is integrated

# The delta method takes its derivatives from this many random moves, each this share of a standard error.
DELTA_MOVES = 64
DELTA_STEP = 1e-3


@dataclass(frozen=True)
class Integral:
    """A definition's value and the standard error of the integration, each of shape `(vector,)`."""

    value: Array
    error: Array
    exact: bool


def truths(plan: ScenarioPlan, batch: Batch, estimands: Iterable[str]) -> dict[str, Array]:
    """Return each estimand's truth in each replicate, with shape `(replicate, vector)`."""
    values = {}
    for name in estimands:
        estimand = plan.study.estimands[name]
        with placed("estimands", name):
            if name in plan.truths:
                value = plan.truths[name]
            elif estimand.truth is not None:
                value = batch.per_replicate(estimand.truth)
            else:
                assert estimand.definition
                value = _per_replicate(plan, estimand.definition, batch)
            if not np.isfinite(value).all():
                raise mistake("the truth is not a finite number", "check it in every scenario")
        values[name] = np.broadcast_to(value, (len(batch), value.shape[-1]))
    return values


def integrate_definition(
    plan: ScenarioPlan, definition: Node, parameters: Mapping[str, Array], points: int = POINTS
) -> Integral:
    """Integrate a definition by randomised quasi-Monte Carlo, given one trial's parameters.

    The means are pooled over the K randomisations before the definition combines them, so that a ratio or a
    logarithm gains no bias. The error is the jackknife's: sqrt(K - 1) times the SD, with divisor K, of the
    values that leave out one randomisation each.
    """
    points = min(points, _points_within(VALUES_AT_ONCE, plan, definition))
    means = population_means(plan, definition, parameters, randomisations(plan), points)
    pooled = {call: x.mean(0, keepdims=True) for call, x in means.values.items()}
    value = _combined(definition, parameters, pooled)[0]
    if means.exact:
        return Integral(value, np.zeros(value.shape), exact=True)
    count = RANDOMISATIONS
    left_out = {call: (count * pooled[call] - x) / (count - 1) for call, x in means.values.items()}
    with np.errstate(invalid="ignore"):
        error = np.sqrt(count - 1) * _combined(definition, parameters, left_out).std(0)
    return Integral(np.where(np.isfinite(error), value, np.nan), error, exact=False)


def randomisations(plan: ScenarioPlan) -> list[np.random.Generator]:
    """Return the shifts' generators: the same in all scenarios, so that one population has one truth."""
    return [Seeds((plan.study.seed or 0, "population")).generator(number) for number in range(RANDOMISATIONS)]


def varies_between_trials(plan: ScenarioPlan, definition: Node) -> bool:
    """Whether a definition depends on a parameter that is drawn anew in each trial."""
    means = calls(definition, "E")
    outside = names(*_outside_means(definition))
    read = outside.union(*(ancestors(plan, names(call)) - _averaged(call) for call in means))
    return any(
        name not in plan.constants and (name in outside or calls(line, *RANDOM))
        for name, line in plan.study.parameters.items()
        if name in read
    ) or bool(outside & set(plan.resolved.columns))


def _outside_means(node: Node) -> list[Node]:
    """Return the names and numbers of a definition that are not within any `E(...)`."""
    if not isinstance(node, Call):
        return [node]
    return [] if node.function == "E" else [leaf for child in node.children for leaf in _outside_means(child)]


def ancestors(plan: ScenarioPlan, read: set[str]) -> set[str]:
    """Return these names, and every parameter and column that they are generated from."""
    return upstream(plan.study.parameters | plan.study.lines, read)


def _averaged(call: Call) -> set[str]:
    """Return the parameters that an `E(...)` averages over."""
    return names(call.keyword("over"))


def _combined(definition: Node, values: Mapping[str, Array], means: Mapping[Call, Array]) -> Array:
    """Evaluate the definition at these values of its means, with shape `(randomisation, vector)`."""
    return evaluate(definition, values, special=means.get, clean=True)[:, 0]


def _per_replicate(plan: ScenarioPlan, definition: Node, batch: Batch) -> Array:
    """Integrate a definition once for each replicate, at that replicate's drawn parameters."""
    points = _points_per_replicate(plan, definition)
    if (
        batch.n > plan.resolved.n and len(batch) == 1
    ):  # one very large trial needs a finer truth than its parts
        return integrate_definition(plan, definition, batch.values, max(points, POINTS)).value
    generators = [plan.data_seeds.generator("truth", replicate) for replicate in batch.replicates]
    means = population_means(plan, definition, batch.values, generators, points)
    return _combined(definition, batch.values, means.values)


def _pilot_key(plan: ScenarioPlan, definition: Node) -> str:
    """Return everything that decides the pilot's answer, as the key under which it is cached."""
    study = plan.study
    data = [study.parameters, study.lines, plan.supplied.fingerprints, plan.supplied.resampled]
    return repr([definition, plan.data_seeds, plan.resolved.scenario.identity, data])


@cached(LRUCache(maxsize=256), key=_pilot_key)
def _points_per_replicate(plan: ScenarioPlan, definition: Node) -> int:
    """Find the fewest points, a power of 2, that keep a truth within `ERROR_SHARE` of sampling error.

    The answer depends on the seed and the scenario alone, so every worker finds the same number.
    """
    pilot = first_replicates(plan, PILOT_TRIALS)
    trials = [pilot.take([position]).values for position in range(len(pilot))]
    most = min(MOST_POINTS_PER_REPLICATE, _points_within(4 * VALUES_AT_ONCE, plan, definition))
    points = min(FEWEST_POINTS_PER_REPLICATE, most)
    while True:
        shares = [
            _error_share(plan, definition, values, points, place) for place, values in enumerate(trials)
        ]
        share = np.sqrt(np.mean(np.square(shares), axis=0)).max()
        if share <= ERROR_SHARE:
            return points
        if points == most:
            cause = f"each trial's truth cannot be integrated finely enough for n = {plan.resolved.n:,}"
            hint = "state the `truth`, or draw the outcome as bernoulli(p) with `p` written out"
            raise mistake(cause, hint)
        # The error falls no faster than 1/points where it is this large, so smaller steps would not suffice.
        points = min(points * (4 if share > 4 * ERROR_SHARE else 2), most)


def _error_share(
    plan: ScenarioPlan, definition: Node, values: Mapping[str, Array], points: int, trial_number: int
) -> Array:
    """Return the SD of one integration over the trial's sampling error, or infinity if it is unknown."""
    seeds = plan.data_seeds.child("pilot of the truth", trial_number)
    generators = [seeds.generator(number) for number in range(PILOT_RANDOMISATIONS)]
    means = population_means(plan, definition, values, generators, points)
    integrals = _combined(definition, values, means.values)
    if means.exact:
        return np.zeros(integrals.shape[1])
    pooled = {call: x.mean(0, keepdims=True) for call, x in means.values.items()}
    sampling_error = _sampling_error(plan, definition, values, pooled, generators[:2], points)
    with np.errstate(all="ignore"):
        error = integrals.std(0, ddof=1)
        share = np.where(error <= TOLERANCE * np.abs(integrals).max(0), 0, error / sampling_error)
    # An event that no point has met could still happen in a trial with more participants than points.
    may_be_unseen = (sampling_error == 0) & (error == 0) & (points < min(plan.resolved.n, POINTS_AT_ONCE))
    return np.where(np.isnan(share) | may_be_unseen, np.inf, share)


def _sampling_error(
    plan: ScenarioPlan,
    definition: Node,
    values: Mapping[str, Array],
    means: Mapping[Call, Array],
    generators: Sequence[np.random.Generator],
    points: int,
) -> Array:
    """Return the definition's standard error if each of its means came from its own sample of n.

    By the delta method that is sqrt(sum_j (df/dm_j)^2 v_j / n), for means m_j with variances v_j. It is found
    as the root mean square change in f when every mean moves by an independent normal multiple of its
    standard error. The moves are scaled down, so that the change is linear in them.
    """
    variances = population_means(plan, definition, values, generators, points, variances=True).values
    moved = {}
    for call, mean in means.items():
        standard_error = np.sqrt(variances[call].mean(0) / plan.resolved.n)
        z = generators[0].standard_normal((DELTA_MOVES, *mean.shape[1:]))
        moved[call] = mean + DELTA_STEP * standard_error * z
    with np.errstate(invalid="ignore"):
        change = _combined(definition, values, moved) - _combined(definition, values, means)
    return np.asarray(np.sqrt(np.mean(change**2, axis=0)) / DELTA_STEP)


def _points_within(values: int, plan: ScenarioPlan, definition: Node) -> int:
    """Return the largest power of 2 of points at which the definition needs at most this many values."""
    return 1 << max((values // values_per_point(plan, definition)).bit_length() - 1, 0)
