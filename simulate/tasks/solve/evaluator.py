"""A study's required figures at other values of one scenario name: exact where possible, else simulated."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

import pyarrow as pa

from ....diagnostics.montecarlo import MonteCarloEstimate
from ....diagnostics.performance import both
from ....results import stored_analysis as cells
from ....results.agreement import disagrees
from ....results.manifest import CellEntry, Record
from ....results.requirements import Verdict, applies, binds, judge
from ....results.rows import CellRows, stem
from ....results.stored_analysis import Key
from ....results.trust import figure_to_judge
from ....study.errors import mistake
from ....study.language.expression import downstream, names
from ....study.scenarios import spell
from ....study.schema import Requirement, Study
from ...data.generate import preflight_trials
from ...exact.operating_characteristics import exact_values
from ...plan import ScenarioPlan
from ...planning import make_plans
from ...preflight import checks
from ...preflight.prepare import PreflightResult, prepare
from ...rule_dependencies import with_predicted
from ...running.execute import smallest_job, work
from ...running.pool import Pool
from .thresholds import FittedThroughout, fit_throughout

type Rows = Callable[[ScenarioPlan, list[str]], dict[str, pa.Table]]

JOBS_PER_WORKER = 4


@dataclass(frozen=True)
class RequiredValue:
    """One required figure. `number` counts the requirements from 1, and `place` the scenarios from 0."""

    number: int
    requirement: Requirement
    place: int
    scenario: str
    analysis: str
    exact: float
    figure: MonteCarloEstimate = MonteCarloEstimate()  # noqa: RUF009

    @property
    def identity(self) -> tuple[int, int, str, bool]:
        return self.number, self.place, self.analysis, self.requirement.at_least is None

    def sides(self) -> Iterator["RequiredValue"]:
        for limit, other in (("at_least", "at_most"), ("at_most", "at_least")):
            if getattr(self.requirement, limit) is not None:
                yield replace(self, requirement=self.requirement.model_copy(update={other: None}))

    @property
    def value(self) -> float:
        return self.figure.value if math.isnan(self.exact) else self.exact

    @property
    def verdict(self) -> Verdict:
        return judge(self.figure, self.requirement.at_least, self.requirement.at_most, self.exact)

    @property
    def is_exact(self) -> bool:
        return not math.isnan(self.exact)

    @property
    def worst(self) -> float:
        """For a finding with one limit: the figure itself, with the unknown replicates against it."""
        if self.is_exact:
            return self.exact
        figure = self.figure.trusted or self.figure
        down, up = figure.extremes or (figure, figure)
        if not figure.used and self.requirement.measure in ("rate", "coverage"):
            return 1.0 if self.requirement.at_least is None else 0.0
        return up.value if self.requirement.at_least is None else down.value

    @property
    def meets(self) -> bool:
        """Whether `worst` is within the limit, whatever its Monte Carlo error."""
        verdict = judge(MonteCarloEstimate(), self.requirement.at_least, self.requirement.at_most, self.worst)
        return verdict.verdict == "holds"


class RequirementEvaluator:
    """Every value is tried on the same random numbers.

    Where the name is a threshold alone, the trials are fitted once, at every look, and judged anew.
    """

    def __init__(
        self, study: Study, plans: Sequence[ScenarioPlan], name: str, count: int, pool: Pool
    ) -> None:
        self.study, self.name, self.count, self.pool = study, name, count, pool
        grid = [x.resolved.scenario.values for x in plans]
        needed = [values for values in grid if any(applies(each, values) for each in study.require)]
        self.grid = list({repr(sorted({**x, name: 0}.items())): x for x in needed}.values())
        self.is_threshold = _is_threshold(study, plans, name)
        self._prepared: list[ScenarioPlan] = []
        self._kept: dict[tuple[int, str], FittedThroughout] = {}
        self._found: dict[float, list[RequiredValue]] = {}
        self._integrals: checks.Integrals = {}

    def prepare(self, value: float) -> PreflightResult:
        """Run the pre-flight checks at one value. The engines that they settle serve at every other."""
        prepared = prepare(self.study, self.plans(value), self.pool)
        self._prepared = prepared.plans
        return prepared

    def __call__(self, value: float) -> list[RequiredValue]:
        """Each required figure. One that has two limits is there once for each."""
        if value not in self._found:
            found: list[RequiredValue] = []
            for place, plan in enumerate(self.plans(value)):
                required = list(self._required(place, plan))
                rows = partial(self._rejudged, place) if self.is_threshold else self._simulated
                found += [each for each in required if not math.isnan(each.exact)]
                found += self._measured(plan, [each for each in required if math.isnan(each.exact)], rows)
            for number in set(range(1, len(self.study.require) + 1)) - {each.number for each in found}:
                cause = f"the requirement matches no row when `{self.name}` is {spell(value)}"
                raise mistake(cause, "require a figure that every value has", ("require", number - 1))
            self._found[value] = [side for each in found for side in each.sides()]
        return self._found[value]

    def fresh(self, value: float) -> list[RequiredValue]:
        """Every figure simulated on replicates that the search did not see, beside its exact value."""
        seed = self._prepared[0].data_seeds.integer("confirmation", size=6)
        found: list[RequiredValue] = []
        for place, plan in enumerate(self.plans(value, seed=seed, random_numbers="independent")):
            found += self._measured(plan, list(self._required(place, plan)), self._simulated)
        return found

    def plans(self, value: float, **settings: object) -> list[ScenarioPlan]:
        grid = [
            {
                name: [list(x) if isinstance(x, tuple) else x]
                for name, x in {**values, self.name: value}.items()
            }
            for values in self.grid
        ]
        changes = {"scenarios": grid, "require": [], "combine": {}, "random_numbers": "common"}
        plans = make_plans(self.study.model_copy(update=changes | settings))[1]
        for plan in plans:
            preflight_trials(plan)  # an exact value does not check that the scenario can be generated
        for place, settled in enumerate(self._prepared):
            own = plans[place].analyses.items()
            engines = {name: replace(cell, engine=settled.analyses[name].engine) for name, cell in own}
            plans[place] = replace(plans[place], analyses=engines)
        return plans

    def _exact_values(self, plan: ScenarioPlan, analysis: str) -> list[Record]:
        required = {stem(requirement.quantity) for requirement in self.study.require}
        return exact_values(
            plan, plan.analyses[analysis], estimands=not required.isdisjoint(self.study.estimands)
        )

    def _required(self, place: int, plan: ScenarioPlan) -> Iterator[RequiredValue]:
        """One scenario's required figures, each with its exact value if it has one."""

        @cache
        def exact(name: str) -> dict[Key, float]:
            listed = self._exact_values(plan, name) if name in self.study.analyses else []
            return {Key(each["quantity"], each["measure"]): each["value"] for each in listed}

        for number, each in enumerate(self.study.require, 1):
            for name, cell in plan.analyses.items() if applies(each, self.grid[place]) else ():
                if binds(self.study, each, name, cell.resolved.estimands):
                    yield RequiredValue(
                        number, each, place, plan.label, name, exact(name).get(_key(each), math.nan)
                    )

    def _measured(
        self, plan: ScenarioPlan, wanted: list[RequiredValue], rows: Rows
    ) -> Iterator[RequiredValue]:
        """The findings of one scenario, with their simulated figures."""
        if not wanted:
            return
        every = any(each.requirement.subset == "common" for each in wanted)
        analyses = [*plan.analyses] if every else [*dict.fromkeys(each.analysis for each in wanted)]
        fixed, tables = checks.settle_truths(plan, self._integrals)
        made = rows(replace(plan, truths=fixed), analyses)
        compared = {each.analysis for each in wanted if each.is_exact}
        exact = {name: self._exact_values(plan, name) if name in compared else [] for name in analyses}
        opened = {x: _as_cell(plan, x, made[x], {**tables, "exact": exact[x]}) for x in analyses}
        for cell in opened.values():
            cell.common = both(*(other.converged for other in opened.values()))
        for each in wanted:
            cell, key = opened[each.analysis], _key(each.requirement)
            if not math.isnan(each.exact) and disagrees(cell, key, each.exact, len(wanted), plan.resolved.n):
                cause = (
                    f"the simulated `{key.quantity}` `{key.measure}` is not its exact value at {plan.label}"
                )
                raise mistake(cause, "this is a fault in Calibrant; rely on neither")
            if key not in cell.keys():  # noqa: SIM118
                cause = f"`{each.analysis}` has no `{key.quantity}` `{key.measure}` at {plan.label}"
                hint = "require a figure that every value has, or add `analysis:` or `where:`"
                raise mistake(cause, hint, ("require", each.number - 1))
            yield replace(each, figure=figure_to_judge(self.study, cell, key))

    def _simulated(self, plan: ScenarioPlan, analyses: list[str]) -> dict[str, pa.Table]:
        parts = [tables for tables, _ in self._in_pieces(work, plan, analyses)]
        return {x: pa.concat_tables([part[x] for part in parts], promote_options="default") for x in analyses}

    def _rejudged(self, place: int, plan: ScenarioPlan, analyses: list[str]) -> dict[str, pa.Table]:
        """The rows that the loop gives under this plan's thresholds, from fits that are made only once."""
        new = [name for name in analyses if (place, name) not in self._kept]
        if new:
            parts = [part for piece in self._in_pieces(fit_throughout, plan, new) for part in piece]
            for name in new:
                self._kept[place, name] = FittedThroughout.joined([part[name] for part in parts])
        return {name: self._kept[place, name].rows(plan, plan.analyses[name]) for name in analyses}

    def _in_pieces[T](
        self,
        function: Callable[[ScenarioPlan, Sequence[str], int, int], T],
        plan: ScenarioPlan,
        analyses: list[str],
    ) -> list[T]:
        unit = smallest_job(plan, analyses)
        step = unit * math.ceil(self.count / (unit * JOBS_PER_WORKER * self.pool.size()))
        edges = [*range(0, self.count, step), self.count]
        done = self.pool.run((function, plan, (analyses, *each)) for each in pairwise(edges))
        return [result for _, result in sorted(done, key=lambda pair: pair[0][2][1])]


