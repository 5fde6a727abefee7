"""What an analyst at a look can tell of the data to come."""

from collections.abc import Mapping, Set
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from ...study.blanks import NEVER, Blanks
from ...study.counting import Counted
from ...study.errors import mistake, placed
from ...study.forecaster import conjuncts, values_read
from ...study.language.distributions import RANDOM, without_draws
from ...study.language.evaluate import evaluate
from ...study.language.expression import (
    Node,
    calls,
    downstream,
    is_call,
    joined,
    names,
    substitute,
    text,
    upstream,
)
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.program import Likelihood
from ...study.rules import Rule, terms_in
from ...study.stages import leading_to
from ...study.timing import Clock, pending_name
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import enrols_more, predictions, term_reads
from .analysts_lines import analysts_lines
from .blank_reasons import Reasons, blanked_before, reasons_behind
from .forecasts import forecasting_analysis
from .future_refusals import (
    SECOND_MODEL,
    changes_on_a_date,
    check_blanks_by_state,
    check_copied,
    check_event_times,
    check_follow_up,
    check_no_closing_stop,
    check_set_by_entry,
    outcome_likelihoods,
)
from .planned_blanks import PlannedBlanks
from .planned_censoring import check_planned_censoring
from .set_by_row import SetByRow
from .simple_randomisation import randomised
from .unstated_plans import check_common_limit, check_planned_closing


def check_predictive(plan: ScenarioPlan, analysis: AnalysisPlan) -> None:
    """Refuse a look that predicts what this analysis cannot."""
    with placed("analyses", analysis.name):
        for term, decision in predictions(analysis.resolved, analysis.resolved.terms.values()).items():
            recipe = FutureDataRecipe(plan, analysis, decision)
            if not enrols_more(term):
                check_no_closing_stop(recipe.rules, analysis.resolved.looks)
            if clock := plan.resolved.clock:
                times = recipe.generated & clock.events.keys()
                check_planned_censoring(plan, clock, times, recipe.final)
                check_common_limit(plan, clock, times, recipe.final)
            arms = {*recipe.allocations, *recipe.rotation}
            for name in sorted(recipe.columns & recipe.missing.keys()):
                check_planned_closing(plan, name, recipe.missing[name], recipe.planned_blanks.get(name), arms)


