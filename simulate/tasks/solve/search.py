"""The search for the value of one scenario name at which a study's requirements are just met.

The values are put in order from the end of the bracket where some requirement is not met. A coarse pass and
bisection (path.py) then find where those requirements come to be met. If the name is a size and the figures
are saw-toothed, the sizes around that point are tried one by one (teeth.py).

The interval inverts the verdict: it runs from the first value at which no requirement is shown to fail to
the first at which all are shown to hold. That *safe end* is NaN if the search finds no such value.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ....results.requirements import CONVERGED_ALONE, unknowns
from ....study.errors import InputError, mistake
from ....study.language.functions import Array
from ....study.scenarios import spell
from . import teeth
from .evaluator import RequirementEvaluator
from .path import Identities, Path, holds, may_hold, meets
from .required_value import RequiredValue


@dataclass
class Solution:
    value: float
    low: float
    high: float
    method: str
    notes: list[str] = field(default_factory=list)


def search(evaluator: RequirementEvaluator, values: Array, is_whole: bool) -> Solution:
    """The first of the ascending `values` at which all is met; the last, if it is met at the low end."""
    path = Path(evaluator, values, is_whole)
    if path.passes(0, meets):
        if path.passes(path.last, meets):
            raise _no_solution(path, "the requirements are met at both ends", 0)
        path = Path(evaluator, values[::-1], is_whole)
    binding = path.unmet(0)
    crossing = path.first(meets, binding)

    if crossing is None:
        anchor = teeth.nearest_miss(path)
        is_toothed = is_whole and path.is_exact(anchor, binding)
    else:
        anchor = crossing
        is_toothed = is_whole and teeth.has_teeth(path, crossing, binding)
    if is_toothed:
        answer = teeth.first_size(path, anchor, meets)
    else:
        answer = None if crossing is None else path.first(meets, start=crossing)
    if answer is None:
        raise _never_met(path, crossing)
    _refuse_if_unsound(path, answer)

    # The figures that decide the answer are those that are not met just before it.
    before = max(position for position in path.tried if position < answer)
    deciding = path.unmet(before)
    is_exact = path.is_exact(answer, deciding) and path.is_exact(before, deciding)
    if is_toothed:
        return _with_teeth(path, answer, is_exact)
    solution = _exact_threshold(path, answer) if is_exact else _simulated(path, answer, deciding)
    if not path.passes(path.last, meets):
        far_end = spell(path.values[-1])
        solution.notes.append(f"a requirement is not met at {far_end}, so there is a limit on that side too")
    return solution


def _with_teeth(path: Path, answer: int, is_exact: bool) -> Solution:
    """A size, with the one from which every requirement holds for the rest of the bracket."""
    name, values = path.evaluator.name, path.values
    doubtful = answer if is_exact else teeth.first_size(path, answer, may_hold)
    safe = teeth.safe_size(path, answer)
    notes = []
    if safe is None:
        broken = [
            position for position in path.tried if position >= answer and not path.passes(position, holds)
        ]
        example = f", as at {spell(values[min(broken)])}" if broken else ""
        notes.append(
            f"no size was found from which every {name} up to the bracket's end holds; some requirement "
            f"does not or may not{example}"
        )
    elif safe > answer:
        notes.append(
            f"the design is discrete: the requirements are not shown to hold at {spell(values[safe - 1])}; "
            f"to be safe, take {spell(values[safe])}"
        )
    return _solution(path, answer, answer if doubtful is None else doubtful, safe, is_exact, notes)


def _exact_threshold(path: Path, answer: int) -> Solution:
    """The interval is the answer and its neighbour that fails. A discrete design moves in steps."""
    figures = [required.value for required in path.required_values(answer)]
    alike, unlike, trial = answer, path.last + 1, answer + 1
    while unlike - alike > 1:  # bisection for the far end of the step, trying the neighbour first
        if np.allclose(
            [required.value for required in path.required_values(trial)], figures, rtol=1e-12, atol=0
        ):
            alike = trial
        else:
            unlike = trial
        trial = (alike + unlike) // 2
    notes = []
    if alike > answer + 1:
        end = spell(path.values[alike])
        notes.append(f"the design is discrete: every value from this to {end} gives the same")
    return _solution(path, answer, answer - 1, answer, True, notes)


def _simulated(path: Path, answer: int, deciding: Identities) -> Solution:
    """The safe end must hold for the figures that decide the answer, and for all the others too."""
    doubtful = path.first(may_hold, deciding) or 0
    safe = path.first(holds, deciding, start=answer)
    if safe is not None:
        safe = path.first(holds, start=safe)
    if safe is None:
        notes = [
            "no value was found at which every requirement is shown to hold; add replicates or widen the "
            "bracket"
        ]
    else:
        notes = [f"to be safe from Monte Carlo error, take {spell(path.values[safe])}"]
    if doubtful == 0:
        notes.append("the interval is cut off by the bracket; widen that, or add replicates")
    return _solution(path, answer, min(doubtful, answer), safe, False, notes)


def _solution(
    path: Path, answer: int, doubtful: int, safe: int | None, is_exact: bool, notes: list[str]
) -> Solution:
    """From the positions of the answer and of its interval's two ends."""
    values = path.values
    ends = [float(values[doubtful]), math.nan if safe is None else float(values[safe])]
    low, high = ends if values[0] < values[-1] else reversed(ends)
    return Solution(float(values[answer]), low, high, "exact" if is_exact else "simulation", notes)


