"""An analysis's model and `rows:`, rewritten so that they pass over values which are still pending."""

from collections.abc import Iterable
from dataclasses import replace

from .errors import Mistakes
from .language.expression import Call, Name, Node, calls, is_call, names, rewrite, substitute
from .language.functions import OVER_PARTICIPANTS
from .language.shapes import Scope
from .program import Likelihood, Program
from .rules import Term
from .schema import Analysis, Study
from .timing import Clock, either, pending_name


def at_a_look(study: Study, name: str, clock: Clock, scope: Scope, mistakes: Mistakes) -> Analysis:
    """Return the analysis with `pending(...)` and its summaries written out, if it reads nothing hidden."""
    spec, where = study.analyses[name], ("analyses", name)
    own = (spec.model or {}).keys() - scope.columns
    lines, derived = {}, dict[str, Node]()
    for line_name, line in (spec.model or {}).items():
        lines[line_name] = line
        with mistakes.at(*where, "model", line_name):
            is_likelihood = isinstance(line, Call) and line_name not in own and not line.keyword("observed")
            clock.check_reads([line, Name(line_name) if is_likelihood else None], own)
            line = substitute(line, derived)  # so that a summary sees what a derived line reads
            is_constant = scope.is_constant(line) and names(line).isdisjoint(own)  # it may be an index
            if line_name in own and (is_constant or clock.pending_where(line)):
                derived[line_name] = line
            if study.can_end_early(spec):
                clock.check_summaries(line)
            if calls(line, "pending", *OVER_PARTICIPANTS):
                lines[line_name] = clock.written_out(line)
    rows = spec.rows
    with mistakes.at(*where, "rows"):
        if rows is not None:
            clock.check_reads([rows])
            rows = clock.written_out(_only_lost(rows, clock) if not spec.code else rows)
            scope.single(rows, "`rows`", rows=True)
    return spec.model_copy(update={"rows": rows} | ({"model": lines} if spec.model else {}))


def _only_lost(rows: Node, clock: Clock) -> Node:
    """Make `missing(y)` false while `y` is pending: its participant is still in the trial, and is counted."""

    def change(part: Node) -> Node | None:
        pending = clock.passed_over(part) if is_call(part, "missing") else None
        return Call("and", (part, Call("not", (pending,)))) if pending else None

    return rewrite(rows, change)


def with_pending_rows(
    program: Program, terms: Iterable[Term], clock: Clock, model: Scope
) -> tuple[Program, Node | None]:
    """Return a program whose likelihoods leave out pending values, with any condition on all its rows.

    Where every likelihood waits for the same participants, and nothing else in the fit runs over
    participants, it is enough to leave them out of the data. Otherwise each likelihood gets a `rows=` of its
    own.
    """
    waiting = {line.name: _waits_where(line, clock) for line in program.likelihoods if line.axes.rows}
    if not any(waiting.values()):
        return program, None
    evaluated = [*program.derived.values(), *(prior.distribution for prior in program.priors.values())]
    evaluated += [node for likelihood in program.likelihoods for node in likelihood.nodes]
    evaluated += [term.node for term in terms if term.function == "P"]
    condition, *others = set(waiting.values())
    has_summaries = any(calls(node, *OVER_PARTICIPANTS) for node in evaluated)
    if condition and not others and model.axes(condition).size is None and not has_summaries:
        return program, Call("not", (condition,))
    restricted = replace(program, likelihoods=list(program.likelihoods), inputs=dict(program.inputs))
    for position, likelihood in enumerate(program.likelihoods):
        pending = waiting.get(likelihood.name)
        if pending is not None:
            if model.axes(pending).size not in (None, likelihood.axes.size):
                pending = Call("any", (pending,))
            rows: Node = Call("not", (pending,))
            rows = Call("and", (rows, likelihood.rows)) if likelihood.rows else rows
            restricted.likelihoods[position] = restricted.restricted(likelihood.as_written, rows, model)
    return restricted, None


def _waits_where(likelihood: Likelihood, clock: Clock) -> Node | None:
    """Return the condition on those whom a likelihood passes over. One that says `pending` is as written."""
    nodes = [*likelihood.as_written.nodes, *([likelihood.rows] if likelihood.rows else [])]
    says_pending = not names(*nodes).isdisjoint(map(pending_name, clock.shapes))
    return either(clock.pending_where(node, censored_too=False, as_written=says_pending) for node in nodes)
