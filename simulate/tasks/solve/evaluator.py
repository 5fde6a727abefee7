"""A study's required figures at other values of one scenario name: exact where possible, else simulated."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pyarrow as pa

from ....diagnostics.performance import both
from ....results.agreement import disagrees
from ....results.quantities import Quantity
from ....results.records import ExactValue, Tables
from ....results.requirements import applies, binds, limits_on
from ....results.rows import AnalysisRows
from ....results.stored_analysis import Key, StoredAnalysis
from ....results.trust import figure_to_judge
from ....study.errors import mistake
from ....study.scenarios import spell
from ....study.schema import Study
from ...data.generate import preflight_trials
from ...exact.operating_characteristics import exact_values
from ...plan import ScenarioPlan
from ...planning import make_plans
from ...preflight.checks import Integrals, settle_truths
from ...preflight.prepare import PreflightResult, prepare
from ...running.execute import smallest_job, work
from ...running.pool import Job, Pool
from ...running.record import describe_analysis
from .required_value import RequiredValue
from .thresholds import FittedThroughout, fit_throughout, is_threshold

type RowSource = Callable[[ScenarioPlan, list[str]], dict[str, pa.Table]]  # the rows of the named analyses

JOBS_PER_WORKER = 4  # so that a worker which finishes early finds more to do


class RequirementEvaluator:
    """Gives the required figures when the scenario value `name` is changed.

    Every value is tried on the same random numbers, so a figure moves with the value and not with the noise.
    Where the name is a threshold alone, the trials are fitted once, at every look, and only judged anew.
    """

    def __init__(
        self, study: Study, plans: Sequence[ScenarioPlan], name: str, replicates: int, pool: Pool
    ) -> None:
        self.study, self.name, self.replicates, self.pool = study, name, replicates, pool
        self.is_threshold = is_threshold(study, plans, name)

        # The scenarios that some requirement is about. Those that differ only in `name` become one.
        distinct = {}
        for plan in plans:
            values = plan.resolved.scenario.values
            if any(applies(requirement, values) for requirement in study.require):
                distinct[repr(sorted({**values, name: 0}.items()))] = values
        self._scenarios = list(distinct.values())

        self._prepared: list[ScenarioPlan] = []
        self._fitted: dict[tuple[int, str], FittedThroughout] = {}  # by scenario position and analysis
        self._evaluated: dict[float, list[RequiredValue]] = {}
        self._integrals: Integrals = {}

    def prepare(self, value: float) -> PreflightResult:
        """Run the pre-flight checks at one value. The engines that they settle serve at every other."""
        prepared = prepare(self.study, self._plans(value), self.pool)
        self._prepared = prepared.plans
        return prepared

    def at(self, value: float) -> list[RequiredValue]:
        """Each required figure at this value. One that has two limits is there once for each."""
        if value not in self._evaluated:
            figures: list[RequiredValue] = []
            for position, plan in enumerate(self._plans(value)):
                required = self._required(position, plan)
                source = partial(self._rejudged, position) if self.is_threshold else self._simulated
                figures += [figure for figure in required if figure.is_exact]
                figures += self._measured(
                    plan, [figure for figure in required if not figure.is_exact], source
                )
            self._refuse_unmatched(figures, value)
            self._evaluated[value] = [side for figure in figures for side in figure.sides()]
        return self._evaluated[value]

    def on_fresh_replicates(self, value: float) -> list[RequiredValue]:
        """Every figure simulated on replicates that the search did not see, beside its exact value."""
        seed = self._prepared[0].data_seeds.integer("confirmation", size=6)
        figures: list[RequiredValue] = []
        for position, plan in enumerate(self._plans(value, seed=seed, random_numbers="independent")):
            figures += self._measured(plan, self._required(position, plan), self._simulated)
        return figures

    def _plans(self, value: float, **settings: object) -> list[ScenarioPlan]:
        """The scenarios at this value, fitted and predicted as the pre-flight checks settled."""
        grids = []
        for values in self._scenarios:
            levels = {**values, self.name: value}.items()
            grids.append(
                {name: [list(level) if isinstance(level, tuple) else level] for name, level in levels}
            )
        changes = {"scenarios": grids, "require": [], "combine": {}, "random_numbers": "common"}
        _, plans = make_plans(self.study.model_copy(update=changes | settings))
        for plan in plans:
            preflight_trials(plan)  # an exact value does not check that the scenario can be generated
        for position, settled in enumerate(self._prepared):
            analyses = {
                name: analysis.settled_as(settled.analyses[name])
                for name, analysis in plans[position].analyses.items()
            }
            plans[position] = replace(plans[position], analyses=analyses)
        return plans

    def _refuse_unmatched(self, figures: Sequence[RequiredValue], value: float) -> None:
        """Refuse a requirement that binds no analysis of any scenario, which would pass for being met."""
        matched = {figure.number for figure in figures}
        for position in range(len(self.study.require)):
            if position + 1 not in matched:
                cause = f"the requirement matches no row when `{self.name}` is {spell(value)}"
                raise mistake(cause, "require a figure that every value has", ("require", position))

    def _exact_values(self, plan: ScenarioPlan, name: str) -> list[ExactValue]:
        """An analysis's exact values. Those of its estimands are worked out only if one is required."""
        if name not in self.study.analyses:
            return []
        required = {Quantity.from_stored(requirement.quantity).name for requirement in self.study.require}
        return exact_values(
            plan, plan.analyses[name], estimands=not required.isdisjoint(self.study.estimands)
        )

    def _required(self, position: int, plan: ScenarioPlan) -> list[RequiredValue]:
        """One scenario's required figures, each with its exact value if it has one."""
        required = []
        for number, stated in enumerate(self.study.require, 1):
            if not applies(stated, self._scenarios[position]):
                continue
            for name, analysis in plan.analyses.items():
                limits = limits_on(self.study, stated, name)
                if limits and binds(self.study, stated, name, analysis.resolved.estimands):
                    required.append(RequiredValue(number, limits, position, plan.label, name))
        exact = {
            (name, Key(record.quantity, record.measure)): record.value
            for name in _analyses_of(required)
            for record in self._exact_values(plan, name)
        }
        return [
            replace(figure, exact=exact.get((figure.analysis, figure.key), math.nan)) for figure in required
        ]

    def _measured(
        self, plan: ScenarioPlan, required: list[RequiredValue], source: RowSource
    ) -> Iterator[RequiredValue]:
        """One scenario's required values, with their simulated figures.

        A figure that also has an exact value must agree with it, as it must in a run.
        """
        if not required:
            return
        analyses = self._summarisable(plan, required, source)
        for figure in required:
            analysis, key = analyses[figure.analysis], figure.key
            subject = f"`{key.quantity}` `{key.measure}`"
            if figure.is_exact and disagrees(analysis, key, figure.exact, len(required), plan.resolved.n):
                cause = f"the simulated {subject} is not its exact value at {plan.label}"
                raise mistake(cause, "this is a fault in Calibrant; rely on neither")
            if key not in analysis.keys():  # noqa: SIM118
                cause = f"`{figure.analysis}` has no {subject} at {plan.label}"
                hint = "require a figure that every value has, or add `analysis:` or `where:`"
                raise mistake(cause, hint, ("require", figure.number - 1))
            yield replace(figure, figure=figure_to_judge(self.study, analysis, key))

    def _summarisable(
        self, plan: ScenarioPlan, required: list[RequiredValue], source: RowSource
    ) -> dict[str, StoredAnalysis]:
        """The rows that these figures need, in the form from which a run's figures are summarised.

        The subset `common` holds the replicates in which every analysis converged, and so needs them all.
        """
        needs_all = any(figure.requirement.subset == "common" for figure in required)
        names = list(plan.analyses) if needs_all else _analyses_of(required)
        truths, tables = settle_truths(plan, self._integrals)
        rows = source(replace(plan, truths=truths), names)
        with_exact = {figure.analysis for figure in required if figure.is_exact}
        analyses = {}
        for name in names:
            exact = Tables(exact=self._exact_values(plan, name) if name in with_exact else [])
            analyses[name] = as_stored_analysis(plan, name, rows[name], exact + tables)
        common = both(*(analysis.converged for analysis in analyses.values()))
        for analysis in analyses.values():
            analysis.common = common
        return analyses

    def _simulated(self, plan: ScenarioPlan, names: list[str]) -> dict[str, pa.Table]:
        """The rows of trials that are simulated and fitted anew."""
        pieces = self._in_pieces(work, plan, names)
        return {
            name: pa.concat_tables([piece.rows[name] for piece in pieces], promote_options="default")
            for name in names
        }

    def _rejudged(self, position: int, plan: ScenarioPlan, names: list[str]) -> dict[str, pa.Table]:
        """The rows that the loop gives under this plan's thresholds, from fits that are made only once."""
        unfitted = [name for name in names if (position, name) not in self._fitted]
        if unfitted:
            batches = [batch for piece in self._in_pieces(fit_throughout, plan, unfitted) for batch in piece]
            for name in unfitted:
                self._fitted[position, name] = FittedThroughout.joined([batch[name] for batch in batches])
        return {name: self._fitted[position, name].rows(plan, plan.analyses[name]) for name in names}

    def _in_pieces[T](
        self,
        function: Callable[[ScenarioPlan, Sequence[str], int, int], T],
        plan: ScenarioPlan,
        names: list[str],
    ) -> list[T]:
        """Share the replicates among the workers, and return the results in the replicates' order."""
        unit = smallest_job(plan, names)
        step = unit * math.ceil(self.replicates / (unit * JOBS_PER_WORKER * self.pool.size()))
        edges = [*range(0, self.replicates, step), self.replicates]
        jobs = (Job(function, plan, (names, start, stop), start) for start, stop in pairwise(edges))
        by_start = {job.subject: result for job, result in self.pool.run(jobs)}
        return [by_start[start] for start in sorted(by_start)]


def _analyses_of(figures: Sequence[RequiredValue]) -> list[str]:
    return list(dict.fromkeys(figure.analysis for figure in figures))


class _InMemory(AnalysisRows):
    """Rows that are never written to a file."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.count, self.schema = table, table.num_rows, table.schema

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        yield self.table.select([name for name in self.schema.names if columns is None or name in columns])


def as_stored_analysis(plan: ScenarioPlan, name: str, rows: pa.Table, tables: Tables) -> StoredAnalysis:
    return StoredAnalysis(_InMemory(rows), describe_analysis(plan, plan.analyses[name]), tables)
