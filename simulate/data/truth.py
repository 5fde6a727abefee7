"""The true value of each estimand: as stated, or computed from its definition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached

from calibrant.models.block import Block
from calibrant.models.engine import Seeds
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.data.means import POINTS_AT_ONCE, VALUES_AT_ONCE, population_means, width
from calibrant.simulate.plan import Plan
from calibrant.study.distributions import RANDOM
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Node, calls, names, upstream
from calibrant.study.functions import Array
from calibrant.study.mistakes import placed
from calibrant.study.rounding import TOLERANCE

RANDOMISATIONS = 16
POINTS = 8192

# Where the truth depends on drawn parameters, each replicate has an integration of its own. Its error would
# pass for the estimator's, so it is held to this share of the trial's own sampling error. That adds at most
# 0.25% to an empirical SE, and takes 0.0006 from a coverage of 0.95.
ERROR_SHARE = 0.07
FEWEST_POINTS_PER_REPLICATE = 2048
MOST_POINTS_PER_REPLICATE = 2**21
PILOT_TRIALS = 4  # in which that share is measured,
PILOT_RANDOMISATIONS = 8  # each integrated this many times


@dataclass(frozen=True)
class Integral:
    """A definition's value and the standard error of the integration, each of shape `(vector,)`."""

    value: Array
    error: Array
    exact: bool


def truths(plan: Plan, block: Block, estimands: Iterable[str]) -> dict[str, Array]:
    """Each estimand's truth in each replicate, with shape `(replicate, vector)`."""
    values = {}
    for name in estimands:
        estimand = plan.study.estimands[name]
        with placed("estimands", name):
            if name in plan.truths:
                value = plan.truths[name]
            elif estimand.truth is not None:
                value = block.per_replicate(estimand.truth)
            else:
                assert estimand.definition
                value = _per_replicate(plan, estimand.definition, block)
            if not np.isfinite(value).all():
                raise mistake("the truth is not a finite number", "check it in every scenario")
        values[name] = np.broadcast_to(value, (len(block), value.shape[-1]))
    return values


def integrate(
    plan: Plan, definition: Node, parameters: Mapping[str, Array], points: int = POINTS
) -> Integral:
    """A definition's value, given one trial's parameters.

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


def randomisations(plan: Plan) -> list[np.random.Generator]:
    """The same in every scenario, so that scenarios with one population have one truth."""
    return [Seeds((plan.study.seed or 0, "population")).generator(each) for each in range(RANDOMISATIONS)]


def varies(plan: Plan, definition: Node) -> bool:
    """Whether a definition depends on a parameter that is drawn anew in each trial."""
    means = calls(definition, "E")
    outside = names(*(part for part in _outside_means(definition)))
    read = outside.union(*(ancestors(plan, names(call)) - _averaged(call) for call in means))
    return any(
        name not in plan.trial.scope.constants and (name in outside or calls(line, *RANDOM))
        for name, line in plan.study.parameters.items()
        if name in read
    ) or bool(outside & set(plan.trial.columns))


def _outside_means(node: Node) -> list[Node]:
    if not isinstance(node, Call):
        return [node]
    return [] if node.function == "E" else [leaf for child in node.children for leaf in _outside_means(child)]


def ancestors(plan: Plan, read: set[str]) -> set[str]:
    return upstream(plan.study.parameters | plan.study.lines, read)


def _averaged(call: Call) -> set[str]:
    return names(call.keyword("over"))


def _combined(definition: Node, values: Mapping[str, Array], means: Mapping[Call, Array]) -> Array:
    """The definition at these values of its means, with shape `(randomisation, vector)`."""
    return evaluate(definition, values, special=means.get, clean=True)[:, 0]


def _per_replicate(plan: Plan, definition: Node, block: Block) -> Array:
    points = _points_per_replicate(plan, definition)
    if block.n > plan.trial.n and len(block) == 1:  # one very large trial needs a finer truth than its parts
        return integrate(plan, definition, block.values, max(points, POINTS)).value
    generators = [plan.data_seeds.generator("truth", replicate) for replicate in block.replicates]
    means = population_means(plan, definition, block.values, generators, points)
    return _combined(definition, block.values, means.values)


def _pilot_key(plan: Plan, definition: Node) -> str:
    study = plan.study
    data = [study.parameters, study.lines, plan.supplied.fingerprints, plan.supplied.resampled]
    return repr([definition, plan.data_seeds, plan.trial.scenario.identity, data])


@cached(LRUCache(maxsize=256), key=_pilot_key)
def _points_per_replicate(plan: Plan, definition: Node) -> int:
    """The fewest points, a power of 2, that keep a replicate's truth within `ERROR_SHARE` of sampling error.

    It depends on the seed and the scenario alone, so every worker finds the same number.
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
            cause = f"each trial's truth cannot be integrated finely enough for n = {plan.trial.n:,}"
            hint = "state the `truth`, or draw the outcome as bernoulli(p) with `p` written out"
            raise mistake(cause, hint)
        # The error falls no faster than 1/points where it is this large, so smaller steps would not suffice.
        points = min(points * (4 if share > 4 * ERROR_SHARE else 2), most)


def _error_share(plan: Plan, definition: Node, values: Mapping[str, Array], points: int, place: int) -> Array:
    """The SD of one integration on `points` points, over the trial's sampling error; infinite if unknown."""
    seeds = plan.data_seeds.child("pilot of the truth", place)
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
    # An event that none of the points has met could still happen in a trial with more participants than
    # points.
    may_be_unseen = (sampling_error == 0) & (error == 0) & (points < min(plan.trial.n, POINTS_AT_ONCE))
    return np.where(np.isnan(share) | may_be_unseen, np.inf, share)


def _sampling_error(
    plan: Plan,
    definition: Node,
    values: Mapping[str, Array],
    means: Mapping[Call, Array],
    generators: Sequence[np.random.Generator],
    points: int,
) -> Array:
    """The definition's standard error if each of its means came from its own sample of n, by the delta
    method.

    That is the SD of its change when every mean moves by an independent normal multiple of its standard
    error. The moves are scaled down, so that the change is linear in them.
    """
    moves, scale = 64, 1e-3
    variances = population_means(plan, definition, values, generators, points, variances=True).values
    moved = {}
    for call, mean in means.items():
        standard_error = np.sqrt(variances[call].mean(0) / plan.trial.n)
        moved[call] = mean + scale * standard_error * generators[0].standard_normal((moves, *mean.shape[1:]))
    with np.errstate(invalid="ignore"):
        change = _combined(definition, values, moved) - _combined(definition, values, means)
    return np.asarray(np.sqrt(np.mean(change**2, axis=0)) / scale)


def _points_within(values: int, plan: Plan, definition: Node) -> int:
    """The largest power of 2 of points at which the definition needs no more than this many values."""
    return 1 << max((values // width(plan, definition)).bit_length() - 1, 0)
