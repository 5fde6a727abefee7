"""Sample sizes for a discrete design, whose error rates are saw-toothed in the size.

A rule on counts needs one more event at some sizes and not at others. So a figure is a smooth trend plus
teeth, and near its limit it crosses many times. Bisection finds one crossing, and which one depends on the
bracket. From there the sizes are tried one by one, in both directions, until the figure is so far from the
limit that no tooth could reach it.

The height of a tooth is taken as the largest step between neighbouring sizes seen on the way. Rates are
measured as normal scores, on which the teeth have much the same height whether the rate is 0.5 or 0.99.
"""

import numpy as np
import scipy

from ....study.language.functions import Array
from .path import Identities, Path, Test, holds, may_hold
from .required_value import RequiredValue

# A figure is clear of its limit at this many times a tooth's height. One would do if all teeth were alike;
# those of several arms or looks can add up.
CLEARANCE = 3
NEARBY = 4  # sizes within this ratio have teeth of like height, which goes as one over the root of the size
FEWEST_SIZES = 12  # tried in a row before any conclusion is drawn from them
# A simulated figure has teeth that matter if one more size moves it by this many Monte Carlo errors.
VISIBLE = 2
SUREST = 1e-9  # rates nearer than this to 0 or 1 are taken as this near, so that their scores are finite
FLAT = 1e-5  # a figure whose steps are under this share of its size is constant but for numerical error


def has_teeth(path: Path, crossing: int, among: Identities) -> bool:
    """Whether the sizes around a crossing have to be tried one by one."""
    if crossing - 1 not in path.tried:  # bisection stopped early, since nothing moved by more than noise
        return False
    pairs = zip(path.required_values(crossing - 1, among), path.required_values(crossing, among), strict=True)
    return any(b.is_exact or abs(a.worst - b.worst) > VISIBLE * b.figure.mcse for a, b in pairs)


def nearest_miss(path: Path) -> int:
    """Of the positions tried, the one whose worst figure is nearest to its limit."""
    return max(
        sorted(path.tried), key=lambda position: np.nan_to_num(_margins(path, position), nan=-np.inf).min()
    )


def first_size(path: Path, anchor: int, test: Test) -> int | None:
    """The first position at which every figure passes `test`, looking on both sides of `anchor`."""
    walk = _Walk(path, min(anchor + 1, path.last), -1)
    while walk.position > 0 and not walk.has_lost_a_requirement():
        walk.advance()
    passing = [position for position in path.tried if path.passes(position, test)]
    if passing and min(passing) <= anchor:
        return min(passing) if min(passing) >= walk.position else first_size(path, min(passing), test)

    walk = _Walk(path, max(anchor - 1, 0), 1)
    while walk.position < path.last and not walk.has_lost_a_requirement():
        walk.advance()
        if path.passes(walk.position, test):
            return walk.position
    return None


def safe_size(path: Path, first: int) -> int | None:
    """The position from which every requirement holds to the end of the path, if there is one.

    Where the figures never get clear of their limits, a run of good sizes at the end may be one lucky tooth.
    It counts only if it is at least half as long as the stretch over which the requirements kept breaking.
    """
    exact = {required.identity for required in path.required_values(first) if required.is_exact}

    def is_safe(required: RequiredValue) -> bool:
        """A size too large to enumerate does not undo what the exact figures of smaller ones show."""
        return may_hold(required) if required.identity in exact else holds(required)

    if not path.passes(path.last, is_safe):
        return None
    probes = path.probes() if path.is_exact(first) else []
    ahead = sorted((position for position in {*probes, *path.tried} if position >= first), reverse=True)
    broken = next((position for position in ahead if not path.passes(position, is_safe)), first - 1)
    walk = _Walk(path, max(broken, 0), 1)
    while not walk.is_clear_of_every_limit():
        if walk.position == path.last or not path.is_exact(walk.position, exact):
            unbroken = walk.position - broken
            return broken + 1 if unbroken >= max(FEWEST_SIZES, (broken + 1 - first) / 2) else None
        walk.advance()
        if not path.passes(walk.position, is_safe):
            broken = walk.position
    return broken + 1


class _Walk:
    """Consecutive positions from `start` in one direction, with each figure's margin at each."""

    def __init__(self, path: Path, start: int, direction: int) -> None:
        self.path, self.position, self.direction = path, start, direction
        self.margins = [_margins(path, start)]
        self.teeth = np.zeros(len(self.margins[0]))
        for position in sorted(path.tried):  # the walk may begin on the smooth side of a long tooth
            if (
                position - 1 in path.tried
                and 1 / NEARBY < path.values[position] / path.values[start] < NEARBY
            ):
                step = _margins(path, position) - _margins(path, position - 1)
                self.teeth = np.fmax(self.teeth, np.abs(step))

    def advance(self) -> None:
        self.position += self.direction
        self.margins.append(_margins(self.path, self.position))
        self.teeth = np.fmax(self.teeth, np.abs(self.margins[-1] - self.margins[-2]))

    def is_clear_of_every_limit(self) -> bool:
        """Whether every figure is within its limit, and will stay so."""
        return bool((self._is_settled() & self._is_met(self.position)).all())

    def has_lost_a_requirement(self) -> bool:
        """Whether some figure is beyond its limit, will stay so, and is so wherever it was tried ahead."""
        lost = self._is_settled() & ~self._is_met(self.position)
        for position in self.path.tried:
            if (position - self.position) * self.direction > 0:
                lost &= ~self._is_met(position)
        return bool(lost.any())

    def _is_met(self, position: int) -> Array:
        return np.array([required.meets for required in self.path.required_values(position)])

    def _is_settled(self) -> Array:
        """For each figure: whether it is clear of its limit, and not drifting to it before the path ends."""
        if len(self.margins) <= FEWEST_SIZES:
            return np.zeros(len(self.teeth), bool)
        distance, earlier = np.abs(self.margins[-1]), np.abs(self.margins[-1 - FEWEST_SIZES])
        remaining = self.path.last - self.position if self.direction > 0 else self.position
        drift = np.maximum(earlier - distance, 0) / FEWEST_SIZES * remaining
        sizes = np.abs(
            [_score(required, required.worst) for required in self.path.required_values(self.position)]
        )
        is_flat = self.teeth <= FLAT * sizes
        return np.asarray(is_flat | np.isnan(distance) | (distance - drift > CLEARANCE * self.teeth))


def _margins(path: Path, position: int) -> Array:
    """How far each figure is inside its limit; negative if it is outside."""
    margins = []
    for required in path.required_values(position):
        at_least, at_most = required.requirement.at_least, required.requirement.at_most
        if at_least is not None:
            margins.append(_score(required, required.worst) - _score(required, at_least))
        elif at_most is not None:
            margins.append(_score(required, at_most) - _score(required, required.worst))
    return np.array(margins)


def _score(required: RequiredValue, value: float) -> float:
    """A rate as a normal score, and any other figure as it is."""
    if not required.requirement.measure.endswith(("rate", "coverage")):
        return value
    # One replicate more or less would move a simulated rate near 0 or 1 by any number of normal scores.
    surest = SUREST if required.is_exact else min(5 / max(required.figure.used, 1), 0.1)
    return float(scipy.special.ndtri(np.clip(value, surest, 1 - surest)))
