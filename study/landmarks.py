"""Landmarks such as `time > 12`, which nobody can be seen to pass if follow-up ends there."""

from collections.abc import Iterator, Set
from itertools import product

import numpy as np

from .errors import Mistakes, Where
from .language.distributions import RANDOM
from .language.evaluate import evaluate
from .language.expression import (
    Call,
    Node,
    calls,
    in_full,
    is_call,
    joined,
    names,
    operands,
    substitute,
    text,
)
from .language.functions import OVER_PARTICIPANTS
from .language.shapes import Scope
from .rules import CONDITIONS, OF_THE_FIT
from .schema import Study
from .timing import Clock

LATER = (1, 1.001, 2, 1000)  # multiples of `at_most`
_NOT_OF_ONE_PERSON = (*OVER_PARTICIPANTS, *OF_THE_FIT, *RANDOM, "pending")


def check_landmarks(study: Study, clock: Clock, scope: Scope, mistakes: Mistakes) -> None:
    """Refuse a condition whose answer, for those who are followed to `at_most`, would change after it."""
    if clock.at_most is None:
        return
    read: dict[Where, Node | None] = {("generate", name): line for name, line in clock.computed.items()}
    for key in ("decisions", "subsets", "outputs"):
        read |= {(key, name): rule for name, rule in getattr(study, key).items()}
    for name, analysis in study.analyses.items():
        derived: dict[str, Node] = {}
        for x, line in (analysis.model or {}).items():
            read["analyses", name, "model", x] = written_out = substitute(line, derived)
            derived |= {} if calls(line, *RANDOM) else {x: written_out}
        read |= {("analyses", name, "decisions", x): rule for x, rule in analysis.decisions.items()}
        read["analyses", name, "rows"] = analysis.rows
    for look in study.all_looks:
        read |= {("looks", name): rule for name, rule in (*look.rules.items(), *look.update.items())}
    computed = in_full(clock.computed)
    for (where, node), (time, event) in product(read.items(), clock.events.items()):
        for condition in _conditions_on(node and substitute(node, computed), {time, event, *scope.constants}):
            if time in names(condition) and _turns_after(condition, time, event, clock.at_most, scope):
                cause = f"`{text(condition)}` cannot tell who outlives `at_most`, which cuts `{time}` there"
                hint = f"those followed to the end have `{time} >= {clock.at_most:g}`; or raise `at_most`"
                mistakes.add(cause, hint, *where)
                return


def _conditions_on(node: Node | None, known: Set[str]) -> Iterator[Node]:
    """Yield the longest conditions on these names alone, gathering those that one `and` or `or` joins."""
    if not isinstance(node, Call):
        return
    if is_call(node, *CONDITIONS) and names(node) <= known and not calls(node, *_NOT_OF_ONE_PERSON):
        yield node
    elif is_call(node, "and", "or"):
        parts = operands(node.function, node)
        own = [x for x in parts if names(x) <= known and not calls(x, *_NOT_OF_ONE_PERSON)]
        yield from [joined(node.function, own)] if own else []
        yield from (x for part in parts if part not in own for x in _conditions_on(part, known))
    else:
        yield from (x for child in node.children for x in _conditions_on(child, known))


def _turns_after(condition: Node, time: str, event: str, at_most: float, scope: Scope) -> bool:
    """Return whether, for someone with no event, the answer at `at_most` is not that at a later time.

    `time == 12` asks who was cut there, and so is meant to change.
    """
    if time in names(*calls(condition, "==", "!=")):
        return False
    times = at_most * np.array(LATER).reshape(1, -1, 1)
    person = {time: times, event: np.zeros_like(times)}
    answers = np.nan_to_num(evaluate(condition, scope.constants | person, clean=True))
    return bool((answers != answers[:, :1]).any())
