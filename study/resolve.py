"""A study resolved for one scenario: every name found, every axis known, every mistake collected."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import limits
from .analysis import ResolvedAnalysis, following, names_in, plan_analysis
from .averaging import over_draws
from .blanks import Blanks, blanked_columns, kept_complete
from .columns import names_analysed
from .derived import check_derived
from .errors import InputError, Mistakes, Problem, mistake, placed, suggest
from .landmarks import check_landmarks
from .language.evaluate import evaluate
from .language.expression import Call, Name, Node, calls, is_call, names, text, upstream
from .language.functions import OVER_PARTICIPANTS, Array
from .language.shapes import BROKEN, Scope, ValueShape
from .model_checks import check_latent, check_prior_ranges
from .scenarios import Scenario
from .schema import Estimand, Study
from .state import check_adaptive_lines, resolve_state
from .timing import Clock, resolve_clock
from .variables import refuse_overlap

type Checked = dict[
    Hashable, tuple[ResolvedAnalysis, list[Problem]]
]  # analyses, by all that decided their checking


@dataclass(frozen=True)
class ResolvedScenario:
    """A study resolved for one scenario.

    `scope` holds every name of the study, and `estimands` the axes of each truth that is stated.
    `written_out` holds the sections in which `missing(...)` or `over=` had to be made explicit, and
    `stated_lines` and `stated_missing` what stood in `generate` and `missing` before that. The columns that
    are `kept_complete` are computed from the complete data, whatever is blank in it.
    """

    scenario: Scenario
    n: int
    scope: Scope
    estimands: dict[str, ValueShape]
    analyses: dict[str, ResolvedAnalysis]
    written_out: Mapping[str, Any] = field(default_factory=dict)
    clock: Clock | None = None
    starting_state: Mapping[str, Array] = field(default_factory=dict)
    stated_lines: Mapping[str, Node] = field(default_factory=dict)
    stated_missing: Mapping[str, Node] = field(default_factory=dict)
    kept_complete: frozenset[str] = frozenset()

    def as_simulated(self, study: Study) -> Study:
        """Return the study in the form that generates this scenario's data and truths."""
        return study.model_copy(update=self.written_out) if self.written_out else study

    @property
    def columns(self) -> list[str]:
        """The names that vary by participant."""
        return self.scope.columns


def resolve(
    study: Study,
    scenario: Scenario,
    mistakes: Mistakes,
    supplied: Mapping[str, ValueShape] | None = None,
    n: int | None = None,
    real: bool = False,
    checked: Checked | None = None,
) -> ResolvedScenario:
    """Resolve a study, adding what is wrong with it to `mistakes`.

    `supplied` holds the columns that come from a file or a Python generator, and `n` their number of rows,
    which the scenario's own `n` overrides. With `real` data nothing is generated and there is no truth.
    Scenarios of one study that share `checked` share each analysis that cannot tell them apart.
    """
    size = n if real else scenario.values.get("n", n)
    if not isinstance(size, int | float):
        mistakes.add("the number of participants is missing", "add `n:` under `scenarios`", "scenarios")
        size = limits.PARTICIPANTS // 10  # large, so that no look is reported to lie past it
    scope = Scope.of_scenario(scenario.values | {"n": float(size)})
    scope.names["row"] = ValueShape(rows=True)
    scope.blanked = blanked_columns(study)

    for name, line in study.parameters.items():
        _add_line(scope, mistakes, "parameters", name, line, int(size))
    if real:  # what was drawn in simulation is not known for real data
        scope.names = {
            name: axes for name, axes in scope.names.items() if name in scope.constants or axes.rows
        }
    if not real and not study.cohort:  # with a data file, they are checked against it
        check_derived(study, mistakes)
    starting_state = resolve_state(study, scope, mistakes)
    from_file = (supplied or {}).keys() - study.lines.keys() if isinstance(study.generate, dict) else set()
    _check_roles(study, from_file, mistakes)
    for name in sorted((supplied or {}).keys() & scope.names.keys() - {"row"}):
        mistakes.add(
            f"`{name}` is both a data column and a scenario value or parameter", "rename one", "scenarios"
        )
    scope.names |= supplied or {}
    estimands: dict[str, ValueShape] = {}
    written_out: dict[str, Any] = {}
    if not real:
        mistakes_before = len(mistakes)
        estimands = _resolve_simulation(study, scope, supplied or {}, int(size), mistakes)
        if len(mistakes) == mistakes_before and scope.broken == {BROKEN}:
            with mistakes.at():
                written_out = _written_out(study, scope, supplied or {})

    clock = resolve_clock(study, scope, mistakes, real)
    _check_design_keys(study, clock, mistakes)
    if study.state and not real:
        check_adaptive_lines(study, mistakes)
    if study.timing and study.timing.entry and not clock:  # its mistakes are reported, and would cause others
        return ResolvedScenario(scenario, int(size), scope, estimands, {})

    analyses = {}
    checked = {} if checked is None else checked
    for name, spec in study.analyses.items():
        key = (
            name,
            scope.signature(names_in(study, spec)),
            *estimands.items(),
            size,
            clock and clock.at_most,
        )
        if key not in checked:
            checked[key] = _checked_analysis(study, name, scope, estimands, int(size), from_file, real, clock)
        analyses[name], problems = checked[key]
        mistakes += problems
    if clock and not mistakes:
        check_landmarks(study, clock, scope, mistakes)
    for name, spec in study.analyses.items():
        if spec.follows in analyses:
            analyses[name] = following(analyses[name], analyses[spec.follows])
    return ResolvedScenario(
        scenario,
        int(size),
        scope,
        estimands,
        analyses,
        written_out,
        clock,
        starting_state,
        stated_lines=study.lines if "generate" in written_out else {},
        stated_missing=study.missing,
        kept_complete=kept_complete(study) if study.missing else frozenset(),
    )


