"""One analysis resolved for one scenario: its model, its estimands and the stages of its trial."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .counting import PARTICIPANTS
from .design import DesignBuilder
from .errors import InputError, Mistakes, mistake, suggest
from .extremes import within_among
from .forecaster import Forecaster, resolve_forecaster
from .language.expression import Call, Name, Node, calls, names, rewrite
from .language.shapes import Scope, ValueShape
from .looks import check_censoring, check_enrolled_size, check_planned_size, check_whole_trial_columns
from .model_checks import check_reach, check_reads
from .pending import at_a_look, with_pending_rows
from .program import Program
from .rules import SUMMARIES, Rule, Term, terms_in
from .schema import Analysis, Study
from .stages import Stage
from .state import check_course_reads, rows_before_the_look, with_earlier_state
from .timing import Clock
from .variables import elements_in, with_element_lines
from .weighted_analysis import with_candidate_columns


@dataclass(frozen=True)
class ResolvedAnalysis:
    """`program` is None unless the analysis is a `model:`. `skipped` says why a rule does not apply.

    `rows` is the condition for who is analysed, and `fitted_rows` a further one for whom its likelihoods
    cover while outcomes are pending. `is_plain` says that its trial is a fixed sequence of participants, of
    which each stage sees the first so many.
    """

    name: str
    spec: Analysis
    program: Program | None
    estimands: dict[str, ValueShape]
    stages: tuple[Stage, ...] = ()
    decisions: dict[str, Rule] = field(default_factory=dict)
    subsets: dict[str, Rule] = field(default_factory=dict)
    outputs: dict[str, Rule] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    fitted_rows: Node | None = None
    is_plain: bool = True
    forecaster: Forecaster | None = None  # its `predict_with`
    elements: dict[Call, Name] = field(default_factory=dict)  # of a user's variables, such as `beta[1]`

    def expression(self, node: Node | str) -> Node:
        """An estimand or a condition in terms of the model's parameters."""
        node = Name(node) if isinstance(node, str) else node
        if self.elements:
            node = rewrite(node, lambda part: self.elements.get(part) if isinstance(part, Call) else None)
        return within_among(self.program.inline(node) if self.program else node)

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
        """Every rule that is judged on this analysis's fits. One that follows another judges no stop."""
        if not self.spec.follows:
            yield from (rule for look in self.looks for rule in (*look.updates, *look.stops))
        yield from (*self.decisions.values(), *self.subsets.values(), *self.outputs.values())

    @cached_property
    def terms(self) -> dict[str, Term]:
        """Everything that the rules need from a fit or its data."""
        return {term.key: term for term in terms_in(self.rules)}

    def described(self, terms: list[Term]) -> dict[str, ValueShape]:
        """The estimands, and any other line of the model whose estimate or interval these terms read."""
        return self.estimands | {term.subject: term.axes for term in terms if term.function in SUMMARIES}


