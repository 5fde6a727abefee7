"""An analysis's looks, updates, decisions, subsets and outputs, checked and arranged as the stages of its
trial.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from . import limits
from .applicability import RuleApplicability
from .counting import (
    PARTICIPANTS,
    Counted,
    Counting,
    Target,
    count_of,
    look_counts,
    resolve_counting,
    resolve_end,
)
from .errors import Mistakes, Where, mistake, suggest
from .language.expression import COMPARISONS, Node, calls, names, text
from .language.shapes import Scope, ValueShape
from .looks import effect_of_stop
from .per_stage import StageValues
from .rules import Rule, make_rule, rule_scope, with_predictive
from .schema import Analysis, Look, Study
from .stages import Stage, build_stages
from .timing import Clock

# A stored row has a column for each rule, beside these.
TAKEN = ("scenario", "analysis", "replicate", "status", "reason", "converged", "failed", "separated",
         "sample_size", "stopped")  # fmt: skip
TAKEN_BY_THE_CLOCK = ("duration", "end_not_reached")
TAKEN_SUBSETS = ("all", "converged", "common", "completed")


@dataclass(frozen=True)
class Design:
    """The stages of one analysis's trial, and the rules that are judged where it ends."""

    stages: tuple[Stage, ...]
    decisions: dict[str, Rule]
    subsets: dict[str, Rule]
    outputs: dict[str, Rule]
    skipped: dict[str, str]  # why each of the study's other rules does not apply


