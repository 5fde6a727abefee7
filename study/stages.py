"""The stages of a trial, which are its looks and then its end, with the rules that apply at each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from .language.expression import names
from .rules import Rule, Term, terms_in

type StageKey = tuple[int, bool]


@dataclass(frozen=True)
class Stage:
    """An analysis of the first `at` participants.

    `stops` are judged in order, and are numbered through all the looks from `first_stop`. `decisions` are
    those that may be taken on this stage's fit: all of them at the end, and at a look those that a stop there
    brings forward. The `subsets` are judged wherever a trial ends.
    """

    at: int
    stops: tuple[Rule, ...] = ()
    decisions: tuple[Rule, ...] = ()
    subsets: tuple[Rule, ...] = ()
    first_stop: int = 0
    is_final: bool = True

    @property
    def key(self) -> StageKey:
        """What tells it from the trial's other stages. A look may fall at the final size."""
        return self.at, self.is_final

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.stops, *self.decisions, *self.subsets)

    @property
    def terms(self) -> list[Term]:
        """All that a fit at this stage must supply."""
        return terms_in(self.rules)

    def with_rules(self, change: Callable[[Rule], Rule]) -> "Stage":
        """The stage with each of its rules replaced by what `change` makes of it."""
        stops, decisions, subsets = (
            tuple(map(change, x)) for x in (self.stops, self.decisions, self.subsets)
        )
        return replace(self, stops=stops, decisions=decisions, subsets=subsets)

    def taking_only(self, decisions: Collection[Rule]) -> "Stage":
        """The stage with no decisions but these, and no subsets."""
        return replace(
            self, decisions=tuple(rule for rule in self.decisions if rule in decisions), subsets=()
        )


def build_stages(
    looks: Sequence[tuple[int, tuple[Rule, ...]]],
    n: int,
    decisions: Mapping[str, Rule],
    subsets: Mapping[str, Rule],
) -> tuple[Stage, ...]:
    """The stages of a trial of `n`, from the size and the stopping rules of each look."""
    stages, stops_before = [], 0
    for at, stops in looks:
        forward = _brought_forward(stops, decisions)
        stages.append(Stage(at, stops, forward, tuple(subsets.values()), stops_before, is_final=False))
        stops_before += len(stops)
    return (*stages, Stage(n, (), tuple(decisions.values()), tuple(subsets.values()), stops_before))


def leading_to(decision: Rule, decisions: Mapping[str, Rule]) -> tuple[Rule, ...]:
    """A decision, after the earlier ones that it reads, directly or not."""
    needed, chain = {decision.name}, []
    in_order = list(decisions.values())
    for rule in reversed(in_order[: in_order.index(decision) + 1]):
        if rule.name in needed:
            needed |= names(rule.logic)
            chain.append(rule)
    return tuple(reversed(chain))


def _brought_forward(stops: Sequence[Rule], decisions: Mapping[str, Rule]) -> tuple[Rule, ...]:
    """The decisions that need a look's fit or data if one of its stops concludes, and those that they read.

    A decision needs nothing where only the stop of its own name can conclude, since it then simply holds.
    """
    concluding = {stop.name for stop in stops if stop.concludes}
    others = [rule for rule in decisions.values() if concluding - {rule.name}]
    reading = [rule for rule in others if not all(term.is_parameter for term in rule.terms.values())]
    needed = {earlier.name for rule in reading for earlier in leading_to(rule, decisions)}
    return tuple(rule for rule in others if rule.name in needed)
