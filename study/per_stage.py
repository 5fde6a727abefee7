"""The values in a rule that depend on its stage, written out as numbers before it is checked.

They are `look`, and the bounds `obrien_fleming(alpha)` and `pocock(alpha)`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from .counting import Counted, Counting, Target, count_of
from .errors import InputError, mistake
from .language.evaluate import evaluate
from .language.expression import Call, Node, Number, calls, is_call, names, rewrite, substitute, text
from .language.shapes import Scope, only_keywords
from .schema import Analysis, Look, Study
from .spending import LOG_SPENT, lan_demets_bounds

BOUNDS = tuple(LOG_SPENT)
# The recursion needs more points as two looks come closer. At this difference in their fractions it has
# 13,000.
CLOSEST_FRACTIONS = 1e-5


class _Spending(NamedTuple):
    """What a call of a bound states. Calls that state the same share one error rate."""

    function: str
    alpha: float
    information: tuple[float, ...] | None


@dataclass(frozen=True)
class Boundary:
    """A bound's values: at the looks whose rules use it, by their `positions` from 0, and then at the end.

    `values` thus has one entry more than `positions`.
    """

    positions: tuple[int, ...]
    values: tuple[float, ...]

    def at(self, position: int) -> float:
        """Return the bound at a look that uses it. Any other position stands for the end."""
        return self.values[self.positions.index(position) if position in self.positions else -1]


@dataclass(frozen=True)
class StageValues:
    """`counts` holds the counts of each entry of the analysis's `looks`, and `ends` its ways to end."""

    study: Study
    analysis: Analysis
    scope: Scope
    counting: Counting
    counts: list[list[float]]
    ends: tuple[Target, ...]
    n: int
    _boundaries: dict[Call, Boundary] = field(default_factory=dict)

    def varies(self, *nodes: Node) -> bool:
        """Whether any of these expressions differs from one look to the next."""
        return (self._has_look and "look" in names(*nodes)) or any(calls(node, *BOUNDS) for node in nodes)

    def at_look(self, node: Node, position: int) -> Node:
        """Return the expression at the look with this position, counted from 0."""

        def bound(part: Node) -> Node | None:
            return Number(self._boundary(part).at(position)) if is_call(part, *BOUNDS) else None

        if calls(node, *BOUNDS):
            node = rewrite(node, bound)
        return substitute(node, {"look": Number(position)}) if self._has_look else node

    def at_the_end(self, node: Node) -> Node:
        """Return a decision, a subset or an output, which reads `look` as the number of looks planned.

        It reads the end's bound too, even where a stop brings it forward.
        """
        return self.at_look(node, sum(map(len, self.counts)))

    @property
    def _has_look(self) -> bool:
        """Whether the study leaves the name `look` free."""
        return "look" not in self.scope.names and "look" not in (self.analysis.model or ())

    @cached_property
    def _looks(self) -> list[Look]:
        """The looks as they are written. To ignore a non-binding rule changes no bound."""
        analysis = self.analysis
        return self.study.looks_of(
            self.study.analyses[analysis.variant_of] if analysis.variant_of else analysis
        )

    @cached_property
    def _calls_by_look(self) -> list[list[Call]]:
        """The bounds that each look's rules and updates call."""
        by_look = []
        for look, counts in zip(self._looks, self.counts, strict=True):
            lines = (*look.update.values(), *look.rules.values())
            by_look += [[call for line in lines for call in calls(line, *BOUNDS)]] * len(counts)
        return by_look

    def _boundary(self, call: Call) -> Boundary:
        """Return a bound's values. A look at the end's fraction of 1 shares the end's bound."""
        if call not in self._boundaries:
            spending = self._spending(call)
            if not all(self.counts) or len(self.ends) < len(self.study.end_of(self.analysis)):
                raise InputError  # the looks or the end have a mistake, which is reported there
            positions = self._positions(spending)
            fractions = (*self._fractions(call, spending, positions), 1.0)
            distinct = tuple(dict.fromkeys(fractions))
            if any(later - earlier < CLOSEST_FRACTIONS for earlier, later in pairwise(distinct)):
                raise mistake(f"two looks are too close for `{text(call)}`", "leave one of them out")
            bounds = lan_demets_bounds(spending.function, spending.alpha, distinct)
            values = tuple(bounds[distinct.index(fraction)] for fraction in fractions)
            self._boundaries[call] = Boundary(positions, values)
        return self._boundaries[call]

    def _spending(self, call: Call) -> _Spending:
        """Check a call of a bound, and return the values of its arguments."""
        only_keywords(call, ["information"])
        if len(call.args) != 1:
            hint = f"give the one-sided error rate, as in {call.function}(0.025)"
            raise mistake(f"`{text(call)}` has the wrong number of arguments", hint)
        alpha, *others = self._fixed(call.args[0], call)
        if others or not 0 < alpha < 0.5:
            hint = "it is one-sided: write 0.025 for a two-sided test at 5%"
            raise mistake(f"the error rate of `{text(call)}` is not a number between 0 and 0.5", hint)
        information = call.keyword("information")
        return _Spending(call.function, alpha, self._fixed(information, call) if information else None)

    def _fixed(self, argument: Node, call: Call) -> tuple[float, ...]:
        """Return the elements of a bound's argument, which must be the same at every stage of every trial."""
        if "look" not in names(argument) or not self._has_look:
            self.scope.axes(argument)
        if not self.scope.is_constant(argument):
            cause = f"`{text(argument)}` in `{call.function}` is not fixed before the trial"
            raise mistake(cause, "use numbers and scenario values")
        values = evaluate(argument, self.scope.constants)
        return tuple(float(f"{value:.12g}") for value in values.flat)

    def _positions(self, spending: _Spending) -> tuple[int, ...]:
        """Return the looks at which a bound spends: those whose rules use it.

        A call whose `information=` was forgotten or mistyped would be a bound of its own, and would spend the
        same error again. So calls that differ only in that must each state it, and each be used at a look.
        """
        at_looks = [set(map(self._spending, at_a_look)) for at_a_look in self._calls_by_look]
        positions = tuple(position for position, used in enumerate(at_looks) if spending in used)
        for other in set().union(*at_looks) - {spending}:
            is_alike = (other.function, other.alpha) == (spending.function, spending.alpha)
            if is_alike and not (positions and spending.information and other.information):
                raise mistake(
                    f"the calls of `{spending.function}({spending.alpha:g})` differ in their `information=`",
                    "write the same one at each look and in the decision",
                )
        return positions

    def _fractions(self, call: Call, spending: _Spending, positions: tuple[int, ...]) -> list[float]:
        """Return the information fraction of each look that spends. A look past the end never takes place."""
        if not positions:
            return []
        counts = [count for entry in self.counts for count in entry]
        if spending.information is not None:
            return _stated_fractions(spending.information, positions, len(counts))
        final_count = self._final_count(call)
        return [min(counts[position] / final_count, 1.0) for position in positions]

    def _final_count(self, call: Call) -> float:
        """Return the count that the end has of what the looks count, and refuse a design that has none."""

        def refusal(reason: str) -> InputError:
            example = f"{call.function}({text(call.args[0])}, information=[0.3, 0.6, 1])"
            hint = f"give each look's fraction and then the end's, as in {example}"
            return mistake(f"`{text(call)}` has no information fractions, since {reason}", hint)

        kind, ends = self.counting.kind, self.ends
        if kind is Counted.CLOCK:
            raise refusal("the looks count the clock")
        if kind is Counted.EVENTS:  # to close enrolment only delays an end by events
            ends = tuple(end for end in ends if not end.counting.is_of_entries)
        elif any(stop.then == "follow_up" for look in self._looks for stop in look.stops.values()):
            raise refusal("a stop for follow-up can move the end")

        # Everyone's outcome comes due in the end, so a number of participants is a number of outcomes too.
        counts_everyone = kind in (Counted.PARTICIPANTS, Counted.OUTCOMES)
        counts: list[float] = [self.n] if counts_everyone else []
        for end in ends:
            if end.counting != self.counting and not (
                counts_everyone and end.counting.kind is Counted.PARTICIPANTS
            ):
                raise refusal(f"the looks count {kind.value}, and an `end` counts something else")
            if not self.scope.is_constant(end.at):
                raise refusal("the state can move the end")
            counts.append(count_of(end.at, end.counting, self.scope, "the end"))
        if not counts:
            raise refusal(f"the looks count {kind.value}, and no `end` does")
        return min(counts)


def _stated_fractions(information: tuple[float, ...], positions: tuple[int, ...], looks: int) -> list[float]:
    """Return the fractions of the looks that spend, from a list for those or for all. The end's 1 is
    optional.
    """
    if information[-1] == 1 and len(information) - 1 in (looks, len(positions)):
        information = information[:-1]
    is_ascending = all(earlier < later for earlier, later in pairwise((0.0, *information)))
    if not is_ascending or information[-1] > 1:
        hint = "give each look's share of the final information, as in [0.3, 0.6, 1]"
        raise mistake("`information=` is not ascending fractions above 0 and up to 1", hint)
    if len(information) == looks:
        return [information[position] for position in positions]
    if len(information) == len(positions):
        return list(information)
    raise mistake(
        f"`information=` does not have a fraction for each of the {len(positions)} looks that use the bound",
        "list those fractions, and then 1 for the end",
    )
