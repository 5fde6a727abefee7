"""What rules read: which terms, which of the study's names, and which other rules."""

from collections.abc import Iterable
from dataclasses import replace

from ..study.analysis import ResolvedAnalysis
from ..study.language.expression import Call, is_call, names, text
from ..study.rules import SUMMARIES, Rule, Term, terms_in
from ..study.stages import leading_to
from .plan import AnalysisPlan


def term_reads(planned: ResolvedAnalysis, *terms: Term) -> set[str]:
    """The study's names that terms read, beyond those behind the posterior."""
    asked = [
        planned.expression(x.argument) for x in terms if x.function not in (None, "predictive", "output")
    ]
    of_the_data = [term.node for term in terms if term.function is None]
    parameters = planned.program.priors.keys() if planned.program else planned.estimands.keys()
    return (names(*asked) - parameters) | names(*of_the_data)


def predictions(planned: ResolvedAnalysis, terms: Iterable[Term]) -> dict[Term, Rule]:
    """Each `predictive(...)` among the terms, with the decision that it predicts."""
    return {term: planned.decisions[text(term.argument)] for term in terms if term.function == "predictive"}


def enrols_more(prediction: Term) -> bool:
    """Whether a `predictive(...)` goes on enrolling, as it does unless it says `n=count()`."""
    assert isinstance(prediction.node, Call)
    return not is_call(prediction.node.keyword("n"), "count")


def with_predicted(planned: ResolvedAnalysis, rules: Iterable[Rule]) -> list[Rule]:
    """The rules, and the decisions that they predict."""
    rules = list(rules)
    predicted = predictions(planned, terms_in(rules)).values()
    return rules + [rule for decision in predicted for rule in leading_to(decision, planned.decisions)]


def without_estimands(
    cell: AnalysisPlan, rules: Iterable[Rule], estimands: Iterable[str] = ()
) -> AnalysisPlan:
    """The cell with one try at each fit, and no estimands but these and the ones that `rules` read."""
    wanted = {*estimands, *(term.subject for term in terms_in(rules) if term.function in SUMMARIES)}
    kept = {name: axes for name, axes in cell.resolved.estimands.items() if name in wanted}
    return replace(cell, resolved=replace(cell.resolved, estimands=kept), escalates=False)
