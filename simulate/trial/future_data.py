"""What an analyst at a look can tell of the participants to come, and the predictions that this rules out."""

from graphlib import CycleError, TopologicalSorter

from ...study.errors import mistake, placed
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, Name, Node, calls, is_call, names, rewrite, text, upstream
from ...study.language.functions import OVER_PARTICIPANTS
from ...study.program import Likelihood
from ...study.rules import Rule, terms_in
from ...study.stages import leading_to
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions, term_reads

BLANKS = "#missing"  # stands for any missing(...)


def check_predictive(plan: ScenarioPlan, analysis: AnalysisPlan) -> None:
    """Refuse a look that predicts what this analysis cannot."""
    resolved = analysis.resolved
    with placed("analyses", analysis.name):
        for term, decision in predictions(resolved, resolved.terms.values()).items():
            has_size = isinstance(term.node, Call) and term.node.keywords
            if has_size or resolved.spec.predict_with or resolved.spec.looks or not resolved.is_plain:
                cause = "`predictive` needs looks by participants, with no clock, `end`, state or follow-up"
                raise mistake(cause, "stop on P(...) in its place")
            FutureDataRecipe(plan, analysis, decision)


class FutureDataRecipe:
    """Where each of the `columns` that a decision reads comes from, for a future participant.

    The likelihoods in `outcomes` give those that are `generated`, with their `events`. `order` lists these
    and the columns that their own lines compute. `allocations` go on as planned. The rest are copied.
    """

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule) -> None:
        resolved, scope = analysis.resolved, plan.resolved.scope
        program = resolved.program
        if not analysis.traits.closed_form or not program:
            cause = f"`predictive` needs the conjugate engine, which `{analysis.name}` lacks: {analysis.why}"
            hint = "use a conjugate `model:` and the conjugate engine, or stop on P(...) in its place"
            raise mistake(cause, hint)
        self.plan, self.rules = plan, leading_to(decision, resolved.decisions)
        self.seeds = plan.fit_seeds(analysis)
        self.outcomes = _outcomes(program.likelihoods)
        self.events = names(*(likelihood.event for likelihood in self.outcomes.values()))
        self._check_follow_up()
        self.generated = self.events | self.outcomes.keys()
        read = {*program.inputs, *names(resolved.spec.rows), *term_reads(resolved, *terms_in(self.rules))}
        self.columns = {name for name in ("row", *plan.resolved.columns) if name in read}
        if hidden := read - {*self.columns, *scope.constants, *resolved.spec.known, *program.inputs}:
            cause = f"`predictive({decision.name})` would read `{min(hidden)}`, which is not known at a look"
            raise mistake(cause, "predict a decision that reads only the fit and the data")
        allocations = {name: line for name, line in plan.study.lines.items() if is_call(line, "allocate")}
        self.order = self._order({"row", *scope.constants, *self.columns, *allocations})
        self.conditions = {condition: self.sources(condition) for condition in _conjuncts(resolved.spec.rows)}
        for condition, sources in self.conditions.items():
            self._check_condition(condition, sources)
        # An allocation that `rows:` reads together with chance is copied, like the rest of that condition.
        mixed = [sources for sources in self.conditions.values() if not sources <= allocations.keys()]
        with_chance = set[str]().union(*mixed)
        self.allocations = {name: line for name, line in allocations.items() if name not in with_chance}

    def sources(self, node: Node) -> set[str]:
        """What a future value follows from: `row`, allocations, outcomes, copied columns and `BLANKS`."""
        blanks: dict[Node, Node] = dict.fromkeys(calls(node, "missing"), Name(BLANKS))
        sources: set[str] = set()
        for name in names(rewrite(node, blanks.get)) - self.plan.constants.keys():
            computed = name in self.order and name not in self.generated
            sources |= self.sources(self.plan.study.lines[name]) if computed else {name}
        return sources

    def _check_follow_up(self) -> None:
        """Future censoring is drawn from that seen so far, so it must not depend on the order of entry."""
        for name, likelihood in self.outcomes.items():
            if likelihood.event and "row" in upstream(
                self.plan.study.lines, names(likelihood.event) | {name}
            ):
                cause = (
                    f"`predictive` cannot tell how long future participants are followed: `{name}` depends "
                    "on `row`"
                )
                raise mistake(cause, "give everyone the same follow-up, or stop on P(...) in its place")

    def _order(self, in_view: set[str]) -> list[str]:
        """The outcomes and the columns that follow from what is in view, each after those that it reads."""
        needs: dict[str, set[str]] = {}
        for name, line in self.plan.study.lines.items():
            if names(line) <= in_view | needs.keys() and not calls(line, *RANDOM, *OVER_PARTICIPANTS):
                needs[name] = names(line)
        for name, likelihood in self.outcomes.items():
            needs[name] = names(likelihood.distribution)
            needs |= {event: {name} for event in names(likelihood.event)}
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cause = f"`predictive` cannot generate `{error.args[1][0]}`, since its likelihood depends on it"
            raise mistake(cause, "let the outcome's distribution read other columns only") from None

    def _check_condition(self, condition: Node, sources: set[str]) -> None:
        """A condition of `rows:` must be decided by the design, or hold for any copy of an analysed row."""
        if both := sources & self.generated:
            cause = f"`predictive` cannot follow `rows:` that select on the outcome `{min(both)}`"
            raise mistake(cause, "select on a baseline column, or on missing(...)")
        start = f"`predictive` cannot follow `{text(condition)}` in `rows:`"
        if calls(condition, *OVER_PARTICIPANTS):
            raise mistake(f"{start}, which summarises the participants", "compare with a fixed number")
        if "row" in sources and len(sources) > 1:
            hint = "give what follows from `row` a condition of its own, joined to the rest by `and`"
            raise mistake(f"{start}, which depends on both `row` and chance", hint)


def _conjuncts(rows: Node | None) -> list[Node]:
    if is_call(rows, "and"):
        return [condition for part in rows.args for condition in _conjuncts(part)]
    return [] if rows is None else [rows]


def _outcomes(likelihoods: list[Likelihood]) -> dict[str, Likelihood]:
    outcomes = {}
    for likelihood in likelihoods:
        if not likelihood.axes.rows:
            continue
        if likelihood.rows:
            cause = f"`predictive` cannot follow `rows=` on the likelihood `{likelihood.name}`"
            raise mistake(cause, "use the analysis's `rows:`, or stop on P(...) in its place")
        column = likelihood.observed.id if isinstance(likelihood.observed, Name) else None
        if column is None or column in outcomes or not isinstance(likelihood.event, Name | None):
            cause = f"`predictive` cannot tell which column the likelihood `{likelihood.name}` would generate"
            hint = "give each outcome and each `event=` a column of its own, with one likelihood"
            raise mistake(cause, hint)
        outcomes[column] = likelihood
    return outcomes
