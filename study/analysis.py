"""One analysis resolved for one scenario: its model, its estimands and its rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from . import limits
from .applicability import RuleApplicability
from .errors import InputError, Mistakes, mistake, suggest
from .language.expression import Name, Node, calls, names, text
from .language.shapes import Scope, ValueShape
from .looks import check_censoring, check_planned_size, concludes
from .model_checks import check_reach, check_reads
from .program import Program
from .rules import Rule, Term, make_rule, rule_scope, terms_in, with_predictive
from .schema import Analysis, Study
from .stages import Stage, build_stages

# A stored row has a column for each rule, beside these.
TAKEN = ("scenario", "analysis", "replicate", "status", "reason", "converged", "failed", "separated",
         "sample_size", "stopped")  # fmt: skip
TAKEN_SUBSETS = ("all", "converged", "common", "completed")


@dataclass(frozen=True)
class ResolvedAnalysis:
    """`program` is None unless the analysis is a `model:`. `skipped` says why a rule does not apply."""

    name: str
    spec: Analysis
    program: Program | None
    estimands: dict[str, ValueShape]
    stages: tuple[Stage, ...] = ()
    decisions: dict[str, Rule] = field(default_factory=dict)
    subsets: dict[str, Rule] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def expression(self, node: Node | str) -> Node:
        """An estimand or a condition in terms of the model's parameters."""
        node = Name(node) if isinstance(node, str) else node
        return self.program.inline(node) if self.program else node

    @property
    def labels(self) -> list[str]:
        """The name of each element of each estimand, such as `effect` or `p[0]`."""
        return [label for name, axes in self.estimands.items() for label in axes.labels(name)]

    @property
    def looks(self) -> tuple[Stage, ...]:
        """The stages before the end."""
        return self.stages[:-1]

    @property
    def rules(self) -> Iterator[Rule]:
        yield from (rule for look in self.looks for rule in look.stops)
        yield from (*self.decisions.values(), *self.subsets.values())

    @cached_property
    def terms(self) -> dict[str, Term]:
        """Everything that the rules need from a fit or its data."""
        return {term.key: term for term in terms_in(self.rules)}


def plan_analysis(
    study: Study,
    name: str,
    scope: Scope,
    truths: Mapping[str, ValueShape],
    n: int,
    mistakes: Mistakes,
    real: bool,
) -> ResolvedAnalysis:
    spec, where = study.analyses[name], ("analyses", name)
    _check_keys(study, spec, scope, mistakes, where)
    wanted = [each for each in study.estimands if spec.estimands is None or each in spec.estimands]
    model: Scope | None = None
    program = None
    estimands = {each: truths.get(each, ValueShape()) for each in wanted}
    if spec.model:
        model, program = scope.copy(), Program()
        before, sound = len(mistakes), True
        for line_name, line in spec.model.items():
            with mistakes.at(*where, "model", line_name):
                try:
                    program.add(line_name, line, model)
                except InputError:
                    sound = False
                    if not model.names.get(line_name, ValueShape()).rows:
                        model.broken.add(line_name)
                    raise
        for each in wanted:
            with mistakes.at(*where, "model"):
                estimands[each] = _estimand_axes(each, spec, model, truths.get(each))
        model.broken |= set(wanted) - spec.model.keys()
        if sound and len(mistakes) == before:
            check_reach(program, wanted, mistakes, where)
        if not real:
            check_reads(study, spec, program, scope, mistakes, where)
    elif spec.pymc:  # its variables are not known until it is built; any name in a P(...) may be one
        model = scope.copy()
        in_rules = names(*(call for node in _rule_nodes(study, spec) for call in calls(node, "P")))
        model.names |= dict.fromkeys(in_rules - scope.names.keys(), ValueShape()) | estimands
    elif not spec.python:  # already reported
        return ResolvedAnalysis(name, spec, None, estimands)
    planned = with_rules(ResolvedAnalysis(name, spec, program, estimands), study, scope, model, n, mistakes)
    if any(look.at < n for look in planned.looks):
        check_planned_size(study, name, program, mistakes)
        check_censoring(study, name, program, mistakes, real)
    return planned


def names_in(study: Study, spec: Analysis) -> set[str]:
    """Every name in the expressions that `plan_analysis` checks."""
    looks = [at for look in study.looks for at in look.at]
    return names(*(spec.model or {}).values(), spec.rows, *_rule_nodes(study, spec), *looks)


