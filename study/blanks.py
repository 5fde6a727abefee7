"""Where each column is blank to analyses, as a condition on the complete data.

Participants are generated complete, and `missing:` then blanks some of their values. Three things follow:

- a column that is computed from a blank value is blank, unless its line settles the answer without it;
- a column that is drawn is a new measurement, which reads the complete values and has only its own blanks;
- in `generate`, `missing:` and the estimands, `missing(y)` says whether analyses will see a blank in `y`.
"""

from collections.abc import Collection, Iterable, Mapping

from .errors import mistake, placed
from .language.distributions import without_draws
from .language.expression import (
    Call,
    Name,
    Node,
    Number,
    calls,
    downstream,
    is_call,
    joined,
    names,
    rewrite,
    substitute,
    text,
    upstream,
)
from .language.functions import FUNCTIONS, OVER_PARTICIPANTS
from .language.shapes import Scope, ValueShape
from .rules import CONDITIONS
from .schema import Study

NEVER = Number(0)  # `false` under `missing:` keeps a column complete, whatever it is computed from
_BLANK = Call("/", (Number(0), Number(0)))
_FROM_FILE = "from the file: "
# An element of these functions' results can be known when that of an argument is blank, or the reverse.
_SELECTIVE = ("missing", "where", "and", "or", "list", "index", "cumulative")


def blanked_columns(study: Study) -> frozenset[str]:
    """Return the columns that `missing:` blanks, and those that are computed from them."""
    complete = {name for name, condition in study.missing.items() if condition == NEVER}
    computed = {name: line for name, line in without_draws(study.lines).items() if name not in complete}
    return frozenset(downstream(computed, study.missing.keys() - complete))


def kept_complete(study: Study) -> frozenset[str]:
    """Return the computed columns that do not take on the blanks of what they read."""
    computed = without_draws(study.lines)
    return frozenset(x for x in computed if study.missing.get(x) == NEVER or _is_reason(x, computed, study))