def _is_threshold(study: Study, plans: Sequence[ScenarioPlan], name: str) -> bool:
    """Whether the name is read by the logic of rules alone, so that it changes neither the data nor a fit."""
    if name == "n" or study.weighting or not isinstance(study.generate, dict):
        return False
    follows = downstream(study.parameters, [name])
    if any(not follows <= {name, *plan.constants} for plan in plans):
        return False
    nodes = [*study.lines.values(), *study.missing.values(), *(at for look in study.looks for at in look.at)]
    nodes += [node for each in study.estimands.values() for node in (each.truth, each.definition) if node]
    for cell in plans[0].analyses.values():
        planned, rules = cell.resolved, [*cell.resolved.rules]
        nodes += [*(planned.spec.model or {}).values(), *(term.node for term in planned.terms.values())]
        nodes += [rule.logic for rule in with_predicted(planned, rules)[len(rules) :]]
        if follows & {*planned.spec.known, *names(planned.spec.rows)}:
            return False
    return not follows & names(*nodes)


def _key(requirement: Requirement) -> Key:
    return Key(requirement.quantity, requirement.measure, requirement.subset)


class _InMemory(CellRows):
    def __init__(self, table: pa.Table) -> None:
        self.table, self.count, self.schema = table, table.num_rows, table.schema

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        yield self.table.select([x for x in self.schema.names if columns is None or x in columns])


def _as_cell(
    plan: ScenarioPlan, name: str, table: pa.Table, tables: Mapping[str, list[Record]]
) -> cells.StoredAnalysis:
    cell = plan.analyses[name]
    place = {"key": "", "scenario": plan.label, "analysis": name}
    entry = CellEntry(
        **place, kind=cell.traits.kind, estimator=cell.resolved.spec.estimator, engine=cell.engine
    )
    return cells.StoredAnalysis(_InMemory(table), entry, tables)
