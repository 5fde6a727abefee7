"""What decides whether a value is blank, as far as the futures of a prediction can tell.

This reads which columns a blank depends on, and never how strongly: that comes from the participants so far.
"""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from ...study.forecaster import values_read
from ...study.language.distributions import RANDOM, without_draws
from ...study.language.expression import (
    Call,
    Name,
    Node,
    Number,
    calls,
    in_full,
    is_call,
    names,
    rewrite,
    substitute,
    upstream,
)
from ...study.language.functions import OVER_PARTICIPANTS
from ...study.rules import CONDITIONS


class Reasons(NamedTuple):
    """What a column's blanks depend on: yes-or-no `questions`, and the values of other columns.

    `dead` is a question for a score, and `y1` is one of the `measures` for `bernoulli(expit(y1))`. If the
    blanks depend on the column `itself`, each of its visits is a measure for the next.
    """

    questions: list[Node]
    measures: list[Node]
    itself: bool


def reasons_behind(
    name: str,
    condition: Node,
    lines: Mapping[str, Node],
    columns: Set[str],
    known: Set[str],
    measurable: Set[str],
) -> Reasons:
    """Return what the condition that blanks a column reads, directly or by lines that are not `columns`.

    The reasons read only what is `known`, and a question is as long a condition as does so. A measure is
    `measurable`, and is read other than by a question, or else shares a hidden draw with the condition and
    so stands in for it.
    """
    hidden = {x: line for x, line in lines.items() if x not in columns}
    written_out = in_full(without_draws(hidden))
    condition = substitute(condition, written_out)
    sources = upstream(hidden, names(condition))
    draws = [x for x in hidden if x in sources - written_out.keys()]
    drawn = [substitute(hidden[x], written_out) for x in draws]
    questions: list[Node] = []
    elements: list[Node] = []

    def answered(part: Node) -> Node | None:
        is_flag = isinstance(part, Name) and is_call(lines.get(part.id), "bernoulli", *CONDITIONS)
        is_condition = is_flag or part == condition or is_call(part, *CONDITIONS)
        can_be_asked = names(part) <= known and not calls(part, *RANDOM, *OVER_PARTICIPANTS)
        if is_condition and can_be_asked and values_read(part, columns) & columns:
            questions.append(part)
        elif _is_element(part) and names(part) <= known & measurable:
            elements.append(part)
        elif not is_call(part, *OVER_PARTICIPANTS):
            return None
        return Number(0)

    read = {x for line in (condition, *drawn) for x in values_read(rewrite(line, answered), columns)}
    read |= {x for x in columns if upstream(hidden, names(lines.get(x))).intersection(draws)}
    measures: list[Node] = [Name(x) for x in sorted(read & known & measurable)]
    measures += [x for x in dict.fromkeys(elements) if names(x) - read]
    return Reasons(list(dict.fromkeys(questions)), measures, name in read)


def blanked_before(name: str, missing: Mapping[str, Node], columns: Iterable[str]) -> list[str]:
    """Return those of the columns whose blank implies one in `name`, as in `y2: missing(y1) or left`."""
    causes = alternatives(missing[name])
    return [
        column
        for column in columns
        if Call("missing", (Name(column),)) in causes
        or (
            column in missing
            and alternatives(missing[column]) <= causes
            and not calls(missing[column], *RANDOM)
        )
    ]


def alternatives(condition: Node) -> set[Node]:
    """Return the conditions that `or` joins. `left != 0` counts as `left`."""
    if is_call(condition, "or"):
        return {x for part in condition.args for x in alternatives(part)}
    if is_call(condition, "!=") and condition.args[1] == Number(0):
        return alternatives(condition.args[0])
    return {condition}


def _is_element(node: Node) -> bool:
    """Whether an expression is one fixed element of a name, as `y[0]` is."""
    return is_call(node, "index") and isinstance(node.args[0], Name) and isinstance(node.args[1], Number)