def _check_design_keys(study: Study, clock: Clock | None, mistakes: Mistakes) -> None:
    """Refuse the keys of a trial's course where they have no meaning."""
    stops = [stop for look in study.looks for stop in look.stops.values()]
    stated = {
        "timing": clock,
        "state": study.state,
        "end": study.end,
        "looks": any(look.counting for look in study.looks)
        or any(x.then == "follow_up" or not x.binding for x in stops),
    }
    for key in (key for key, value in stated.items() if value and study.weighting):
        cause = (
            "`weighting` needs a fixed sample, with no clock, state, `end`, `counting`, follow-up or "
            "non-binding rule"
        )
        mistakes.add(cause, "put the weighting in a study of its own", key)
    if study.state and not isinstance(study.generate, dict):
        cause = "a Python generator makes a whole trial at once, so it cannot follow the state"
        mistakes.add(cause, "write `generate` as lines", "state")


def _resolve_simulation(
    study: Study, scope: Scope, supplied: Mapping[str, ValueShape], n: int, mistakes: Mistakes
) -> dict[str, ValueShape]:
    """Check `generate`, `missing` and the estimands, and return the axes of each truth."""
    for name, line in study.lines.items():
        _add_line(scope, mistakes, "generate", name, line, n, replaces=name in supplied)
    _check_missing(study, scope, mistakes)
    truths = {}
    for name, estimand in study.estimands.items():
        with mistakes.at("estimands", name):
            refuse_overlap(name, study.estimands)
            truths[name] = _truth_axes(study, name, estimand, scope, mistakes)
    return truths


def _checked_analysis(
    study: Study,
    name: str,
    scope: Scope,
    truths: Mapping[str, ValueShape],
    n: int,
    from_file: Set[str],
    real: bool,
    clock: Clock | None,
) -> tuple[ResolvedAnalysis, list[Problem]]:
    """Resolve one analysis, and return it with its own mistakes."""
    mistakes = Mistakes()
    planned = plan_analysis(study, name, scope, truths, n, mistakes, real, clock)
    if planned.program and not mistakes:
        check_latent(study.analyses[name], planned.program, from_file, mistakes, ("analyses", name))
        check_prior_ranges(planned.program, scope, mistakes, ("analyses", name))
    return planned, mistakes


def _written_out(study: Study, scope: Scope, supplied: Mapping[str, ValueShape]) -> dict[str, Any]:
    """Return the sections that change when blanks, and the draws behind `over=`, are stated in full."""
    sections: dict[str, Any] = {}
    blanks = Blanks(study, scope, supplied) if study.missing else None
    if blanks:
        modelled = {name for spec in study.analyses.values() for name in spec.model or ()}
        blanks.check_summaries(names_analysed(study) | modelled)
        sections["missing"] = blanks.conditions()
        if study.lines:
            sections["generate"] = blanks.lines()
    sections["estimands"] = dict(study.estimands)
    for name, estimand in study.estimands.items():
        truth, definition = estimand.truth, estimand.definition
        with placed("estimands", name):
            if definition is not None:
                definition = over_draws(study, blanks.written_out(definition) if blanks else definition)
            if truth is not None and blanks:
                truth = blanks.written_out(truth)
        if (truth, definition) != (estimand.truth, estimand.definition):
            sections["estimands"][name] = estimand.model_copy(
                update={"truth": truth, "definition": definition}
            )
    return {key: section for key, section in sections.items() if section != getattr(study, key)}


def _check_roles(study: Study, from_file: Set[str], mistakes: Mistakes) -> None:
    """Refuse a prior that a file's column of the same name would silently turn into a likelihood."""
    for analysis, spec in study.analyses.items():
        lines = spec.model or {}
        for name in sorted(from_file & lines.keys() & names(*lines.values())):
            if isinstance(line := lines[name], Call) and not line.keyword("observed"):
                cause = (
                    f"`{name}` reads like a prior, but a data column of that name would make it a likelihood"
                )
                hint = f"rename the line; if the column is its data, also add `observed={name}`"
                mistakes.add(cause, hint, "analyses", analysis, "model", name)