def plan_analysis(
    study: Study,
    name: str,
    scope: Scope,
    truths: Mapping[str, ValueShape],
    n: int,
    mistakes: Mistakes,
    real: bool,
    clock: Clock | None = None,
) -> ResolvedAnalysis:
    """Check one analysis, and resolve its model and its rules."""
    spec, where = study.analyses[name], ("analyses", name)
    scope = clock.scope(scope) if clock else scope
    before = len(mistakes)
    scope = with_candidate_columns(study, name, scope, names_in(study, spec), mistakes)
    _check_keys(study, spec, scope, mistakes, where)
    if not spec.estimates and len(mistakes) > before:
        return ResolvedAnalysis(name, spec, None, {})
    if clock:
        spec = at_a_look(study, name, clock, scope, mistakes)
    wanted = [
        estimand for estimand in study.estimands if spec.estimands is None or estimand in spec.estimands
    ]
    estimands = {estimand: truths.get(estimand, ValueShape()) for estimand in wanted if spec.estimates}
    model: Scope | None = None
    program, elements = None, {}
    if spec.model:
        spec = spec.model_copy(update={"model": with_element_lines(spec.model, estimands)})
        model, program = _resolve_model(spec, scope, truths, estimands, mistakes, where)
        if not real:
            check_reads(study, spec, program, scope, mistakes, where)
    elif spec.gives in ("model", "draws"):  # any name in a P(...) may be one of its variables
        model = scope.copy()
        probabilities = [call for node in _rule_nodes(study, spec) for call in calls(node, "P")]
        elements = elements_in(probabilities, estimands, scope.names)
        model.names |= dict.fromkeys(names(*probabilities) - scope.names.keys(), ValueShape()) | estimands
        model.special["index"] = lambda call: ValueShape() if call in elements else None
    resolved = ResolvedAnalysis(name, spec, program, estimands, elements=elements)
    resolved = with_rules(resolved, study, scope, model, n, mistakes, clock)
    if not real:
        check_course_reads(study, name, mistakes)
    if spec.follows or not resolved.is_plain or any(look.at < n for look in resolved.looks):
        if study.can_end_early(spec) or study.end_of(spec):
            check_planned_size(study, name, program, mistakes)
            check_enrolled_size(study, name, mistakes)
            if not real:
                read = set(study.lines) if spec.code else names_in(study, spec) | set(spec.model or ())
                check_whole_trial_columns(study, read - (clock.hidden if clock else set()), name, mistakes)
        if resolved.looks and not clock:
            check_censoring(study, name, program, mistakes, real)
    if program and model and len(mistakes) == before:
        program = with_earlier_state(program, study.state, model)
        fitted_rows = None
        if clock and study.can_end_early(spec):
            program, fitted_rows = with_pending_rows(program, resolved.terms.values(), clock, model)
        resolved = replace(resolved, program=program, fitted_rows=fitted_rows)
    spec = spec.model_copy(update={"rows": rows_before_the_look(spec.rows, study.state)})
    forecaster = resolve_forecaster(study, name, scope, clock, mistakes, real)
    return replace(resolved, spec=spec, forecaster=forecaster)


def following(follower: ResolvedAnalysis, leader: ResolvedAnalysis) -> ResolvedAnalysis:
    """Give an analysis the looks of the one whose course it takes."""
    if not follower.stages or not leader.stages:
        return follower
    final = replace(follower.stages[-1], first_stop=leader.stages[-1].first_stop)
    return replace(follower, stages=(*leader.looks, final), is_plain=False)


def names_in(study: Study, spec: Analysis) -> set[str]:
    """Every name in the expressions that `plan_analysis` checks."""
    lines = [*(spec.model or {}).values(), *spec.predict_with.values()]
    return names(*lines, spec.rows, *_rule_nodes(study, spec), *study.schedule_of(spec))


def with_rules(
    resolved: ResolvedAnalysis,
    study: Study,
    scope: Scope,
    model: Scope | None,
    n: int,
    mistakes: Mistakes,
    clock: Clock | None = None,
) -> ResolvedAnalysis:
    """The analysis with its stages, decisions, subsets and outputs. `model` is None if it has no model."""
    spec = resolved.spec
    design = DesignBuilder(
        study, resolved.name, spec, scope, model, resolved.estimands, n, mistakes, clock
    ).build()
    *looks, final = design.stages
    follows_up = any(stop.then == "follow_up" for look in looks for stop in look.stops)
    is_plain = not (clock or study.state or final.ends or follows_up) and final.counting == PARTICIPANTS
    return replace(resolved, **vars(design), is_plain=is_plain)


