"""`predict_with:`, a second model of an analysis, which draws the futures for `predictive`."""

from collections.abc import Set
from dataclasses import dataclass, replace

from .errors import InputError, Mistakes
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
    operands,
    rewrite,
)
from .language.shapes import Scope, ValueShape
from .model_checks import check_prior_ranges, check_reach, check_reads
from .pending import at_a_look, with_pending_rows
from .program import Program
from .schema import Analysis, Study
from .state import rows_before_the_look, with_earlier_state
from .timing import Clock


@dataclass(frozen=True)
class Forecaster:
    """The second model, with a `spec` that states it as an analysis of its own.

    It is fitted to those whom `spec.rows` keeps and, while outcomes are pending, `fitted_rows` too.
    """

    spec: Analysis
    program: Program
    fitted_rows: Node | None


def resolve_forecaster(
    study: Study, name: str, scope: Scope, clock: Clock | None, mistakes: Mistakes, real: bool
) -> Forecaster | None:
    """Check an analysis's `predict_with` as a model is checked. It is None if there is none, or a mistake."""
    analysis, where = study.analyses[name], ("analyses", name)
    if not analysis.predict_with:
        return None
    lines, rows = _learning_from_all_seen(study, analysis, scope)
    spec = Analysis().model_copy(
        update={
            "model": lines,
            "rows": rows,
            "known": analysis.known,
            "looks": study.looks_of(analysis),
            "sampler": analysis.sampler,
            "convergence": analysis.convergence,
        }
    )
    as_a_model = Mistakes()
    if clock:
        spec = at_a_look(study.model_copy(update={"analyses": {name: spec}}), name, clock, scope, as_a_model)
    model, program = scope.copy(), Program()
    for line_name, line in (spec.model or {}).items():
        with as_a_model.at(*where, "model", line_name):
            try:
                program.add(line_name, line, model)
            except InputError:
                if not model.names.get(line_name, ValueShape()).rows:
                    model.broken.add(line_name)
                raise
    if not as_a_model:
        check_reach(program, [], as_a_model, where)
        check_prior_ranges(program, scope, as_a_model, where)
        if not real:
            check_reads(study, spec, program, scope, as_a_model, where)
    for problem in as_a_model:
        if problem.where[2:3] == ("model",):  # a mistake in `rows:` is reported with the analysis's own
            mistakes.append(replace(problem, where=(*where, "predict_with", *problem.where[3:])))
    if as_a_model:
        return None
    program, fitted_rows = with_earlier_state(program, study.state, model), None
    if clock:
        program, fitted_rows = with_pending_rows(program, [], clock, model)
    spec = spec.model_copy(update={"rows": rows_before_the_look(spec.rows, study.state)})
    return Forecaster(spec, program, fitted_rows)


def conjuncts(condition: Node | None) -> list[Node]:
    """Return the conditions that `and` joins."""
    return [] if condition is None else operands("and", condition)


def values_read(node: Node, blanks_of: Set[str]) -> set[str]:
    """Return the names that an expression reads, unless it only asks whether one of `blanks_of` is there."""

    def without_blanks(part: Node) -> Node | None:
        return Number(0) if is_call(part, "missing", "pending") and names(part) <= blanks_of else None

    return names(rewrite(node, without_blanks))


def _learning_from_all_seen(
    study: Study, analysis: Analysis, scope: Scope
) -> tuple[dict[str, Node], Node | None]:
    """Return the second model, and the conditions of `rows:` that do not select on what it draws.

    A final comparison of proportions may leave out those who were lost, say, but a survival model that left
    them out would overstate the hazard. Where the analysis takes complete cases, each likelihood passes over
    its own blanks instead, since the early outcomes of those who stay are not those of everyone.
    """
    drawn: set[str] = set()
    for line_name, line in analysis.predict_with.items():
        drawn |= {line_name} & set(scope.columns)
        if isinstance(line, Call):
            drawn |= names(line.keyword("observed"), line.keyword("event"))
    following = downstream(study.lines, drawn) | drawn
    kept = [part for part in conjuncts(analysis.rows) if following.isdisjoint(names(part))]
    lines = dict(analysis.predict_with)
    if analysis.rows and names(*calls(analysis.rows, "missing")) & following:
        lines = {name: _over_those_seen(name, line, following, scope) for name, line in lines.items()}
    return lines, joined("and", kept) if kept else None


def _over_those_seen(name: str, line: Node, outcomes: Set[str], scope: Scope) -> Node:
    """Return a likelihood with a `rows=` that leaves out the blanks in those of the outcomes that it reads.

    `multi_normal` integrates its own out, and any other line of the model is unchanged.
    """
    if not isinstance(line, Call) or not (name in scope.columns or line.keyword("observed")):
        return line
    observed = line.keyword("observed") or Name(name)
    read = values_read(line, outcomes) & outcomes & set(scope.columns) - names(observed)
    seen: list[Node] = [Name(x) for x in sorted(read) if scope.names[x].size is None]
    seen += [] if line.function == "multi_normal" else [observed]
    conditions = [*conjuncts(line.keyword("rows")), *(Call("not", (Call("missing", (x,)),)) for x in seen)]
    rows = [("rows", joined("and", list(dict.fromkeys(conditions))))] if conditions else []
    return replace(line, keywords=(*line.without("rows").keywords, *rows))
