"""A quick, seeded slice of what `make stress` tries."""

from collections import Counter

import pytest
from hypothesis import strategies as st

from stress import findings
from stress.attempt import FINDING, RAN, attempt
from stress.generator.populations import (
    CELLS,
    LINEAR,
    WALKABLE,
    courses,
    designs,
    one_of,
    sample,
    sampled,
    weighting,
)
from stress.relations import BUILT_IN, RELATIONS, THREE_PARAMETERS

SEED = 1
SMALL = {
    "covariates": st.integers(0, 3),
    "groups": st.integers(1, 4),
    "size": 12,
    "replicates": 7,
    "two_scenarios": False,
}
CONJUGATE = designs(CELLS, SMALL) | designs(LINEAR, SMALL)
MIXED = CONJUGATE | weighting(**SMALL)
ONE_CELL = {"two_scenarios": False, "second_analysis": False}
SMALL_COURSE = {"size": 12, "replicates": 5, "two_scenarios": False}

# By relation: its designs, if the usual ones would be too slow here, and how many are tried.
QUICK = {
    "run, conjugate": (CONJUGATE, 6),
    "run, weighting": (weighting(**SMALL), 2),
    "report": (designs(CELLS, SMALL, ONE_CELL), 1),
    "fit": (designs(CELLS, SMALL, repeated=False), 4),
    "replay": (weighting(**SMALL), 1),
    "solve": (designs(CELLS, SMALL, groups=one_of(1, 2), looks=0, replicates=40), 3),
    "sbc": (designs(LINEAR, SMALL, ONE_CELL, weights="none", history=False, replicates=100), 1),
    "summarize": (designs(CELLS, SMALL, seed=st.integers(0, 999).map(lambda seed: 2 * seed)), 3),
    "literal": (MIXED, 3),
    "split": (MIXED, 3),
    "names": (MIXED, 3),
    "unit": (MIXED, 3),
    "quadrature, conjugate": (None, 8),
    "enumeration": (None, 8),
    "run, course": (courses(**SMALL_COURSE), 2),
    "fit, course": (courses(**SMALL_COURSE, method=one_of("bayes", "data")), 3),
    "no peeking": (courses(**SMALL_COURSE, looks=one_of(1, 2, 3)), 16),
    "no peeking, predictive": (None, 6),
    "walker": (courses(**WALKABLE | SMALL_COURSE), 20),
    "idle updates": (courses(**SMALL_COURSE, **BUILT_IN, looks=2), 8),
    "time unit": (courses(**SMALL_COURSE, **BUILT_IN), 8),
    "batches": (courses(**SMALL_COURSE), 6),
}
# Compiling takes most of the time, so one sampled model serves several relations.
ONE_MODEL = sampled(
    **THREE_PARAMETERS, **ONE_CELL, family="weibull", censored=True, repeated=False, curve="none"
)


def outcome_of(relation, design, folder):
    folder.mkdir()
    outcome = attempt(relation, design, folder)
    assert outcome.status != FINDING, f"{findings.chosen(design)} in {folder}\n{outcome.detail}"
    return outcome.status


@pytest.mark.parametrize("relation", QUICK)
def test_a_relation_holds_on_studies_that_need_no_compiler(relation, tmp_path):
    strategy, count = QUICK[relation]
    chosen = sample(RELATIONS[relation].designs if strategy is None else strategy, SEED, count)
    statuses = Counter(outcome_of(relation, design, tmp_path / str(i)) for i, design in enumerate(chosen))
    assert statuses[RAN] >= count / 2, statuses


@pytest.mark.parametrize("relation", ["density", "quadrature, sampled", "engines"])
def test_a_relation_holds_on_a_sampled_model(relation, tmp_path):
    (design,) = sample(ONE_MODEL, SEED, 1)
    assert outcome_of(relation, design, tmp_path / "study") == RAN
