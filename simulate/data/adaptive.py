"""Participants who are drawn under a state that looks can change.

Each participant's random numbers are drawn once, with the trial, and kept in the batch. A line that reads the
state turns them into values, so it can be evaluated again under another state without changing anyone else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...study.language.distributions import DISTRIBUTIONS, Distribution
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.language.piecewise import cumulative_rate, time_at
from .accrual import accrual_rates
from .allocation import in_blocks
from .streams import Noise, Shape

NOISE = "noise: "  # the prefix under which a batch keeps a stream's numbers

# Families whose draw is a standard one, moved and scaled: its parameters, and the formula. The others are
# drawn by inversion. A design whose state never changes thus has the numbers of the fixed design.
_STANDARDISED: dict[str, tuple[tuple[float, ...], Callable[..., Array]]] = {
    "normal": ((0, 1), lambda z, mean, sd: z * sd + mean),
    "lognormal": ((0, 1), lambda z, mean, sd: z**sd * np.exp(mean)),
    "half_normal": ((1,), lambda z, sd: z * sd),
    "exponential": ((1,), lambda z, rate: z / rate),
}
_BY_LABEL = {DISTRIBUTIONS[name].label: row for name, row in _STANDARDISED.items()}


@dataclass
class KeptNoise(Noise):
    """Random numbers that do not depend on any parameter. Those that `kept` lacks come from `source`."""

    kept: dict[str, Array] = field(default_factory=dict)
    source: Noise | None = None

    def uniform(self, key: str, shape: Shape) -> Array:
        return self._keep(key, shape, lambda source: source.uniform(key, shape))

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        if distribution.label not in _BY_LABEL:
            return super().draw(key, shape, distribution, parameters)
        standard, formula = _BY_LABEL[distribution.label]
        arguments = [np.full((1, 1, 1), float(value)) for value in standard]
        with np.errstate(divide="ignore"):
            return formula(
                self._keep(key, shape, lambda source: source.draw(key, shape, distribution, arguments)),
                *parameters,
            )

    def _keep(self, key: str, shape: Shape, make: Callable[[Noise], Array]) -> Array:
        name = f"{NOISE}{key} {shape[2]}"
        if name not in self.kept:
            assert self.source
            self.kept[name] = make(self.source)
        return self.kept[name]


def allocation_ratio(call: Call, values: Mapping[str, Array], count: int) -> Array:
    """Return each trial's places for each arm in one block of an `allocate(...)`, as `(replicate, arm)`.

    A trial's row is blank if its ratio is not whole numbers, is all 0, or does not divide the stated `block`.
    """
    ratio = np.stack(
        [np.broadcast_to(evaluate(part, values, clean=True)[:, 0, 0], count) for part in call.args], 1
    )
    block = call.keyword("block")
    with np.errstate(all="ignore"):
        places = ratio * (evaluate(block, values).item() / ratio.sum(1, keepdims=True)) if block else ratio
    is_whole = (
        (np.abs(places - places.round()) < 1e-9) & (np.abs(ratio - ratio.round()) < 1e-9) & (ratio >= 0)
    )
    return np.where(is_whole.all(1, keepdims=True) & ratio.any(1, keepdims=True), places.round(), np.nan)


def allocate_from(first: Array, places: Array, uniforms: Array, strata: Array | None) -> Array:
    """Return the arms of each trial's participants from row `first` on, in new permuted blocks.

    `places` is what `allocation_ratio` gives. Within a block, each participant's own uniform picks one of the
    places that are still free, which makes every order equally likely. Earlier rows get no meaningful arm.
    """
    count, n = uniforms.shape
    arms = np.zeros((count, n))
    groups = (np.arange(n) >= first[:, None])[..., None].astype(float)
    if strata is not None:
        groups = np.concatenate([groups, np.broadcast_to(strata, (count, n, strata.shape[-1]))], axis=-1)
    for size in np.unique(places.sum(1)).astype(int):
        trials = np.flatnonzero(places.sum(1) == size)
        number, place = in_blocks(groups[trials], size)
        free = places[trials, None].repeat(number.max() + 1, axis=1)
        for turn in range(min(size, n)):
            trial, row = np.nonzero(place == turn)
            remaining = free[trial, number[trial, row]]
            ticket = uniforms[trials[trial], row] * (size - turn)
            arm = (ticket[:, None] >= remaining.cumsum(1)).sum(1)
            free[trial, number[trial, row], arm] -= 1
            arms[trials[trial], row] = arm
    return arms


def entries_from(
    call: Call, entry: Array, now: Array, before: Mapping[str, Array], after: Mapping[str, Array]
) -> Array:
    """Return the entry times still to come when the state changes from `before` to `after` at time `now`.

    Each has the same cumulative rate Λ to wait for as it had:

        Λ_after(new) - Λ_after(now) = Λ_before(old) - Λ_before(now).

    Someone who arrived before `now`, and found enrolment closed, keeps that time.
    """
    old = accrual_rates(call, lambda node: evaluate(node, before))
    new = accrual_rates(call, lambda node: evaluate(node, after))
    to_wait = cumulative_rate(*old, entry) - cumulative_rate(*old, now)
    moved = np.maximum(time_at(*new, cumulative_rate(*new, now) + to_wait), now)
    return np.where(entry < now, entry, moved)
