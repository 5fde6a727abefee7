"""From a study to its plans, with every mistake in it reported at once."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..study import limits
from ..study.errors import Mistakes, Problem, mistake
from ..study.generators import with_generated_truths
from ..study.load import StudyLike, load_leniently
from ..study.requirements import check_summaries
from ..study.resolve import Checked, ResolvedScenario, resolve
from ..study.scenarios import Scenario, scenarios
from ..study.schema import Study
from ..study.source import Source
from .data.supplied import read_supplied, supplied_in
from .methods.history.fitted_study import with_histories
from .methods.own_returns import has_uncalled_functions, simulated_data_sets, with_returns
from .methods.propensity.candidates import with_candidates
from .methods.propensity.plasmode import fitted_to_cohort
from .methods.table import plan_method
from .methods.weighted import with_their_candidates
from .plan import AnalysisPlan, ScenarioPlan
from .supplied import Supplied


def make_plans(given: StudyLike, folder: Path | None = None) -> tuple[Study, list[ScenarioPlan]]:
    """The study with its priors fitted, or taken from the run in `folder`, and a plan for each scenario."""
    study, problems = load_leniently(given)
    study, plans = with_histories(study, partial(_plan_scenarios, problems=problems), folder)
    if has_uncalled_functions(study):  # what they return decides their methods, and which rules they follow
        return make_plans(with_returns(study, lambda: simulated_data_sets(plans)), folder)
    return study, plans


def _plan_scenarios(study: Study, problems: list[Problem]) -> list[ScenarioPlan]:
    mistakes = Mistakes(problems)
    if study.seed is None and not any(problem.where == ("seed",) for problem in problems):
        mistakes.add("`seed` is missing", "add one, as in `seed: 1`, so that the run can be repeated")
    if not study.analyses and not study.weighting:
        mistakes.add("the study has no analysis", "add `analyses:` or `weighting:`")
    trials: list[ResolvedScenario] = []
    supplied, simulated = Supplied(), study
    by_scenario: list[Supplied] = []
    with mistakes.at():
        grid = scenarios(study)
        supplied = read_supplied(study, grid[0])
        simulated, supplied = fitted_to_cohort(study, supplied)
        by_scenario = [supplied, *(supplied_in(study, scenario, supplied) for scenario in grid[1:])]
        simulated = with_generated_truths(simulated, supplied.axes, mistakes)
        trials = _resolve_all(simulated, grid, by_scenario, mistakes)
        check_summaries(study, [scenario.values for scenario in grid], mistakes)
    plans = plans_for(simulated, trials, supplied, mistakes)
    if not supplied.generator:
        return plans
    return [  # a generator's rows, columns and truths may differ between scenarios
        replace(plan, supplied=replace(in_scenario, resampled=plan.supplied.resampled))
        for plan, in_scenario in zip(plans, by_scenario, strict=True)
    ]


def with_replicates(study: Study, replicates: int | None) -> Study:
    """The study with `--replicates`, if that is given, in place of its own."""
    if replicates is None:
        return study
    if not 1 <= replicates <= limits.REPLICATES:
        raise mistake(f"there cannot be {replicates:,} replicates", f"give from 1 to {limits.REPLICATES:,}")
    return study.model_copy(update={"replicates": replicates})


def plans_for(
    study: Study, trials: list[ResolvedScenario], supplied: Supplied, mistakes: Mistakes, real: bool = False
) -> list[ScenarioPlan]:
    """Give each analysis its engine and add the candidates, or raise all the mistakes found so far."""
    travelling = study.model_copy(update={"scenarios": {}})
    travelling._source = Source(study.source.path)
    troubled = {problem.where[:2] for problem in mistakes}
    can_plan = not any(
        place[:1] in [("scenarios",), ("parameters",), ("generate",), ("state",), ("timing",)]
        for place in troubled
    )
    plans = []
    known: dict[str, AnalysisPlan] = {}
    for trial in trials if can_plan else ():
        cells = {}
        for name, planned in trial.analyses.items():
            with mistakes.at("analyses", name):
                if name in known and known[name].resolved.program == planned.program:
                    cells[name] = replace(known[name], resolved=planned)
                elif ("analyses", name) not in troubled:
                    cells[name] = known[name] = plan_method(study, planned)
        resampled = not real and "n" in trial.scenario.values
        plans.append(
            ScenarioPlan(trial.as_simulated(travelling), trial, cells, replace(supplied, resampled=resampled))
        )
    if study.weighting:
        plans = with_their_candidates(with_candidates(plans, mistakes, real), mistakes)
    if mistakes:
        raise study.source.error(mistakes)
    return plans


def _resolve_all(
    study: Study, grid: list[Scenario], by_scenario: list[Supplied], mistakes: Mistakes
) -> list[ResolvedScenario]:
    """A mistake is reported once, and names its first scenario unless it is the same in all."""
    trials = []
    seen: dict[Problem, list[str]] = {}
    checked: Checked = {}
    for scenario, supplied in zip(grid, by_scenario, strict=True):
        found, rows = Mistakes(), supplied.generated_rows or supplied.rows
        trials.append(resolve(study, scenario, found, supplied.axes, rows, checked=checked))
        for problem in dict.fromkeys(found):
            seen.setdefault(problem, []).append(scenario.label)
    places = set()
    for problem, labels in seen.items():
        if len(labels) == len(grid):
            mistakes.append(problem)
        elif problem.where not in places:
            places.add(problem.where)
            mistakes.append(replace(problem, cause=f"{problem.cause} (in scenario {labels[0]})"))
    return trials
