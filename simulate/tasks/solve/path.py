"""The values of a search in order, from the end where the requirements are not met, and bisection on them."""

from collections.abc import Callable, Collection

import numpy as np

from ....study.language.functions import Array
from .evaluator import RequirementEvaluator
from .required_value import Identity, RequiredValue

type Test = Callable[[RequiredValue], bool]
type Identities = Collection[Identity] | None  # of the required values that a question is about; None for all

PROBES = 16  # steps in a coarse pass over the whole bracket
RESOLVED = 0.1  # of a Monte Carlo error: simulated figures closer than this are not told apart


def meets(required: RequiredValue) -> bool:
    """Whether the figure itself is within its limit."""
    return required.meets


def holds(required: RequiredValue) -> bool:
    """Whether it is shown to be, beyond Monte Carlo error."""
    return required.verdict.verdict == "holds"


def may_hold(required: RequiredValue) -> bool:
    """Whether it is not shown to miss the limit."""
    return required.verdict.verdict != "fails"


class Path:
    """The required figures at each position in `values`. `tried` holds the positions looked at so far."""

    def __init__(self, evaluator: RequirementEvaluator, values: Array, is_size: bool) -> None:
        self.evaluator, self.values, self.is_size = evaluator, values, is_size
        self.last = len(values) - 1
        self.tried: set[int] = set()

    def required_values(self, position: int, among: Identities = None) -> list[RequiredValue]:
        """The figures at one position, in the same order at every position."""
        self.tried.add(position)
        every = sorted(self.evaluator.at(self.values[position]), key=lambda required: required.identity)
        return [required for required in every if among is None or required.identity in among]

    def passes(self, position: int, test: Test, among: Identities = None) -> bool:
        return all(test(required) for required in self.required_values(position, among))

    def unmet(self, position: int) -> set[Identity]:
        """The identities of the figures that miss their limits."""
        return {required.identity for required in self.required_values(position) if not required.meets}

    def is_exact(self, position: int, among: Identities = None) -> bool:
        return all(required.is_exact for required in self.required_values(position, among))

    def probes(self) -> list[int]:
        """Positions from end to end: evenly spaced, or for sizes in a constant ratio."""
        if not self.is_size:
            return sorted(set(np.linspace(0, self.last, PROBES + 1).round().astype(int).tolist()))
        sizes = np.geomspace(self.values[0], self.values[-1], PROBES + 1)
        return sorted({int(np.abs(self.values - size).argmin()) for size in sizes})

    def first(self, test: Test, among: Identities = None, start: int = 0) -> int | None:
        """A position from `start` on at which the figures pass `test`, having not passed just before.

        It bisects up to the first passing position among the probes, or among those already tried where
        each new one needs new fits. For figures that move one way that gives the first position that passes.
        """
        if self.passes(start, test, among):
            return start
        is_cheap = self.evaluator.is_threshold or self.is_exact(start)
        candidates = self.probes() if is_cheap else sorted({*self.tried, self.last})
        low = start
        for high in (position for position in candidates if position > start):
            if self.passes(high, test, among):
                return self._bisect(low, high, test, among)
            low = high
        return None

    def _bisect(self, low: int, high: int, test: Test, among: Identities) -> int:
        """The figures pass at `high` and not at `low`, and stay so as the two close in."""
        while high - low > 1 and not self._within_noise(low, high, among):
            middle = (low + high) // 2
            if self.passes(middle, test, among):
                high = middle
            else:
                low = middle
        return high

    def _within_noise(self, low: int, high: int, among: Identities) -> bool:
        """Whether more simulation between two positions would only trace Monte Carlo error."""
        if self.evaluator.is_threshold:  # then another value costs little
            return False
        pairs = zip(self.required_values(low, among), self.required_values(high, among), strict=True)
        return all(abs(a.worst - b.worst) < RESOLVED * b.figure.mcse for a, b in pairs)
