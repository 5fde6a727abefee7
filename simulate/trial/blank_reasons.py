"""What decides whether a value is blank, as far as the futures of a prediction can tell.

This reads which columns a blank depends on, and never how strongly: that comes from the participants so far.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

from ...study.forecaster import values_read
from ...study.language.distributions import RANDOM
from ...study.language.expression import (
    Name,
    Node,
    Number,
    calls,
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

    `dead` is a question for a score, and `y1` is one of the `measures` for `bernoulli(expit(y1))`.
    """

    questions: list[Node]
    measures: list[str]


def reasons_behind(
    condition: Node, lines: Mapping[str, Node], columns: Set[str], known: Set[str], unmatched: Set[str]
) -> Reasons:
    """Return the reasons on which a condition turns, itself or through lines that are not among `columns`.

    They read only what is `known`. No measure is one of the `unmatched`, or is read by questions alone.
    """
    hidden = {name: line for name, line in lines.items() if name not in columns}
    written_out = dict[str, Node]()
    for name, line in hidden.items():
        if not calls(line, *RANDOM):
            written_out[name] = substitute(line, written_out)
    condition = substitute(condition, written_out)
    sources = upstream(hidden, names(condition))
    drawn = [substitute(hidden[x], written_out) for x in hidden if x in sources - written_out.keys()]
    stated = [condition, *(part for line in (condition, *drawn) for part in calls(line, *CONDITIONS))]
    flags = [Name(x) for x in sorted(sources) if is_call(lines.get(x), "bernoulli", *CONDITIONS)]
    questions = [
        part
        for part in dict.fromkeys([*(x for part in stated for x in _simple_conditions(part)), *flags])
        if names(part) <= known
        and values_read(part, columns) & columns
        and not calls(part, *RANDOM, *OVER_PARTICIPANTS)
    ]

    def answered(part: Node) -> Node | None:
        return Number(0) if part in questions or is_call(part, *OVER_PARTICIPANTS) else None

    read = {x for line in (condition, *drawn) for x in values_read(rewrite(line, answered), columns)}
    return Reasons(questions, sorted(read & columns & known - unmatched))


def _simple_conditions(condition: Node) -> list[Node]:
    """Return the conditions from which `and`, `or` and `not` build this one."""
    if is_call(condition, "and", "or", "not"):
        return [simple for part in condition.args for simple in _simple_conditions(part)]
    return [condition]