def _resolve_model(
    spec: Analysis,
    scope: Scope,
    truths: Mapping[str, ValueShape],
    estimands: dict[str, ValueShape],
    mistakes: Mistakes,
    where: tuple[str, str],
) -> tuple[Scope, Program]:
    """Check a model's lines in turn, and give each of the `estimands` the shape of its line."""
    assert spec.model
    model, program = scope.copy(), Program()
    before, is_sound = len(mistakes), True
    for line_name, line in spec.model.items():
        with mistakes.at(*where, "model", line_name):
            try:
                program.add(line_name, line, model)
            except InputError:
                is_sound = False
                if not model.names.get(line_name, ValueShape()).rows:
                    model.broken.add(line_name)
                raise
    for estimand in estimands:
        with mistakes.at(*where, "model"):
            estimands[estimand] = _estimand_axes(estimand, spec, model, truths.get(estimand))
    model.broken |= estimands.keys() - spec.model.keys()
    if is_sound and len(mistakes) == before:
        check_reach(program, list(estimands), mistakes, where)
    return model, program


def _rule_nodes(study: Study, spec: Analysis) -> list[Node]:
    return [node for section in study.rule_sections(spec) for node in section.values()]


def _check_keys(
    study: Study, spec: Analysis, scope: Scope, mistakes: Mistakes, where: tuple[str, str]
) -> None:
    """Refuse keys that do not go together, and names that the study does not have."""
    kinds = sum(kind is not None for kind in (spec.model, spec.function, spec.pymc, spec.python))
    has_rules = spec.decisions or study.decisions or study.outputs or study.looks_of(spec)
    if kinds > 1 or spec.model == {} or not (kinds or has_rules):
        hint = "give exactly one; or none, with decisions that read only the data"
        mistakes.add("an analysis is one of `model:`, `function:`, `pymc:` and `python:`", hint, *where)
    if spec.sampler and spec.engine not in ("auto", "nuts"):
        mistakes.add(
            f"`sampler:` selects NUTS, but the engine is {spec.engine}", "remove one", *where, "engine"
        )
    if spec.returns and not spec.function:
        mistakes.add("`returns:` applies only to a `function:`", "remove it", *where, "returns")
    if not spec.model and spec.gives != "model":
        what, inapplicable = "a function that returns draws", {"engine", "sampler", "audit"}
        if spec.gives != "draws":
            what = "a `python:` estimator" if spec.python else "a function that returns estimates"
            inapplicable |= {"estimator", "convergence"}
        if not spec.code:
            what, inapplicable = "an analysis with no model", inapplicable | {"estimands"}
        for key in sorted(spec.model_fields_set & inapplicable):
            mistakes.add(f"`{key}:` does not apply to {what}", "remove it", *where, key)
    if spec.follows:
        leaders = [name for name, other in study.analyses.items() if not other.follows]
        if spec.follows not in leaders:
            cause = f"`{spec.follows}` is not an analysis with a course of its own"
            mistakes.add(cause, suggest(spec.follows, leaders), *where, "follows")
        for key in sorted(spec.model_fields_set & {"looks", "end"}):
            mistakes.add(f"an analysis that `follows:` another has no `{key}:`", "remove one", *where, key)
    for key, listed, valid in (
        ("estimands", spec.estimands, study.estimands),
        ("known", spec.known, scope.names),
    ):
        for name in listed or ():
            if name not in valid:
                mistakes.add(f"unknown name `{name}`", suggest(name, valid), *where, key)
    with mistakes.at(*where, "rows"):
        if spec.rows is not None and not (study.timing and calls(spec.rows, "pending")):
            scope.single(spec.rows, "`rows`", rows=True)
            scope.condition(spec.rows)


def _estimand_axes(name: str, spec: Analysis, model: Scope, truth: ValueShape | None) -> ValueShape:
    if name not in (spec.model or {}):
        hint = f"add a line `{name}:`, or list the analysis's own under `estimands:`"
        raise mistake(f"the model has no line for the estimand `{name}`", hint)
    axes = model.axes(Name(name))
    if axes.rows:
        raise mistake(f"the estimand `{name}` varies by participant", "average it with mean()")
    if truth is not None and truth != axes:
        lengths = [f"a vector of {shape.size}" if shape.size else "one number" for shape in (axes, truth)]
        raise mistake(
            f"`{name}` is {lengths[0]} in the model, but its truth is {lengths[1]}", "make them agree"
        )
    return axes
