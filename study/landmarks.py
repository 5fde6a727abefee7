"""Landmarks such as `time > 12`, which nobody can be seen to pass if follow-up ends there."""

from collections.abc import Iterator

import numpy as np

from .errors import Mistakes, Where
from .language import rounding
from .language.evaluate import evaluate
from .language.expression import Call, Name, Node, is_call, names, text
from .language.shapes import Scope
from .schema import Study
from .timing import Clock

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def check_landmarks(study: Study, clock: Clock, scope: Scope, mistakes: Mistakes) -> None:
    """Refuse a comparison that has one answer for every time which is cut at `at_most`."""
    if clock.at_most is None:
        return
    read: dict[Where, Node | None] = {("generate", name): line for name, line in clock.computed.items()}
    for key in ("decisions", "subsets", "outputs"):
        read |= {(key, name): rule for name, rule in getattr(study, key).items()}
    for name, analysis in study.analyses.items():
        lines = {"model": analysis.model or {}, "decisions": analysis.decisions}
        read |= {("analyses", name, key, x): line for key in lines for x, line in lines[key].items()}
        read["analyses", name, "rows"] = analysis.rows
    for look in study.all_looks:
        read |= {("looks", name): rule for name, rule in (*look.rules.items(), *look.update.items())}
    for where, node in read.items():
        for comparison, time in _idle_comparisons(node, clock, scope):
            cause = f"`{text(comparison)}` is the same for everyone, since `at_most` cuts `{time}` at "
            hint = f"those who are followed to the end have `{time} >= {clock.at_most:g}`; or raise `at_most`"
            mistakes.add(f"{cause}{clock.at_most:g}", hint, *where)


def _idle_comparisons(node: Node | None, clock: Clock, scope: Scope) -> Iterator[tuple[Call, str]]:
    """Yield each comparison of a time with a landmark that no cut time passes, and that time.

    One that is joined to the indicator, as in `died and time <= 12`, still has its meaning.
    """
    if not isinstance(node, Call) or (is_call(node, "and", "or") and names(node) & {*clock.events.values()}):
        return
    if node.function in MIRRORED:
        for sign, (time, landmark) in (
            (node.function, node.args),
            (MIRRORED[node.function], node.args[::-1]),
        ):
            if isinstance(time, Name) and time.id in clock.events and scope.is_constant(landmark):
                is_beyond = rounding.less_or_tied if sign in (">", "<=") else rounding.less
                if is_beyond(np.array(clock.at_most), evaluate(landmark, scope.constants)).any():
                    yield node, time.id
    for child in node.children:
        yield from _idle_comparisons(child, clock, scope)