def _refuse_if_unsound(path: Path, answer: int) -> None:
    """A mean that is unreliable, or that lacks some replicates, could be anything: it places no answer."""
    for required in path.required_values(answer):
        figure = required.figure.trusted or required.figure
        if required.is_exact:
            continue
        if figure.note:
            cause, hint = figure.note, "require a measure that this quantity can support"
        elif figure.unknown and not figure.extremes:
            cause, hint = f"{unknowns(figure)}, and this measure has no worst case", CONVERGED_ALONE
        else:
            continue
        raise mistake(
            f"{_subject(required)} cannot be judged at {required.scenario}: {cause}",
            hint,
            ("require", required.number - 1),
        )


def _never_met(path: Path, crossing: int | None) -> InputError:
    if crossing is not None:
        cause = f"at {spell(path.values[crossing])}, where some requirements are first met, another is not"
        return _no_solution(path, cause, crossing)
    if path.unmet(0) & path.unmet(path.last):
        cause = "a requirement is not met at either end, and no value tried between them meets all"
        return _no_solution(path, cause, path.last, path.unmet(0))
    return _no_solution(path, "no value tried meets all the requirements", path.last)


def _no_solution(path: Path, cause: str, position: int, among: Identities = None) -> InputError:
    """The refusal of a bracket. It quotes a figure at `position`: one that is not met, if there is any."""
    required_values = path.required_values(position, among)
    shown = next((required for required in required_values if not required.meets), required_values[0])
    stated = {"at least": shown.requirement.at_least, "at most": shown.requirement.at_most}
    wanted = " and ".join(f"{words} {limit:g}" for words, limit in stated.items() if limit is not None)
    value, hint = f"{shown.worst:.4g} at {shown.scenario}", "move or widen `--between`, or change the design"
    figure = shown.figure.trusted or shown.figure
    if figure.unknown and not shown.meets:
        value += f", where {unknowns(figure)} and count against it"
        hint += f"; {CONVERGED_ALONE}"
    bracket = f"{spell(path.values.min())} and {spell(path.values.max())}"
    return mistake(
        f"no solution for `{path.evaluator.name}` lies between {bracket}: {cause} "
        f"({_subject(shown)} is {value}, and must be {wanted})",
        hint,
        ("require", shown.number - 1),
    )


def _subject(required: RequiredValue) -> str:
    return f"`{required.requirement.quantity}` `{required.requirement.measure}` of `{required.analysis}`"
