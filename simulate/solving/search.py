"""The search for the value of one scenario name at which a study's requirements are just met."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from calibrant.simulate.exact.layout import one_block
from calibrant.simulate.plan import Plan
from calibrant.simulate.solving.trying import Finding, Trying
from calibrant.study import limits
from calibrant.study.errors import InputError, mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Name, calls, names
from calibrant.study.functions import Array
from calibrant.study.scenarios import spell

type Test = Callable[[Finding], bool]

DIGITS = 4  # decimals searched, beyond the first digit of the bracket's width
TEETH = 12  # sizes in a row that must agree before the saw-tooth of a discrete design is taken to be over
MOST_SCANNED = 100
RESOLVED = 0.1  # of a Monte Carlo error: figures closer than this are not told apart


@dataclass
class Solution:
    value: float
    low: float
    high: float
    method: str
    notes: list[str] = field(default_factory=list)


def search(trying: Trying, values: Array, is_whole: bool) -> Solution:
    """The first of the ascending `values` at which all is met; the last, if it is met at the low end."""
    name = trying.name
    ends = trying(values[0]), trying(values[-1])
    if all(each.meets for end in ends for each in end):
        raise _no_solution(name, values, "the requirements are met at both ends", ends[0])
    if all(each.meets for each in ends[0]):
        values, ends = values[::-1], ends[::-1]
    binding = {x.identity for x in ends[0] if not x.meets} - {x.identity for x in ends[1] if not x.meets}
    if not binding:
        raise _no_solution(name, values, "a requirement is not met at either end", ends[0])
    path = _Path(trying, values, binding)
    position, notes = path.first(lambda each: each.meets), []
    is_exact = path.is_exact(position) and path.is_exact(position - 1)
    if is_whole and is_exact:
        position = path.earliest(position)
    crossing = position
    for position in range(
        crossing, min(crossing + (MOST_SCANNED if is_whole and is_exact else 1), len(values))
    ):
        if all(each.meets for each in trying(values[position])):
            break
    else:
        cause = f"at {spell(values[crossing])}, where some requirements are first met, another is not"
        raise _no_solution(name, values, cause, trying(values[crossing]))

    if not is_exact:
        doubtful = path.first(lambda each: each.verdict.verdict != "fails")
        shown = path.first(lambda each: each.verdict.verdict == "holds")
        span = [min(doubtful, position), max(min(shown, len(values) - 1), position)]
        if shown < len(values):
            notes.append(f"to be safe from Monte Carlo error, take {spell(values[span[1]])}")
        if doubtful == 0 or shown == len(values):
            notes.append("the interval is cut off by the bracket; widen that, or add replicates")
    elif is_whole:
        span = [position, path.steady(position)]
        if span[1] > position:
            notes.append(
                f"the design is discrete, and not every {name} up to {spell(values[span[1]])} meets them"
            )
    else:
        span = [position - 1, position]
        if (last := path.last_alike(position)) > position + 1:
            notes.append(
                f"the design is discrete: every value from this to {spell(values[last])} gives the same"
            )
    if any(not each.meets for each in ends[1]):
        notes.append(f"a requirement is not met at {spell(values[-1])}, so there is a limit on that side too")
    low, high = sorted(values[span].tolist())
    return Solution(float(values[position]), low, high, "exact" if is_exact else "simulation", notes)


class _Path:
    """The figures that decide the answer, along values from where they fail towards where they are met."""

    def __init__(self, trying: Trying, values: Array, binding: Container[object]) -> None:
        self.trying, self.values, self.binding = trying, values, binding

    def __getitem__(self, position: int) -> list[Finding]:
        found = [each for each in self.trying(self.values[position]) if each.identity in self.binding]
        return sorted(found, key=lambda each: each.identity)

    def is_exact(self, position: int) -> bool:
        return not any(math.isnan(each.exact) for each in self[position])

    def first(self, test: Test) -> int:
        """By bisection, the first position at which every figure passes; one past the end if none does."""
        low, high = 0, len(self.values) - 1
        if all(map(test, self[low])) or not all(map(test, self[high])):
            return low if all(map(test, self[low])) else high + 1
        while high - low > 1 and not self._alike(low, high):
            middle = (low + high) // 2
            low, high = (low, middle) if all(map(test, self[middle])) else (middle, high)
        return high

    def earliest(self, position: int) -> int:
        """An earlier tooth may reach the limit too."""
        at = position
        while (at := at - 1) > max(position - 1 - TEETH, 0) and self.is_exact(at):
            position = at if all(each.meets for each in self[at]) else position
        return position

    def steady(self, position: int) -> int:
        """The first position from which these figures stay within their limits."""
        at, last = position, min(position + MOST_SCANNED, len(self.values) - 1)
        while (at := at + 1) <= min(position + TEETH, last) and self.is_exact(at):
            position = position if all(each.meets for each in self[at]) else min(at + 1, last)
        return position

    def last_alike(self, position: int) -> int:
        """The far end of a step, over which the exact figures do not change."""
        low, high, same = position, len(self.values), [each.exact for each in self[position]]
        middle = position + 1
        while high - low > 1:
            alike = np.allclose([each.exact for each in self[middle]], same, rtol=1e-12, atol=0)
            low, high = (middle, high) if alike else (low, middle)
            middle = (low + high) // 2
        return low

    def _alike(self, low: int, high: int) -> bool:
        if self.trying.is_threshold:  # then another value costs little
            return False
        pairs = zip(self[low], self[high], strict=False)
        return all(abs(a.value - b.value) < RESOLVED * b.figure.mcse for a, b in pairs)


def values_between(plans: Sequence[Plan], name: str, low: float, high: float) -> tuple[Array, bool]:
    """The values to search among, and whether they are whole numbers of participants."""
    study = plans[0].study
    looks = [at for look in study.looks for at in look.at]
    if name != "n" and name not in names(*looks):
        scale = 10.0 ** (DIGITS - math.floor(math.log10(high - low) + 1e-9))
        inner = np.arange(math.floor(low * scale), math.ceil(high * scale)) / scale
        return np.concatenate([[low], inner[(inner > low) & (inner < high)], [high]]), False
    is_size = name == "n" or any(at == Name(name) for at in looks)
    if not is_size:
        raise mistake(
            f"`{name}` moves a look without being its size", "solve for a name that is a look's `at:`"
        )
    sizes = np.arange(max(math.ceil(low), 1), min(math.floor(high), limits.PARTICIPANTS) + 1, dtype=float)
    possible, balanced = np.ones(len(sizes), bool), np.ones(len(sizes), bool)
    for plan in plans:
        blocks = [
            len(one_block(plan, call)) for line in study.lines.values() for call in calls(line, "allocate")
        ]
        values = {**plan.trial.scope.constants, name: sizes[:, None, None]}
        for parameter, line in study.parameters.items():
            values |= {parameter: evaluate(line, values)} if parameter in values else {}
        ats = [evaluate(node, values)[:, 0, 0] for node in (*looks, Name("n"))]
        for position, at in enumerate(ats):
            earlier = ats[position - 1] if position else 0
            whole = np.abs(at - at.round()) < 1e-9
            possible &= whole & (at >= earlier if position == len(looks) else at > earlier)
            balanced &= (at.round() % math.lcm(*blocks) == 0) | (len(at) == 1)
    sizes = sizes[possible & balanced if (possible & balanced).sum() > 1 else possible]
    if len(sizes) < 2:
        hint = "widen `--between`; each look must be a whole number, after the one before and not past n"
        raise mistake(
            f"fewer than two values of `{name}` from {spell(low)} to {spell(high)} fit the design", hint
        )
    return sizes, True


def _no_solution(name: str, values: Array, cause: str, findings: Sequence[Finding]) -> InputError:
    shown = next((each for each in findings if not each.meets), findings[0])
    its = shown.requirement
    stated = {"at least": its.at_least, "at most": its.at_most}
    wanted = " and ".join(f"{words} {limit:g}" for words, limit in stated.items() if limit is not None)
    return mistake(
        f"no solution for `{name}` lies between {spell(values.min())} and {spell(values.max())}: {cause} "
        f"(`{its.quantity}` `{its.measure}` of `{shown.analysis}` is {shown.value:.4g} at {shown.scenario}, "
        f"and must be {wanted})",
        "move or widen `--between`, or change the design",
        ("require", shown.number - 1),
    )
