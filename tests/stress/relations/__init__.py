"""The table of relations: what is checked, on which designs, and for what share of the time."""

from collections.abc import Callable
from dataclasses import dataclass

from hypothesis import strategies as st

from stress.generator.populations import (
    CELLS,
    CLOCKED,
    ENUMERABLE,
    LINEAR,
    WALKABLE,
    conjugate,
    courses,
    designs,
    one_of,
    predicting_courses,
    sampled,
    visits,
    weighting,
)
from stress.relations import agreement, commands, density, interim, invariance, peeking, same_rows, walking


@dataclass(frozen=True)
class Relation:
    check: Callable
    designs: st.SearchStrategy
    share: float


# Whole runs of a sampled model fit it dozens of times in their pre-flight checks, so they are kept smaller.
FEW = {"covariates": st.integers(0, 9), "groups": st.just(1) | st.integers(1, 8), "size": 24}
ONE_CELL = {"two_scenarios": False, "second_analysis": False}
SAMPLED_RUNS = sampled(**FEW, **ONE_CELL, engine=one_of("auto", "nuts"))
IN_A_FILE = {"covariate_form": one_of("lines", "indexed", "listed"), "repeated": False}
UNWEIGHTED = {"weights": "none", "history": False}
NOT_COMPILED = conjugate() | weighting()
THREE_PARAMETERS = {"covariates": 0, "groups": 1, "size": 12}
ANY_ENGINE = one_of("auto", "importance", "nuts")
# The generator's Python estimator changes with any change to the data, even of their unit or rounding.
BUILT_IN = {"method": one_of("bayes", "data", "likelihood", "cox")}
IN_ONE_FILE = {"method": one_of("bayes", "data", "likelihood", "cox"), "two_scenarios": False}
ANY_COURSE = one_of(*[courses()] * 5, predicting_courses()).flatmap(lambda strategy: strategy)

RELATIONS = {
    "run, conjugate": Relation(commands.check_and_run, conjugate(), 6),
    "run, weighting": Relation(commands.check_and_run, weighting(), 3),
    "run, sampled": Relation(commands.check_and_run, SAMPLED_RUNS | sampled(**ONE_CELL, looks=0), 8),
    "report": Relation(commands.report, NOT_COMPILED, 6),
    "report, sampled": Relation(commands.report, SAMPLED_RUNS, 3),
    "fit": Relation(commands.fit, conjugate(**IN_A_FILE) | weighting(**IN_A_FILE), 3),
    "replay": Relation(commands.replay, NOT_COMPILED | SAMPLED_RUNS, 4),
    "solve": Relation(commands.solve, conjugate(**FEW, replicates=40) | weighting(**FEW, replicates=20), 4),
    "solve, sampled": Relation(commands.solve, sampled(**THREE_PARAMETERS, **ONE_CELL, looks=0), 2),
    "sbc": Relation(commands.sbc, conjugate(**UNWEIGHTED, replicates=100) | conjugate(replicates=100), 3),
    "sbc, sampled": Relation(commands.sbc, sampled(**FEW, **ONE_CELL, **UNWEIGHTED), 3),
    "summarize": Relation(commands.summarize, NOT_COMPILED, 2),
    "literal": Relation(invariance.literal_as_scenario_value, NOT_COMPILED, 3),
    "split": Relation(invariance.split_line, NOT_COMPILED, 3),
    "names": Relation(invariance.other_names, NOT_COMPILED, 3),
    "unit": Relation(invariance.other_unit, NOT_COMPILED, 3),
    "literal, sampled": Relation(invariance.literal_as_scenario_value, SAMPLED_RUNS, 3),
    "split, sampled": Relation(invariance.split_line, SAMPLED_RUNS, 2),
    "names, sampled": Relation(invariance.other_names, SAMPLED_RUNS, 2),
    "unit, sampled": Relation(invariance.other_unit, SAMPLED_RUNS, 4),
    "density": Relation(density.compiled_density, sampled() | sampled(**FEW) | designs(CELLS), 12),
    "engines": Relation(agreement.engines, sampled(**FEW) | designs(CELLS) | designs(LINEAR), 6),
    "quadrature, conjugate": Relation(
        agreement.quadrature, designs(CELLS, groups=one_of(1, 2)) | designs(LINEAR, THREE_PARAMETERS), 3
    ),
    "quadrature, sampled": Relation(
        agreement.quadrature, sampled(**THREE_PARAMETERS, curve="none", engine=ANY_ENGINE), 6
    ),
    "enumeration": Relation(agreement.enumeration, designs(ENUMERABLE), 3),
    "run, visits": Relation(commands.check_and_run, visits(), 3),
    "report, visits": Relation(commands.report, visits(), 1),
    "literal, visits": Relation(invariance.literal_as_scenario_value, visits(), 2),
    "split, visits": Relation(invariance.split_line, visits(), 2),
    "names, visits": Relation(invariance.other_names, visits(), 1),
    "unit, visits": Relation(invariance.other_unit, visits(), 2),
    "no peeking, visits": Relation(peeking.no_peeking, visits(accrual="poisson", looks=one_of(1, 2)), 2),
    "run, course": Relation(commands.check_and_run, ANY_COURSE, 5),
    "report, course": Relation(commands.report, ANY_COURSE, 4),
    "fit, course": Relation(interim.fit_at_a_look, courses(**IN_ONE_FILE), 3),
    "replay, course": Relation(commands.replay, ANY_COURSE, 3),
    "solve, course": Relation(commands.solve_for_threshold, courses(bounds="fixed", replicates=40), 2),
    "sbc, course": Relation(commands.sbc, courses(method="bayes", follower="none", replicates=100), 2),
    "summarize, course": Relation(commands.summarize, courses(method="bayes"), 1),
    "literal, course": Relation(invariance.literal_as_scenario_value, courses(**BUILT_IN), 2),
    "split, course": Relation(invariance.split_line, courses(**BUILT_IN), 2),
    "names, course": Relation(invariance.other_names, courses(**BUILT_IN), 2),
    "no peeking": Relation(peeking.no_peeking, courses(), 5),
    "run, clocked": Relation(commands.check_and_run, conjugate(**CLOCKED), 3),
    "no peeking, conjugate": Relation(peeking.no_peeking, conjugate(**CLOCKED), 3),
    "no peeking, sampled": Relation(peeking.no_peeking, sampled(**CLOCKED, **FEW, **ONE_CELL), 4),
    "no peeking, predictive": Relation(peeking.no_peeking, predicting_courses(), 5),
    "walker": Relation(walking.plain_walker, courses(**WALKABLE), 5),
    "idle updates": Relation(same_rows.idle_updates, courses(**BUILT_IN), 2),
    "time unit": Relation(same_rows.other_time_unit, courses(**BUILT_IN), 2),
    "batches": Relation(same_rows.any_batches, ANY_COURSE, 3),
}