class Blanks:
    """The blanks of one scenario.

    `supplied` names the columns from a file or from Python, which may come with blanks of their own.
    """

    def __init__(self, study: Study, scope: Scope, supplied: Collection[str]) -> None:
        self._study, self._scope, self._supplied = study, scope, set(supplied)
        self._conditions: dict[str, Node | None] = {}
        self._in_progress: list[str] = []
        # A line may read a file's column that it or a later line replaces. That is not the column blanked.
        self._lines: dict[str, Node] = {}
        for name, line in study.lines.items():
            replaced = (self._supplied & study.lines.keys()) - self._lines.keys()
            self._lines[name] = substitute(line, {column: Name(_FROM_FILE + column) for column in replaced})
        self._computed = without_draws(self._lines)

    def conditions(self) -> dict[str, Node]:
        """Return the study's `missing:`, with an entry for every column that can be blank."""
        conditions = {}
        for name in dict.fromkeys([*self._study.missing, *self._computed]):
            with placed("missing" if name in self._study.missing else "generate", name):
                condition = self._condition(name)
            if condition is not None:
                conditions[name] = self._with_plain_names(condition)
        return conditions

    def lines(self) -> dict[str, Node]:
        """Return the lines of `generate`, with each `missing(...)` written out."""
        lines: dict[str, Node] = {}
        for name, line in self._lines.items():
            with placed("generate", name):
                written = self.written_out(line)
                too_late = [x for x in self._lines if x in names(written) and x not in lines]
                if too_late:
                    cause = (
                        f"`missing(...)` on this line depends on `{too_late[-1]}`, which is not generated yet"
                    )
                    raise mistake(
                        cause, f"put the line `{too_late[-1]}`, and all that it reads, above `{name}`"
                    )
            lines[name] = self._with_plain_names(written)
        return lines

    def written_out(self, node: Node) -> Node:
        """Replace each `missing(...)` in a tree by its condition on the complete data."""

        def replacement(part: Node) -> Node | None:
            if not is_call(part, "missing"):
                return None
            (argument,) = part.args
            condition = self._blank_where(argument)
            if condition is None:
                return None
            if isinstance(argument, Name) and argument.id in self._lines and self._is_single(argument.id):
                return condition
            # The value may also be blank of itself, and the answer must have its length.
            return Call("or", (condition, Call("missing", (self.written_out(argument),))))

        return rewrite(node, replacement) if calls(node, "missing") else node

    def check_summaries(self, read: Collection[str]) -> None:
        """Refuse `y - mean(y)` behind a column that analyses `read`, since one blank would blank it all."""
        analysed = upstream(self._computed, read)
        for name, line in self._computed.items():
            if name not in analysed or self._study.missing.get(name) == NEVER:
                continue
            for summary in calls(line, *OVER_PARTICIPANTS):
                if any(map(self._keeps_blanks, summary.args)):
                    cause = f"`{text(summary)}` runs over blanks, so it is unknown to analyses"
                    hint = (
                        "summarise the values that are seen, as in sum(where(missing(y), 0, y)) / count(not "
                        f"missing(y)); or, to use the complete data, add `{name}: false` under `missing`"
                    )
                    raise mistake(cause, hint, ("generate", name))

    def _condition(self, name: str) -> Node | None:
        """Return where a column is blank, by its own entry or by what it reads, or None if nowhere."""
        if name in self._conditions:
            return self._conditions[name]
        if self._in_progress[-1:] == [name]:  # in its own entry, `missing(y)` is the blanks that it came with
            return None
        if name in self._in_progress:
            cause = f"the blanks of `{name}` and `{self._in_progress[-1]}` each depend on the other's"
            raise mistake(cause, "state one of the conditions without missing(...)")
        stated = self._study.missing.get(name)
        if stated == NEVER:
            return None
        self._in_progress.append(name)
        try:
            by_entry = None if stated is None else self.written_out(stated)
            inherits = name in self._computed and not _is_reason(name, self._computed, self._study)
            inherited = self._blank_where(self._computed[name]) if inherits else None
        finally:
            self._in_progress.pop()
        if by_entry is not None and inherited is not None:
            self._conditions[name] = _either([self._as_flag(by_entry), inherited])
        else:
            self._conditions[name] = inherited if by_entry is None else by_entry
        return self._conditions[name]

    def _blank_where(self, node: Node) -> Node | None:
        """Return the 0/1 condition under which blanked columns leave an expression unknown."""
        if isinstance(node, Name):
            condition = self._condition(node.id)
            return None if condition is None else self._as_flag(condition)
        if not isinstance(node, Call) or node.function == "missing":
            return None
        of_arguments = _either(map(self._blank_where, node.args))
        if of_arguments is None or _passes_blanks_on(node):
            return of_arguments
        return Call("missing", (self._as_observed(node),))

    def _as_observed(self, node: Node) -> Node:
        """Rewrite an expression as an analysis would compute it, blanks included."""
        if isinstance(node, Call) and node.function != "missing" and not _passes_blanks_on(node):
            return Call(node.function, tuple(map(self._as_observed, node.args)), node.keywords)
        condition, complete = self._blank_where(node), self.written_out(node)
        return complete if condition is None else Call("where", (condition, _BLANK, complete))

    def _as_flag(self, condition: Node) -> Node:
        """Rewrite a condition as 0 or 1. One that is unknown, through a blank in a file, becomes 1."""
        if names(condition) & self._supplied and not _is_known(condition):
            return Call("or", (Call("missing", (condition,)), condition))
        return condition if is_call(condition, *CONDITIONS) else Call("!=", (condition, Number(0)))

    def _keeps_blanks(self, node: Node) -> bool:
        """Whether an expression reads a blanked column and does nothing about its blanks."""
        if isinstance(node, Name) and node.id in self._study.missing:
            return self._study.missing[node.id] != NEVER
        if isinstance(node, Name) and node.id in self._computed:
            is_reason = _is_reason(node.id, self._computed, self._study)
            return not is_reason and self._keeps_blanks(self._computed[node.id])
        return isinstance(node, Call) and _passes_blanks_on(node) and any(map(self._keeps_blanks, node.args))

    def _is_single(self, column: str) -> bool:
        """Whether a column is no vector. One that a real file lacks is taken to be none."""
        return self._scope.names.get(column, ValueShape()).size is None

    def _with_plain_names(self, node: Node) -> Node:
        return substitute(node, {_FROM_FILE + column: Name(column) for column in self._supplied})


def _is_reason(name: str, computed: Mapping[str, Node], study: Study) -> bool:
    """Whether one of the computed columns records the reason for the blanks that it reads.

    `low: y < 1` does so where `missing` has the entry `y: low`.
    """
    line = computed[name]
    entries = [study.missing[source] for source in upstream(computed, names(line)) & study.missing.keys()]
    is_named = all(name in names(entry) or entry == line for entry in entries)
    return is_call(line, *CONDITIONS) and bool(entries) and is_named


def _passes_blanks_on(call: Call) -> bool:
    """Whether the result is blank exactly where an argument is, as in arithmetic and comparisons."""
    return FUNCTIONS[call.function].over == "elements" and call.function not in _SELECTIVE


def _is_known(condition: Node) -> bool:
    """Whether a condition has a form that is never unknown: `missing(x)`, or `missing(x) or x`."""
    if is_call(condition, "or"):
        left, right = condition.args
        return left == Call("missing", (right,)) or (_is_known(left) and _is_known(right))
    return is_call(condition, "missing")


def _either(conditions: Iterable[Node | None]) -> Node | None:
    distinct = list(dict.fromkeys(condition for condition in conditions if condition is not None))
    return joined("or", distinct) if distinct else None