def _add_line(
    scope: Scope, mistakes: Mistakes, section: str, name: str, line: Node, n: int, replaces: bool = False
) -> None:
    """Check a line of `parameters` or `generate`, and put its name in scope, with its value if constant."""
    per_participant = section == "generate"
    with mistakes.at(section, name):
        if name in scope.names and not replaces:
            raise mistake(f"`{name}` is already defined", "a name is given once; choose another")
        try:
            axes = scope.random_axes(line, per_participant)
        except InputError:
            scope.broken.add(name)
            scope.names[name] = ValueShape(per_participant)
            raise
        scope.names[name] = replace(axes, rows=per_participant)
        if not per_participant and (axes.rows or calls(line, *OVER_PARTICIPANTS)):
            raise mistake("a parameter cannot read participants", "move this line to `generate`")
        if per_participant and n * (axes.size or 1) > limits.VALUES_PER_COLUMN:
            raise mistake(
                "the column is too large", f"the limit is {limits.VALUES_PER_COLUMN:,} values a trial"
            )
        if not per_participant and scope.is_constant(line):
            scope.constants[name] = value = evaluate(line, scope.constants, clean=True)
            if value.dtype != object and np.isnan(value).any():
                raise mistake(f"`{name}` is not a number", "look for 0/0, or the log or root of a negative")


def _check_missing(study: Study, scope: Scope, mistakes: Mistakes) -> None:
    """Check that each entry of `missing` names a column, with one condition per participant or element."""
    for name, condition in study.missing.items():
        with mistakes.at("missing", name):
            if name not in scope.columns:
                raise mistake(f"`{name}` is not a data column", suggest(name, scope.columns))
            scope.one_or_each(condition, "the condition", Name(name))
            scope.condition(condition)


def _truth_axes(study: Study, name: str, estimand: Estimand, scope: Scope, mistakes: Mistakes) -> ValueShape:
    """Return the axes of an estimand, on which its truth and its definition must agree."""
    if estimand.truth is None and estimand.definition is None:
        raise mistake("the estimand has no truth", "give `truth:`, `definition:` or both")
    with_means = replace(scope, special={"E": lambda call: _population_mean(study, call, scope)})
    stated_axes = []
    for key, node, within in (
        ("truth", estimand.truth, scope),
        ("definition", estimand.definition, with_means),
    ):
        with mistakes.at("estimands", name, key):
            if node is not None:
                axes = within.axes(node)
                if axes.rows:
                    raise mistake(f"the {key} varies by participant", "use E(...) in a `definition`")
                stated_axes.append(axes)
    if len(set(stated_axes)) > 1:
        raise mistake("the truth and the definition differ in length", "make them agree")
    if not stated_axes:
        raise InputError
    return stated_axes[0]


def _population_mean(study: Study, call: Call, scope: Scope) -> ValueShape:
    """Check an `E(...)`, with its interventions, `given=` and `over=`, and return its axes."""
    if len(call.args) != 1:
        raise mistake(f"`{text(call)}` has the wrong number of arguments", "write E(y, arm=1)")
    columns = [name for name, axes in scope.names.items() if axes.rows]
    for key, value in call.keywords:
        if key == "over":
            drawn = [name for name in study.parameters if name not in scope.constants]
            listed = value.args if is_call(value, "list") else [value]
            for part in listed:
                if not (isinstance(part, Name) and part.id in drawn):
                    raise mistake(f"`{text(part)}` is not a drawn parameter", suggest(text(part), drawn))
        elif key == "given" or key in columns:
            scope.single(value, f"`{key}=`", rows=True)
            too_late = names(value) & _generated_after(study, key)
            if too_late:
                cause = f"`{key}` is set from `{min(too_late)}`, which is generated after it"
                raise mistake(cause, "set it to a number, or from an earlier column")
        else:
            raise mistake(f"`{key}` is not a data column", suggest(key, [*columns, "given", "over"]))
    read = [study.lines[name] for name in upstream(study.lines, names(call)) & study.lines.keys()]
    if any(calls(node, *OVER_PARTICIPANTS) for node in (call, *read)):
        raise mistake(f"`{text(call)}` depends on a summary of the sample", "state the `truth` instead")
    if any(calls(node, "accrue") for node in read):
        hint = "state the `truth`; or let a trend read `row` in place of the entry time"
        raise mistake(f"`{text(call)}` depends on when participants enter", hint)
    return ValueShape(size=scope.axes(call.args[0]).size)


def _generated_after(study: Study, key: str) -> set[str]:
    """Return the columns that the keyword `key` of an `E(...)` may not read."""
    order = ["row", *study.lines]
    if key in order:
        return set(order[order.index(key) + 1 :])
    if key == "given":
        return set()
    return set(order)  # a supplied column comes before every line
