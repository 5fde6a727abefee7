"""When each of a participant's values becomes known, and the rewriting that keeps a look from reading it
sooner.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from .errors import Mistakes, mistake, suggest
from .language.distributions import RANDOM
from .language.evaluate import evaluate
from .language.expression import Call, Name, Node, Number, calls, is_call, joined, names, rewrite, text
from .language.functions import ACROSS_ELEMENTS, OVER_A_VECTOR, OVER_PARTICIPANTS
from .language.shapes import Scope, ValueShape
from .schema import Study, Timing

NOW = "time of the look"  # what a look sees holds its time under this name
_ONE_EACH = ValueShape(rows=True)


def pending_name(column: str) -> str:
    """Return the name of the 0/1 column that says where this one is pending."""
    return f"pending({column})"


@dataclass(frozen=True)
class Clock:
    """A study's `timing`, resolved for one scenario.

    `known_at_entry` holds the columns that are never pending, and `delays` those that are until entry plus
    the delay. `events` pairs each time since entry with its indicator. `computed` holds the lines that read
    any of these, in order. The `hidden` columns are the rest, which no analysis may read. `vectors` names
    all of the study's vectors, be they columns or not.
    """

    entry: str
    known_at_entry: frozenset[str]
    delays: dict[str, Node]
    events: dict[str, str]
    at_most: float | None
    computed: dict[str, Node] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    shapes: dict[str, ValueShape] = field(default_factory=dict)  # of each column that can be pending
    vectors: frozenset[str] = frozenset()

    @property
    def censored(self) -> set[str]:
        """The event times and their indicators, which a look sees censored and not blank."""
        return {*self.events, *self.events.values()}

    def scope(self, study: Scope) -> Scope:
        """Return a copy of the scope in which the columns that mark pending values have their names."""
        scope = study.copy()
        scope.names |= {pending_name(column): shape for column, shape in self.shapes.items()}
        return scope

    def pending_where(self, node: Node, censored_too: bool = True, as_written: bool = False) -> Node | None:
        """Return the condition under which an expression is pending, or None if it never is.

        It has the expression's own length where its elements come in at different times. Taken
        `as_written`, a pending value is `missing`, and `where`, `and` and `or` wait only for what they need.
        """
        if isinstance(node, Name):
            can_be = node.id in self.shapes and (censored_too or node.id not in self.censored)
            return Name(pending_name(node.id)) if can_be else None
        if not isinstance(node, Call) or node.function in (*OVER_PARTICIPANTS, "pending"):
            return None
        parts = [self.pending_where(child, censored_too, as_written) for child in node.children]
        if not any(parts) or (as_written and node.function == "missing"):
            return None
        if as_written and node.function in ("where", "and", "or"):
            return _pending_if_needed(node, parts)
        if node.function == "list":
            return Call("list", tuple(part or Number(0) for part in parts))
        if node.function == "index":
            vector, position = parts
            picked = Call("index", (vector, node.args[1])) if vector and self._is_vector(vector) else vector
            return either([picked, position])
        pending = either(parts)
        assert pending
        if node.function not in ACROSS_ELEMENTS or not self._is_vector(pending):
            return pending
        if node.function == "cumulative":  # an element waits for those up to its own
            return Call(">", (Call("cumulative", (pending,)), Number(0)))
        return Call("any", (pending,))

    def positions_in(self, column: str) -> list[Node]:
        """Return the indices that decide which elements a column waits for, such as `visit` in `y[visit]`."""
        pending = self.pending_where(self.computed[column]) if column in self.computed else None
        return [pick.args[1] for pick in calls(pending, "index")] if pending else []

    def written_out(self, node: Node) -> Node:
        """Return an expression with each `pending(...)` as its columns, and its summaries passing over
        pending values.

        A summary that itself says `pending` is left as it is written.
        """

        def change(part: Node) -> Node | None:
            if is_call(part, "pending"):
                if len(part.args) != 1 or part.keywords:
                    raise mistake(f"`{text(part)}` has the wrong number of arguments", "write pending(y)")
                pending = self.pending_where(part.args[0])
                if pending is None:
                    raise mistake(
                        f"`{text(part.args[0])}` is never pending", "give it a `delay` under `timing`"
                    )
                return pending
            if is_call(part, *OVER_PARTICIPANTS) and not calls(part, "pending"):
                pending = self.passed_over(part)
                if pending is not None:
                    among = Call("not", (pending,))
                    stated = part.keyword("among")
                    among = Call("and", (among, stated)) if stated else among
                    return replace(part, keywords=(*part.without("among").keywords, ("among", among)))
            return None

        return rewrite(node, change)

    def passed_over(self, call: Call) -> Node | None:
        """Return the condition for those whom a summary or a likelihood leaves out as pending."""
        return either(self.pending_where(child, censored_too=False) for child in call.children)

    def check_reads(self, nodes: Iterable[Node | None], own: Collection[str] = ()) -> None:
        """Refuse to read a hidden column. Names in `own` are the reader's, and not the study's."""
        for name in sorted(names(*nodes) & self.hidden - set(own)):
            raise mistake(
                f"`timing` does not say when `{name}` is known, so it could come from after a look",
                "if it is known at entry, add it to `at_entry`; if later, give it a `delay`, as in "
                f"`{name}: 4`; "
                "if it is a time that may be censored, read the observed time and list that under `events`; "
                "if it is computed from such a time, write that expression in its place",
            )

    def check_summaries(self, expression: Node) -> None:
        """Refuse an expression such as `sum(y)/count()`, whose summaries cover different people."""
        if calls(expression, "pending"):
            return
        outside = rewrite(expression, lambda part: Number(0) if is_call(part, "predictive") else None)
        covers = {self.passed_over(summary): summary for summary in calls(outside, *OVER_PARTICIPANTS)}
        if len(covers) > 1:
            first, second, *_ = map(text, covers.values())
            raise mistake(
                f"`{first}` and `{second}` cover different people while some values are pending",
                "say whom each is about, as in count(not pending(y))",
            )

    def _is_vector(self, node: Node) -> bool:
        """Whether a condition of being pending, or an index within one, has several elements."""
        if isinstance(node, Name):
            return any(node.id in (name, pending_name(name)) for name in self.vectors)
        if not isinstance(node, Call) or is_call(node, *OVER_A_VECTOR):
            return False
        if node.function == "index":
            return self._is_vector(node.args[1])
        return node.function == "list" or any(map(self._is_vector, node.args))


def either(conditions: Iterable[Node | None]) -> Node | None:
    """Return the condition that any of these holds, or None if there is none."""
    distinct = list(dict.fromkeys(condition for condition in conditions if condition is not None))
    return joined("or", distinct) if distinct else None


def _pending_if_needed(choice: Call, parts: list[Node | None]) -> Node | None:
    """Return where `where`, `and` or `or` has no answer yet, given where each of its arguments is pending."""
    if choice.function == "where":
        test, *branches = parts
        return either([test, Call("where", (choice.args[0], *(x or Number(0) for x in branches)))])
    is_open = [x if choice.function == "and" else Call("not", (x,)) for x in choice.args]
    unsettled = [either([pending, side]) for pending, side in zip(parts, is_open, strict=True)]
    return joined("and", [condition for condition in (either(parts), *unsettled) if condition])


def resolve_clock(study: Study, scope: Scope, mistakes: Mistakes, real: bool) -> Clock | None:
    """Check `timing`, and sort the columns by when they are known. There is no clock without an `entry`.

    A real file need not hold the columns that no analysis reads.
    """
    timing = study.timing
    if timing is None:
        return None
    if timing.entry is None:
        if timing.model_fields_set - {"delay"} or any(delay != Number(0) for delay in timing.delay.values()):
            hint = (
                "name the column of entry times, as in `entry: entry` after `entry: accrue(10)` in `generate`"
            )
            mistakes.add("`timing` has no `entry`", hint, "timing")
        return None
    before = len(mistakes)
    shapes = {name: shape for name, shape in scope.names.items() if shape.rows}
    if real:
        shapes = dict.fromkeys([*study.lines, timing.entry], _ONE_EACH) | shapes
    _check_columns(timing, shapes, mistakes)
    at_most = None
    with mistakes.at("timing", "at_most"):
        at_most = None if timing.at_most is None else _longest_follow_up(timing, timing.at_most, scope)
    if len(mistakes) > before:
        return None

    timed = {*timing.delay, *timing.events, *timing.events.values()}
    vectors = frozenset(name for name, shape in scope.names.items() if shape.size)
    clock = Clock(
        timing.entry, frozenset(), dict(timing.delay), dict(timing.events), at_most, vectors=vectors
    )
    clock.shapes.update({name: shapes[name] for name in shapes if name in timed})
    known = {"row", timing.entry, *timing.at_entry}
    for name, line in study.lines.items():
        read = names(line) & shapes.keys()
        if name in timed | known:
            continue
        if _is_allocation(line, study.state):
            known.add(name)
        elif not calls(line, *RANDOM, *OVER_PARTICIPANTS) and read <= known | clock.shapes.keys():
            if read <= known:
                known.add(name)
            elif read.isdisjoint(clock.censored) or not _can_look_early(study):
                clock.computed[name] = line
                clock.shapes[name] = shapes[name]
    clock = replace(
        clock, known_at_entry=frozenset(known), hidden=frozenset(shapes.keys() - known - clock.shapes.keys())
    )
    for name in clock.computed:
        for part in sorted(names(*clock.positions_in(name)) & study.state.keys()):
            hint = f"give `{part}` a column, as in `own_{part}: {part}`, so that those enrolled keep theirs"
            cause = f"`{part}` decides what this column waits for, and a look can change it"
            mistakes.add(cause, hint, "generate", name)
    for name, delay in timing.delay.items():
        with mistakes.at("timing", "delay", name):
            _check_delay(name, delay, clock, replace(scope, names=scope.names | shapes))
    return clock


def _can_look_early(study: Study) -> bool:
    """Whether an analysis can be made while someone is at risk.

    A column computed from an event time would then be known only for those whose event came soon, so it is
    hidden.
    """
    return any(study.looks_of(spec) or study.end_of(spec) for spec in study.analyses.values())


def _is_allocation(line: Node, state: Collection[str]) -> bool:
    """Whether a line assigns a treatment: by `allocate`, or by a draw that reads only the state."""
    draws = calls(line, *RANDOM)
    if is_call(line, "allocate"):
        return True
    return bool(draws) and bool(names(line)) and names(line) <= set(state)


def _check_columns(timing: Timing, shapes: dict[str, ValueShape], mistakes: Mistakes) -> None:
    """Check that `timing` names data columns, each of them once."""
    listed = {
        "entry": [timing.entry or ""],
        "at_entry": [name for name in timing.at_entry if name != timing.entry],
        "delay": list(timing.delay),
        "events": [*timing.events, *timing.events.values()],
    }
    seen: dict[str, str] = {}
    for key, columns in listed.items():
        for name in columns:
            if name not in shapes:
                mistakes.add(f"`{name}` is not a data column", suggest(name, shapes), "timing", key)
            elif name in seen:
                mistakes.add(f"`{name}` is already under `{seen[name]}`", "list it once", "timing", key)
            elif shapes[name].size and key in ("entry", "events"):
                mistakes.add(f"`{name}` is a vector", "give each participant one value", "timing", key)
            seen[name] = key


def _longest_follow_up(timing: Timing, at_most: Node, scope: Scope) -> float:
    if not timing.events:
        raise mistake("`at_most` limits the follow-up of event times, and there are none", "add `events:`")
    scope.single(at_most, "`at_most`")
    if not scope.is_constant(at_most) or not evaluate(at_most, scope.constants).item() > 0:
        raise mistake("`at_most` must be a fixed time above 0", "use numbers and scenario values")
    return float(evaluate(at_most, scope.constants, clean=True).item())


def _check_delay(column: str, delay: Node, clock: Clock, scope: Scope) -> None:
    size = scope.axes(delay).size
    if size not in (None, clock.shapes[column].size):
        raise mistake(
            f"the delay has {size} elements, and `{column}` does not", "give one delay, or one for each"
        )
    for name in sorted(names(delay) - clock.known_at_entry):
        if scope.names[name].rows:
            hint = "a time that depends on the outcome is an event: list it under `events`"
            raise mistake(f"the delay reads `{name}`, which is not known at entry", hint)
    if scope.is_constant(delay) and not (evaluate(delay, scope.constants) >= 0).all():
        raise mistake("the delay is negative", "a value cannot be known before its participant enters")
