"""The stages of a trial, which are its looks and then its end, with the rules that apply at each."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from .counting import PARTICIPANTS, Counted, Counting, Target
from .language.expression import names
from .rules import Rule, Term, terms_in

type StageKey = tuple[float, bool]


@dataclass(frozen=True)
class Stage:
    """An analysis of a trial when what it is `counting` reaches `at`, or when the clock reaches `time`.

    The final stage has its `ends` instead, and `at` only labels it. After the fit the `updates` run, and then
    the `stops` are judged in order; they are numbered through all the looks from `first_stop`. `decisions`
    are those that may be taken on this stage's fit: all of them at the end, and at a look those that a stop
    there brings forward. The `subsets`, and the `outputs` that read the fit, are judged wherever a trial
    ends.
    """

    at: int
    stops: tuple[Rule, ...] = ()
    decisions: tuple[Rule, ...] = ()
    subsets: tuple[Rule, ...] = ()
    first_stop: int = 0
    is_final: bool = True
    updates: tuple[Rule, ...] = ()
    outputs: tuple[Rule, ...] = ()
    counting: Counting = PARTICIPANTS
    time: float | None = None
    ends: tuple[Target, ...] = ()

    def falling_at(self, count: float) -> "Stage":
        """The stage at this count or, if it counts the clock, at this time."""
        return replace(self, at=math.ceil(count), time=count if self.counting.kind is Counted.CLOCK else None)

    @property
    def label(self) -> float:
        """The number that names the stage in the results."""
        return self.at if self.time is None else self.time

    @property
    def unit(self) -> str:
        """What the label counts, in one word."""
        return {Counted.EVENTS: "events", Counted.OUTCOMES: "outcomes", Counted.CLOCK: "time"}.get(
            self.counting.kind, "participants"
        )

    @property
    def can_end(self) -> bool:
        """Whether this stage's fit can be a trial's last."""
        return self.is_final or any(stop.then != "follow_up" for stop in self.stops)

    @property
    def key(self) -> StageKey:
        """What tells it from the trial's other stages. A look may fall at the final size."""
        return self.label, self.is_final

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.updates, *self.stops, *self.decisions, *self.subsets, *self.outputs)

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
            self,
            decisions=tuple(rule for rule in self.decisions if rule in decisions),
            subsets=(),
            outputs=(),
        )


def build_stages(
    looks: Sequence[Stage],
    final: Stage,
    decisions: Mapping[str, Rule],
    subsets: Mapping[str, Rule],
    outputs: Mapping[str, Rule],
) -> tuple[Stage, ...]:
    """Number the looks' stopping rules, and give each stage what is judged in a trial that ends there."""
    stages, stops_before = [], 0
    for stage in (*looks, final):
        stage = replace(stage, first_stop=stops_before)
        if stage.can_end:
            taken = tuple(decisions.values()) if stage.is_final else _brought_forward(stage.stops, decisions)
            of_the_fit = tuple(output for output in outputs.values() if output.needs_fit)
            stage = replace(stage, decisions=taken, subsets=tuple(subsets.values()), outputs=of_the_fit)
        stages.append(stage)
        stops_before += len(stage.stops)
    return tuple(stages)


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