@dataclass
class DesignBuilder:
    """Checks one analysis's rules. `model` is the scope of its model, and None if it has none."""

    study: Study
    name: str
    spec: Analysis
    scope: Scope
    model: Scope | None
    estimands: Mapping[str, ValueShape]
    n: int
    mistakes: Mistakes
    clock: Clock | None = None
    rules: Scope = field(init=False)
    applicability: RuleApplicability = field(init=False)

    def __post_init__(self) -> None:
        definitions = {name: x.definition for name, x in self.study.estimands.items() if x.definition}
        self.rules = rule_scope(self.scope, self.model, self.estimands, self.spec.model, definitions)
        self.applicability = RuleApplicability(
            self.study, self.scope, self.spec, self.spec.has_posterior, self.estimands.keys()
        )

    @property
    def looks(self) -> list[Look]:
        return self.study.looks_of(self.spec)

    def build(self) -> Design:
        """Check the counts first, since a rule may read its look's position or a bound that depends on them
        all.
        """
        counting, counts = self._counts()
        ends = self._ends()
        values = StageValues(self.study, self.spec, self.scope, counting, counts, ends, self.n)
        earlier = {name: ValueShape() for look in self.looks for name in look.rules}
        stated = self.study.decisions | self.spec.decisions
        decisions = self._section("decisions", stated, earlier, values)
        subsets = self._section("subsets", self.study.subsets, earlier, values)
        outputs = self._section("outputs", self.study.outputs, earlier, values)
        at_looks = with_predictive(self.rules, decisions, stated)
        looks = [] if self.spec.follows else self._looks(counting, counts, at_looks, values)
        final = Stage(0, counting=counting, ends=ends).falling_at(self._final_label(counting, counts, ends))
        stages = build_stages(looks, final, decisions, subsets, outputs)
        return Design(stages, decisions, subsets, outputs, self.applicability.skipped)

    def _place(self, key: str) -> Where:
        """Where the study states this analysis's `looks` or `end`."""
        leader = self.study.leader_of(self.name)
        is_own = leader in self.study.analyses and getattr(self.study.analyses[leader], key) is not None
        variant_of = self.study.analyses[leader].variant_of if is_own else None
        if variant_of:
            leader, is_own = variant_of, getattr(self.study.analyses[variant_of], key) is not None
        return ("analyses", leader, key) if is_own else (key,)

    def _counts(self) -> tuple[Counting, list[list[float]]]:
        """What the looks count, and the counts of each entry of `looks`, in order."""
        countings, counts, previous = [], [], 0.0
        for position, look in enumerate(self.looks):
            counts.append(list[float]())
            with self.mistakes.at(*self._place("looks"), position, "counting"):
                countings.append(resolve_counting(look.counting, self.scope, self.clock))
                if countings[-1] != countings[0]:
                    raise mistake("the looks count different things", "give them all the same `counting:`")
            with self.mistakes.at(*self._place("looks"), position, "at"):
                if not look.rules and not look.update:
                    raise mistake("the look has no rule", "add one, as in `success: P(effect > 0) > 0.99`")
                for at in look_counts(look, countings[0], self.scope) if countings else ():
                    if at > self.n and countings[0].kind is not Counted.CLOCK:
                        raise mistake(
                            f"the look at {at} is past n = {self.n}", "write it in terms of n, as in n/2"
                        )
                    if at <= previous:
                        raise mistake(
                            f"the look at {at} follows the one at {previous}", "list looks in order"
                        )
                    if sum(map(len, counts)) == limits.LOOKS:
                        raise mistake("there are too many looks", f"the limit is {limits.LOOKS:,}")
                    counts[-1].append(previous := at)
        return countings[0] if countings else PARTICIPANTS, counts

    def _ends(self) -> tuple[Target, ...]:
        targets = []
        for position, end in enumerate(self.study.end_of(self.spec)):
            with self.mistakes.at(*self._place("end"), position):
                targets.append(resolve_end(end, self.scope, self.clock, self.n, set(self.study.state)))
        return tuple(targets)

    def _final_label(self, counting: Counting, counts: list[list[float]], ends: tuple[Target, ...]) -> float:
        """The number that labels the end: its least fixed count of what the looks count, or else `n`."""
        fixed = [end.at for end in ends if end.counting == counting and self.scope.is_constant(end.at)]
        if fixed:
            return min(count_of(at, counting, self.scope, "the end") for at in fixed)
        if counting.kind is Counted.CLOCK and any(self.n in entry for entry in counts):
            hint = "add an `end` by the clock, or move the look"
            self.mistakes.add(
                f"a look at time {self.n} would share its label with n", hint, *self._place("looks")
            )
        return self.n

    def _section(
        self, key: str, lines: Mapping[str, Node], earlier: dict[str, ValueShape], values: StageValues
    ) -> dict[str, Rule]:
        """Check the decisions, the subsets or the outputs. Each may read the rules before it."""
        rules, skipped = {}, self.applicability.skipped
        stops = {name for look in self.looks for name in look.rules}
        for name, node in lines.items():
            is_own = key == "decisions" and name in self.spec.decisions
            with self.mistakes.at(*(("analyses", self.name) if is_own else ()), key, name):
                self._check_name(name, TAKEN_SUBSETS if key == "subsets" else TAKEN)
                if key == "outputs" and name in earlier:
                    raise mistake(f"`{name}` already names a rule", "choose another name")
                if name not in skipped:
                    single = key == "subsets" or name in stops
                    node = values.at_the_end(node)
                    rules[name] = self._rule(name, node, self.rules, earlier, single, key != "outputs")
                    earlier[name] = rules[name].axes
                elif is_own or not self.applicability.has_another_for(name):
                    hint = (
                        "use estimate(), se(), low() or high() of an estimand, or a line of a model in P(...)"
                    )
                    raise mistake(f"no analysis can follow this rule: {skipped[name]}", hint)
        return rules

    def _looks(
        self, counting: Counting, counts: list[list[float]], scope: Scope, values: StageValues
    ) -> list[Stage]:
        """A stage for each count. Its entry's rules are checked again only if they read something of the
        stage.
        """
        looks: list[Stage] = []
        for entry, (look, entry_counts) in enumerate(zip(self.looks, counts, strict=True)):
            where, before = (*self._place("looks"), entry), len(self.mistakes)
            varies = values.varies(*look.rules.values(), *look.update.values())
            stage = None
            for at in entry_counts or [0]:  # the rules are checked even if the counts have a mistake
                if stage is None or (varies and len(self.mistakes) == before):
                    updates = self._updates(look, where, scope, values, len(looks))
                    stops = self._stops(look, where, scope, values, len(looks))
                    stage = Stage(0, stops, updates=updates, counting=counting, is_final=False)
                looks += [stage.falling_at(at)] if entry_counts else []
        return looks

    def _stops(
        self, look: Look, where: Where, scope: Scope, values: StageValues, position: int
    ) -> tuple[Rule, ...]:
        stops, earlier = [], dict[str, ValueShape]()
        for name, stop in look.stops.items():
            with self.mistakes.at(*where, name):
                self._check_name(name, TAKEN)
                self._check_applies(stop.condition)
                was_broken = self.rules.broken & {name}  # the final decision of the same name
                rule = self._rule(name, values.at_look(stop.condition, position), scope, earlier, True)
                self.rules.broken |= was_broken
                earlier[name] = rule.axes
                stops.append(replace(rule, then=effect_of_stop(self.study, self.spec, name, stop)))
        return tuple(stops)

    def _updates(
        self, look: Look, where: Where, scope: Scope, values: StageValues, position: int
    ) -> tuple[Rule, ...]:
        updates = []
        for name, node in look.update.items():
            with self.mistakes.at(*where, "update", name):
                if name not in self.study.state:
                    hint = (
                        suggest(name, self.study.state)
                        if self.study.state
                        else "give it a start under `state:`"
                    )
                    raise mistake(f"`{name}` is not part of the `state`", hint)
                self._check_applies(node)
                rule = self._rule(
                    f"update of {name}", values.at_look(node, position), scope, {}, False, False
                )
                if rule.axes != self.scope.names[name]:
                    lengths = [shape.size or 1 for shape in (rule.axes, self.scope.names[name])]
                    raise mistake(
                        f"the update has length {lengths[0]}, but `{name}` has {lengths[1]}",
                        "make them agree",
                    )
                updates.append(replace(rule, name=name))
        return tuple(updates)

    def _rule(
        self,
        name: str,
        node: Node,
        within: Scope,
        earlier: Mapping[str, ValueShape],
        single: bool,
        is_condition: bool = True,
    ) -> Rule:
        self.rules.broken.add(name)  # until the rule proves sound, so that its readers raise no second alarm
        written = node
        if self.clock:
            own = self.spec.model.keys() - self.scope.columns if self.spec.model else ()
            self.clock.check_reads([node], own)
            if self.study.can_end_early(self.spec):
                for part in calls(node, *COMPARISONS) if is_condition else [node]:
                    self.clock.check_summaries(part)
            node = self.clock.written_out(node)
        scope = replace(within, broken=self.rules.broken - {name})
        rule = make_rule(name, node, scope, earlier, is_condition, self.spec.maximises_likelihood)
        if single and rule.axes.size is not None:
            raise mistake("the rule is a vector", "pick an element, or use any() or all()")
        for call in calls(written, "P") if self.spec.model else ():
            if not names(call) & set(self.spec.model or ()):  # P(tau > 0) is 0 or 1 whatever the data say
                lines = ", ".join(sorted(self.spec.model or ()))
                raise mistake(f"`{text(call)}` reads no line of the model", f"use one of: {lines}")
        self.rules.broken.discard(name)
        return rule

    def _check_applies(self, node: Node) -> None:
        reason = self.applicability.why_not(node, self.applicability.skipped)
        if reason:
            hint = (
                "use estimate(), se(), low() or high(), or give the analysis `looks:` of its own or "
                "`follows:`"
            )
            raise mistake(f"analysis `{self.name}` cannot follow this rule: {reason}", hint)

    def _check_name(self, name: str, taken: tuple[str, ...]) -> None:
        is_taken = name in taken or (
            name in TAKEN_BY_THE_CLOCK and (self.clock or self.study.end_of(self.spec))
        )
        if is_taken or name in self.study.estimands or name in self.scope.names or not name.isidentifier():
            raise mistake(f"`{name}` cannot name a rule", "it names something else; choose another")