class FutureDataRecipe:
    """Where each of the `columns` that the final analysis needs comes from, where a look has no value for it.

    The likelihoods in `outcomes` give those that are `generated`, with their `events`. `order` lists these
    and the columns that their own `lines` compute, of which the `inheriting` are blank where an analyst could
    not compute them. `allocations` go on as planned, among them the simply `randomised`. With no others, a
    `rotation` may assign the arms. The `copied` columns are those of someone enrolled so far, in the same arm
    and `groups`. An outcome is drawn only for those who meet the `eligibility`. A column's `reasons` are what
    its blanks depend on, as `dead` is for a score. `groups_of` has the groups on which each copied column
    depends, and the `dated` ones change on a date. The pace of entry depends on the `groups_of_entry`.

    `fitted_to` has the condition on those from whom each outcome is learnt, and `missing` those for blanks.
    An outcome is blank wherever one of its `blank_after` is, and under its `planned_blanks`.
    `clock` is the study's, cut down to these columns. `is_timed` says that an `end` can cut follow-up short,
    or that those who are cured are censored when the rest are in.
    """

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule) -> None:
        resolved, clock = analysis.resolved, plan.resolved.clock
        forecaster = forecasting_analysis(plan, analysis)
        self.program = forecaster.resolved.program
        if not self.program or not forecaster.traits.has_posterior:
            cause = f"`predictive` needs a Bayesian `model:` to draw futures, which `{analysis.name}` lacks"
            raise mistake(cause, "add `predict_with:`, with the lines of such a model")
        self.plan, self.analysis, self.rules = plan, analysis, leading_to(decision, resolved.decisions)
        self.final = resolved.stages[-1]
        self.outcomes = outcome_likelihoods(self.program.likelihoods, clock)
        self.is_timed = not all(end.counting.is_of_entries for end in self.final.ends) or self._can_cure()
        self.missing = plan.study.missing  # which a simulated study has written out already
        if analysis.is_real:
            self.missing = Blanks(plan.study, plan.resolved.scope, ()).conditions()
        self.events = names(*(likelihood.event for likelihood in self.outcomes.values()))
        self.generated = self.events | self.outcomes.keys()
        self.lines = lines = analysts_lines(plan, self.generated)
        self._by_row = by_row = SetByRow(plan, self.generated)
        if clock is None:
            check_follow_up(plan, self.outcomes)

        read = self._read_at_the_end(analysis, decision) | self.program.inputs.keys()
        read |= names(forecaster.resolved.spec.rows)
        timed_only = self._timed_columns(read) - read
        if clock and self.is_timed:
            read |= names(*(clock.delays.get(name) for name in read | timed_only))
            read |= names(*(position for name in timed_only for position in clock.positions_in(name)))
        if clock and (self.is_timed or clock.at_most):
            read |= timed_only & clock.censored
        if clock:  # a computed column that is pending can come only from all that it reads
            read = upstream({x: line for x, line in clock.computed.items() if x not in self.generated}, read)
        from_outcomes = self._computed_from_outcomes()
        read |= upstream(from_outcomes, read) & set(plan.resolved.columns) - (
            clock.hidden if clock else set()
        )
        stated = {name: line for name, line in lines.items() if self._is_allocation(name, line)}
        self.randomised = self._randomised(read, has_allocation=bool(stated))
        allocations = stated | self.randomised
        of_blanks = self._plan_of_blanks(read, allocations.keys())
        planned = {name: of_blanks.where(self.missing[name]) for name in sorted(read & self.missing.keys())}
        self.planned_blanks = {name: condition for name, condition in planned.items() if condition}
        read |= names(*self.planned_blanks.values()) - {"row"}  # which every future has
        given = {"row", *allocations, *([clock.entry] if clock else [])}
        order = self._order({*given, *plan.constants, *plan.study.state, *read}, given)
        computed = {name: lines[name] for name in order if name not in self.generated}
        reached = upstream(computed, read)
        needed = reached & {"row", *plan.resolved.columns}
        needed |= self._assigned_columns(allocations, reached, needed - given - set(order))

        self.order = [name for name in order if name in needed]
        self.computed = {name: computed[name] for name in self.order if name in computed}
        self.reasons = self._put_reasons_first(needed, needed - given - by_row.columns.keys())
        self.inheriting = {*self.order} - self.generated - plan.resolved.kept_complete
        self.allocations = {name: line for name, line in allocations.items() if name in needed - {*order}}
        self.rotation = by_row.rotation(self.order) if self.allocations.keys().isdisjoint(stated) else {}
        self.switches = by_row.switches(self.order)
        self.copied = sorted(needed - given - set(order))
        scalars = [x for x in (*self.copied, *self.order) if plan.resolved.scope.names[x].size is None]
        self.blank_after = {
            name: blanked_before(name, self.missing, (x for x in scalars if x != name))
            for name in self.generated & self.missing.keys()
        }
        conditions = {name: self.missing[name] for name in sorted(needed & self.missing.keys())}
        groups = by_row.groups(self.copied, [x for y in conditions.values() for x in of_blanks.others(y)])
        self.groups = {name: column for name, column in groups.items() if name not in self.rotation}
        self.groups_of = {name: by_row.groups([name], []) for name in self.copied}
        self.dated = [name for name in self.copied if changes_on_a_date(plan, name)]
        self.entry_line = plan.study.lines.get(clock.entry) if clock else None
        self.groups_of_entry = by_row.groups([], [self.entry_line]) if self.entry_line else {}
        check_copied(plan, self.copied, from_outcomes.keys(), allocations.keys())
        check_set_by_entry(plan, self.copied, needed)
        check_blanks_by_state(plan, conditions, {*allocations, *self.generated, *self.copied})
        if clock:
            check_event_times(
                clock, self.outcomes.keys(), self.missing, self.computed, self._taken_together()
            )
        self.columns = needed | {"row"}
        if clock and self.is_timed:
            self.columns |= timed_only | {clock.entry}
        self.clock = clock and _cut_down(clock, self.columns)
        self.fitted_to = _rows_of_each(self.program.likelihoods, forecaster.resolved.spec.rows)
        self.eligibility = self._eligibility(forecaster.resolved.spec.rows)

    def cohorts_of(self, time: str) -> dict[str, Array]:
        """The groups on which both an event time and the entries depend, as with external patients."""
        return {
            x: column for x, column in self._by_row.groups([time], []).items() if x in self.groups_of_entry
        }

    def _plan_of_blanks(self, read: Set[str], allocations: Set[str]) -> PlannedBlanks:
        """What is settled at entry: the arms, and the covariates that are read and never pending."""
        plan, clock = self.plan, self.plan.resolved.clock
        later = {*downstream(self.lines, self.generated), *plan.study.state, *(clock.shapes if clock else ())}
        covariates = read - later - without_draws(self.lines).keys()
        lines = {name: line for name, line in self.lines.items() if name not in self.generated}
        order_of_entry = {"row", *([clock.entry] if clock else [])}
        return PlannedBlanks(lines, order_of_entry, {*covariates, *allocations, *plan.constants})

    def _taken_together(self) -> list[Node]:
        """The expressions in which the final analysis joins columns, participant by participant."""
        program, terms = self.analysis.resolved.program, terms_in(self.rules)
        summaries = [summary for term in terms for summary in calls(term.node, *OVER_PARTICIPANTS)]
        likelihoods = [line.as_written for line in program.likelihoods] if program else []
        return [*summaries, *(node for line in likelihoods for node in (line.observed, line.event) if node)]

    def _can_cure(self) -> bool:
        """Whether an event may never come, as under a last piecewise hazard of 0, with no `at_most`."""
        clock = self.plan.resolved.clock
        times = self.outcomes.keys() & clock.events.keys() if clock and not clock.at_most else ()
        return any(self.outcomes[time].distribution.function == "piecewise_exponential" for time in times)

    def _read_at_the_end(self, analysis: AnalysisPlan, decision: Rule) -> set[str]:
        """The names that the decision, its fit and the trial's `end` read."""
        resolved, plan = analysis.resolved, self.plan
        read = names(resolved.spec.rows) | term_reads(resolved, *terms_in(self.rules))
        drawn = plan.study.parameters.keys() - plan.constants.keys() - set(resolved.spec.known)
        inputs = resolved.program.inputs.keys() if resolved.program else set()
        if read & drawn - inputs:
            cause = (
                f"`predictive({decision.name})` would read `{min(read & drawn - inputs)}`, which is not "
                "known at a look"
            )
            raise mistake(cause, "predict a decision that reads only the fit and the data")
        if any(rule.needs_fit for rule in self.rules):
            read |= self._open_to_code() if analysis.traits.code else inputs | names(resolved.fitted_rows)
        return read | names(*(end.counting.subject for end in self.final.ends if end.counting.is_of_entries))

    def _computed_from_outcomes(self) -> dict[str, Node]:
        """The lines that compute a column from an outcome that is drawn, directly or not."""
        computed = without_draws(self.lines)
        following = downstream(computed, self.generated) - self.generated
        return {name: line for name, line in computed.items() if name in following}

    def _open_to_code(self) -> set[str]:
        """The columns that a user's function gets in a future: all that a look has and that can be drawn."""
        clock = self.plan.resolved.clock
        if clock is None:
            return set(self.plan.resolved.columns)
        available = {*clock.known_at_entry, *self.generated}
        for name, line in clock.computed.items():
            if names(line) & clock.shapes.keys() <= available:
                available.add(name)
        return available

    def _timed_columns(self, read: Set[str]) -> set[str]:
        """The columns whose dates decide when the trial ends, or what is then still pending."""
        clock = self.plan.resolved.clock
        if clock is None:
            return set()
        timed = {name for name in clock.shapes if name in read or pending_name(name) in read}
        kinds = (Counted.EVENTS, Counted.OUTCOMES)
        timed |= {end.counting.column for end in self.final.ends if end.counting.kind in kinds}
        timed = upstream(clock.computed, timed) & clock.shapes.keys()
        for pair in clock.events.items():
            if not timed.isdisjoint(pair):
                timed.update(pair)
        return timed

    def _assigned_columns(self, allocations: dict[str, Node], read: Set[str], copied: Set[str]) -> set[str]:
        """The allocations that futures must make, which a real file must therefore have.

        Beside those that are read, they are the ones through which the state changes a covariate or a blank.
        """
        study = self.plan.study
        sources = upstream(study.lines, {*copied, *names(*(self.missing.get(name) for name in read))})
        by_state = {name for name, line in allocations.items() if names(line) & study.state.keys()}
        assigned = allocations.keys() & read | by_state & sources
        if absent := assigned - set(self.plan.resolved.columns):
            cause = f"`predictive` needs the column `{min(absent)}`, which assigns those still to come"
            raise mistake(cause, "add it to the file, or derive it under `columns:`")
        return assigned

    def _is_allocation(self, name: str, line: Node) -> bool:
        """Whether a line assigns a treatment: by `allocate`, or by a draw that reads only the state."""
        is_by_state = (
            bool(calls(line, *RANDOM) and names(line)) and names(line) <= self.plan.study.state.keys()
        )
        clock = self.plan.resolved.clock
        is_known_at_entry = not clock or (name in clock.known_at_entry and name != clock.entry)
        return is_known_at_entry and (is_call(line, "allocate") or is_by_state)

    def _randomised(self, read: Set[str], has_allocation: bool) -> dict[str, Node]:
        """The lines of simple randomisation, among the columns that are read and that no likelihood draws."""
        resolved = self.plan.resolved
        columns = upstream(without_draws(self.lines), read) & set(resolved.columns) - self.generated
        if resolved.clock:
            columns &= resolved.clock.known_at_entry
        lines = {name: line for name, line in self.lines.items() if name in columns}
        return randomised(self.plan, lines, [term.node for term in terms_in(self.rules)], has_allocation)

    def _order(self, in_view: Set[str], given: Set[str]) -> list[str]:
        """The outcomes and the columns that follow from what is in view, each after those that it reads."""
        needs: dict[str, set[str]] = {}
        not_computed = {*given, *self._known_despite_blanks()}
        for name, line in self.lines.items():
            is_computed = name not in not_computed and not calls(line, *RANDOM, *OVER_PARTICIPANTS)
            if is_computed and names(line) <= {*in_view, *needs}:
                needs[name] = names(line)
        needs |= self._needs_of_outcomes()
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cause = f"`predictive` cannot generate `{error.args[1][0]}`, since its likelihood depends on it"
            raise mistake(cause, "let the outcome's distribution read other columns only") from None

    def _needs_of_outcomes(self) -> dict[str, set[str]]:
        """The names from which each outcome and each event indicator is drawn."""
        needs = {}
        for name, likelihood in self.outcomes.items():
            needs[name] = names(likelihood.distribution)
            needs |= {event: {name} for event in names(likelihood.event)}
        return needs

    def _put_reasons_first(self, needed: Set[str], measurable: Set[str]) -> dict[str, Reasons]:
        """Return the reasons for blanks that a future can judge, and order each column after its own.

        As far as that allows, the columns with blanks follow in the order in which they come due.
        A reason that reads the column itself, or anything that follows from it, is hidden from an analyst.
        The `measurable` leave out the arms and what the order of entry settles, which are matched exactly.
        """
        needs = {x: names(self.lines[x]) for x in self.order if x not in self.generated}
        needs |= self._needs_of_outcomes()
        reasons = dict.fromkeys(self.order, Reasons([], [], False))
        blanked = sorted((name for name in self.order if name in self.missing), key=self._first_due)
        for name in blanked:
            known = {*needed, *self.plan.constants} - _following(needs, name)
            # A computed column inherits blanks as it is computed, and is lent only those of its own.
            own = self.plan.resolved.stated_missing.get(name, NEVER)
            condition = self.missing[name] if name in self.generated else own
            reasons[name] = reasons_behind(name, condition, self.lines, needed, known, measurable)
            needs[name] |= names(*reasons[name].questions, *reasons[name].measures)
        for position, name in enumerate(blanked):
            needs[name] |= set(blanked[:position]) - _following(needs, name)
        self.order = [name for name in TopologicalSorter(needs).static_order() if name in self.order]
        return reasons

    def _first_due(self, name: str) -> float:
        """The time from entry until some of a column is known, as far as fixed delays settle that."""
        clock, constants = self.plan.resolved.clock, self.plan.constants
        if clock is None:
            return 0.0
        delays = [clock.delays[x] for x in upstream(clock.computed, [name]) & clock.delays.keys()]
        return max(
            (evaluate(x, constants).min() for x in delays if names(x) <= constants.keys()), default=0.0
        )

    def _known_despite_blanks(self) -> set[str]:
        """The covariates that stay complete where what they are computed from is blank, and so are copied."""
        resolved = self.plan.resolved
        covariates = resolved.kept_complete - self._computed_from_outcomes().keys()
        return {name for name in covariates if names(self.lines[name]) & resolved.scope.blanked}

    def _eligibility(self, rows: Node | None) -> list[Node]:
        """The conditions of the drawing model's `rows:` that are settled before any outcome is drawn."""
        following, in_outcomes = set(self.generated), dict[str, Node]()
        for name in self.order:
            if name not in self.generated and names(self.lines[name]) & following:
                following.add(name)
                in_outcomes[name] = substitute(self.lines[name], in_outcomes)
        marks = {pending_name(name) for name in following}
        for condition in conjuncts(rows):
            selecting = values_read(substitute(condition, in_outcomes), following) & following
            if selecting:
                cause = f"`predictive` cannot follow `rows:` that select on the outcome `{min(selecting)}`"
                raise mistake(cause, f"select on a baseline column or on missing(...), or {SECOND_MODEL}")
            if calls(condition, *OVER_PARTICIPANTS):
                cause = (
                    f"`predictive` cannot follow `{text(condition)}` in `rows:`, which summarises the "
                    "participants"
                )
                raise mistake(cause, "compare with a fixed number")
        return [condition for condition in conjuncts(rows) if names(condition).isdisjoint(following | marks)]


def _following(needs: Mapping[str, Set[str]], name: str) -> set[str]:
    """Return a column, and all that need it, directly or not."""
    later = {name}
    while following := {x for x, read in needs.items() if read & later} - later:
        later |= following
    return later


def _rows_of_each(likelihoods: list[Likelihood], rows: Node | None) -> dict[str, Node | None]:
    """Return the condition on those from whom the model learns each outcome and event indicator."""
    conditions: dict[str, Node | None] = {}
    for likelihood in (likelihood for likelihood in likelihoods if likelihood.axes.rows):
        parts, written = [*conjuncts(rows), *conjuncts(likelihood.rows)], likelihood.as_written
        for name in names(written.observed, written.event):
            conditions[name] = joined("and", parts) if parts else None
    return conditions


def _cut_down(clock: Clock, columns: Set[str]) -> Clock:
    """Return the clock of a trial that has only these columns."""
    return replace(
        clock,
        delays={name: delay for name, delay in clock.delays.items() if name in columns},
        events={time: indicator for time, indicator in clock.events.items() if time in columns},
        computed={name: line for name, line in clock.computed.items() if name in columns},
        shapes={name: shape for name, shape in clock.shapes.items() if name in columns},
    )