def with_rules(
    planned: ResolvedAnalysis, study: Study, scope: Scope, model: Scope | None, n: int, mistakes: Mistakes
) -> ResolvedAnalysis:
    """`planned` with the study's looks, decisions and subsets. `model` is None if it has no posterior."""
    rules = rule_scope(scope, model, planned.estimands)
    stopping = {name: ValueShape() for look in study.looks for name in look.rules}
    reader = RuleApplicability(study, scope, planned.spec, model is not None, planned.estimands.keys())

    def checked(name: str, node: Node, within: Scope, earlier: dict[str, ValueShape], single: bool) -> Rule:
        rules.broken.add(name)  # until the rule proves sound, so that its readers raise no second alarm
        rule = make_rule(name, node, replace(within, broken=rules.broken - {name}), earlier)
        if single and rule.axes.size is not None:
            raise mistake("the rule is a vector", "pick an element, or use any() or all()")
        _check_probabilities(node, planned.spec)
        rules.broken.discard(name)
        earlier[name] = rule.axes
        return rule

    def section(lines: Mapping[str, Node], key: str, earlier: dict[str, ValueShape]) -> dict[str, Rule]:
        made = {}
        for name, node in lines.items():
            own = key == "decisions" and name in planned.spec.decisions
            with mistakes.at(*(("analyses", planned.name) if own else ()), key, name):
                _check_rule_name(name, study, scope, TAKEN if key == "decisions" else TAKEN_SUBSETS)
                if name not in reader.skipped:
                    made[name] = checked(name, node, rules, earlier, key == "subsets" or name in stopping)
                elif own or not reader.has_another_for(name):
                    hint = (
                        "use estimate(), se(), low() or high() of an estimand, or a line of a model in P(...)"
                    )
                    raise mistake(f"no analysis can follow this rule: {reader.skipped[name]}", hint)
        return made

    earlier = dict(stopping)
    stated = study.decisions | planned.spec.decisions
    decisions = section(stated, "decisions", earlier)
    subsets = section(study.subsets, "subsets", earlier)

    looks: list[tuple[int, tuple[Rule, ...]]] = []
    for position, look in enumerate(study.looks):
        made: list[Rule] = []
        earlier = {}
        for name, node in look.rules.items():
            with mistakes.at("looks", position, name):
                _check_rule_name(name, study, scope, TAKEN)
                if reason := reader.why_not(node, reader.skipped):
                    hint = "every analysis follows the looks; use estimate(), se(), low() or high()"
                    raise mistake(f"analysis `{planned.name}` cannot follow this rule: {reason}", hint)
                was_broken = rules.broken & {name}  # the final decision of the same name
                rule = checked(name, node, with_predictive(rules, decisions, stated), earlier, True)
                rules.broken |= was_broken
                made.append(replace(rule, concludes=concludes(study, planned.spec, name, look.stops[name])))
        with mistakes.at("looks", position, "at"):
            if not look.rules:
                raise mistake("the look has no rule", "add one, as in `success: P(effect > 0) > 0.99`")
            for node in look.at:
                looks.append((_look_at(node, scope, n, looks[-1][0] if looks else 0), tuple(made)))
    return replace(
        planned,
        stages=build_stages(looks, n, decisions, subsets),
        decisions=decisions,
        subsets=subsets,
        skipped=reader.skipped,
    )


def _look_at(node: Node, scope: Scope, n: int, previous: int) -> int:
    at = scope.whole(node, "the look", limits.PARTICIPANTS)
    if at > n:
        raise mistake(f"the look at {at} is past n = {n}", "write it in terms of n, as in n/2")
    if at <= previous:
        raise mistake(f"the look at {at} follows the one at {previous}", "list looks in order")
    return at


def _check_probabilities(rule: Node, spec: Analysis) -> None:
    """P(tau > 0) of a scenario value is 0 or 1 whatever the data say."""
    for call in calls(rule, "P") if spec.model else ():
        if not names(call) & (lines := set(spec.model or ())):
            raise mistake(
                f"`{text(call)}` reads no line of the model", f"use one of: {', '.join(sorted(lines))}"
            )


def _rule_nodes(study: Study, spec: Analysis) -> list[Node]:
    return [node for section in study.rule_sections(spec) for node in section.values()]


def _check_rule_name(name: str, study: Study, scope: Scope, taken: tuple[str, ...]) -> None:
    if name in taken or name in study.estimands or name in scope.names or not name.isidentifier():
        raise mistake(f"`{name}` cannot name a rule", "it names something else; choose another")


def _check_keys(
    study: Study, spec: Analysis, scope: Scope, mistakes: Mistakes, where: tuple[str, str]
) -> None:
    if sum(kind is not None for kind in (spec.model, spec.pymc, spec.python)) != 1 or spec.model == {}:
        mistakes.add("an analysis is one of `model:`, `pymc:` and `python:`", "give exactly one", *where)
    if spec.sampler and spec.engine not in ("auto", "nuts"):
        mistakes.add(
            f"`sampler:` selects NUTS, but the engine is {spec.engine}", "remove one", *where, "engine"
        )
    if spec.python:
        for key in sorted(spec.model_fields_set & {"estimator", "engine", "sampler", "convergence", "audit"}):
            mistakes.add(f"`{key}:` does not apply to a `python:` estimator", "remove it", *where, key)
    for key, listed, valid in (
        ("estimands", spec.estimands, study.estimands),
        ("known", spec.known, scope.names),
    ):
        for name in listed or ():
            if name not in valid:
                mistakes.add(f"unknown name `{name}`", suggest(name, valid), *where, key)
    with mistakes.at(*where, "rows"):
        if spec.rows is not None:
            scope.single(spec.rows, "`rows`", rows=True)
            scope.condition(spec.rows)


def _estimand_axes(name: str, spec: Analysis, model: Scope, truth: ValueShape | None) -> ValueShape:
    if name not in (spec.model or {}):
        hint = f"add a line `{name}:`, or list the analysis's own under `estimands:`"
        raise mistake(f"the model has no line for the estimand `{name}`", hint)
    if (axes := model.axes(Name(name))).rows:
        raise mistake(f"the estimand `{name}` varies by participant", "average it with mean()")
    if truth is not None and truth != axes:
        lengths = [f"a vector of {each.size}" if each.size else "one number" for each in (axes, truth)]
        raise mistake(
            f"`{name}` is {lengths[0]} in the model, but its truth is {lengths[1]}", "make them agree"
        )
    return axes
