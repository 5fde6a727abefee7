"""What rules read: which terms, which of the study's names, and which other rules."""

from collections.abc import Iterable
from dataclasses import replace

from calibrant.simulate.plan import AnalysisPlan
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.language.expression import Name, names, text
from calibrant.study.rules import SUMMARIES, Interim, Rule, Term, terms_in


def term_reads(planned: ResolvedAnalysis, *terms: Term) -> set[str]:
    """The study's names that terms read, beyond those behind the posterior."""
    assert planned.program
    asked = [planned.expression(x.argument) for x in terms if x.function not in (None, "predictive")]
    of_the_data = [term.node for term in terms if term.function is None]
    return (names(*asked) - planned.program.priors.keys()) | names(*of_the_data)


def predictions(planned: ResolvedAnalysis, terms: Iterable[Term]) -> dict[Term, Rule]:
    """Each `predictive(...)` among the terms, with the decision that it predicts."""
    return {term: planned.decisions[text(term.argument)] for term in terms if term.function == "predictive"}


def leading_to(planned: ResolvedAnalysis, decision: Rule) -> list[Rule]:
    """A decision, after the earlier ones that it reads."""
    decisions = list(planned.decisions.values())
    needed, found = {decision.name}, []
    for rule in reversed(decisions[: decisions.index(decision) + 1]):
        if rule.name in needed:
            needed |= names(rule.logic)
            found.append(rule)
    return found[::-1]


def with_predicted(planned: ResolvedAnalysis, rules: Iterable[Rule]) -> list[Rule]:
    """The rules, and the decisions that they predict."""
    rules = list(rules)
    predicted = predictions(planned, terms_in(rules)).values()
    return rules + [rule for decision in predicted for rule in leading_to(planned, decision)]


def brought_forward(planned: ResolvedAnalysis, look: Interim) -> list[Rule]:
    """The decisions that a stop at this look may take on its fit, after the earlier ones that they read."""
    concluding = {rule.name for rule in look.rules if rule.concludes}
    others = [rule for rule in planned.decisions.values() if concluding - {rule.name}]
    reading = [x for x in others if not all(isinstance(term.node, Name) for term in x.terms.values())]
    needed = {earlier.name for rule in reading for earlier in leading_to(planned, rule)}
    return [rule for rule in others if rule.name in needed]


def without_estimands(
    cell: AnalysisPlan, rules: Iterable[Rule], estimands: Iterable[str] = ()
) -> AnalysisPlan:
    """The cell with one try at each fit, and no estimands but these and the ones that `rules` read."""
    wanted = {*estimands, *(text(term.argument) for term in terms_in(rules) if term.function in SUMMARIES)}
    kept = {name: axes for name, axes in cell.resolved.estimands.items() if name in wanted}
    return replace(cell, resolved=replace(cell.resolved, estimands=kept), escalates=False)
