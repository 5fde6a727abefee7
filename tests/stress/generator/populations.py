"""Hypothesis strategies for designs, and seeded samples from them."""

import random
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from stress.generator.design import Design
from stress.generator.families import (
    CELL_PRIORS,
    CONJUGATE_REAL_PRIORS,
    FAMILIES,
    POSITIVE_PRIORS,
    REAL_PRIORS,
)


def one_of(*values):
    return st.sampled_from(values)


SOMETIMES = one_of(False, False, True)
POSITIONS = st.lists(st.integers(0, 9999), max_size=4).map(tuple)
SIMPLEST = 50  # Hypothesis keeps at most this many of its first examples small
UNITS = (1e-4, 1e-2, 30.0, 1e3, 1e5)

# The choices that every population starts from. A new field of `Design` gets its strategy here.
CHOICES = {
    "seed": st.integers(0, 10**6),
    "unit": one_of(1.0, 1.0, *UNITS),
    "size": one_of(12, 24, 60),
    "allocation": one_of("blocks", "unequal", "coin", "strata"),
    "covariates": st.just(0) | st.integers(1, 9) | st.integers(1, 100),
    "covariate_form": one_of("lines", "indexed", "listed", "vector"),
    "groups": st.just(1) | st.integers(2, 5) | st.integers(1, 60),
    "design_prior": SOMETIMES,
    "censored": SOMETIMES,
    "repeated": one_of(False, False, False, True),
    "weights": one_of("none", "none", "constant", "column"),
    "history": SOMETIMES,
    "rows": SOMETIMES,
    "missing": one_of("none", "none", "at_random", "by_outcome"),
    "cell_prior": one_of(*CELL_PRIORS),
    "vector_estimand": st.booleans(),
    "definition": SOMETIMES,
    "second_analysis": SOMETIMES,
    "estimator": one_of("mean", "median"),
    "level": one_of(0.95, 0.9, 0.8),
    "threshold": one_of(0.9, 0.5, 0.975),
    "looks": one_of(0, 0, 1, 2),
    "futility": one_of("none", "below", "at_most", "estimate"),
    "explicit_stops": st.booleans(),
    "more_decisions": SOMETIMES,
    "subsets": SOMETIMES,
    "requirements": st.booleans(),
    "two_scenarios": st.booleans(),
    "combine": st.booleans(),
    "common_numbers": st.booleans(),
    "replicates": one_of(20, 1, 2, 7, 40),
    "from_scenarios": POSITIONS,
    "from_parameters": POSITIONS,
}
ANY_FUTILITY = CHOICES["futility"] | st.just("predictive")
CELLS = {"structure": "cells", "family": one_of("bernoulli", "binomial", "poisson", "exponential")}
LINEAR = {
    "censored": False,
    "intercept_prior": one_of(*CONJUGATE_REAL_PRIORS),
    "effect_prior": one_of(*CONJUGATE_REAL_PRIORS),
    "nuisance_prior": st.just("known") | one_of(*POSITIVE_PRIORS),
}
SAMPLED = {
    "family": one_of(*FAMILIES),
    "intercept_prior": one_of(*REAL_PRIORS),
    "effect_prior": one_of(*REAL_PRIORS) | one_of(*POSITIVE_PRIORS),
    "nuisance_prior": one_of("known", *POSITIVE_PRIORS),
    "group_form": one_of("fixed", "centred", "non_centred"),
    "curve": one_of("none", "none", "none", "power", "switch", "saturating"),
    "truncated": one_of(False, False, False, True),
    "replicates": one_of(2, 3),
}
VISITS = {
    "correlation": one_of("unstructured", "ar1", "exchangeable", "known"),
    "reml": st.booleans(),
    "nuisance_prior": one_of(*POSITIVE_PRIORS),
    "effect_prior": "normal",
    "size": one_of(24, 60),
    "covariates": st.integers(0, 4),
    "groups": st.just(1) | st.integers(1, 4),
    "replicates": one_of(2, 7),
    "accrual": one_of("none", "poisson"),
    "counting": one_of("participants", "outcomes"),
    "missing": "none",
    **dict.fromkeys(["censored", "repeated", "definition", "two_scenarios", "second_analysis"], False),
}
WEIGHTING = {
    "structure": "weighting",
    "family": one_of("normal", "bernoulli", "poisson", "gamma", "lognormal"),
    "covariates": st.integers(0, 4) | st.integers(0, 9) | st.integers(1, 100),
    "groups": st.just(1) | st.integers(1, 5) | st.integers(1, 60),
    "target": one_of("ate", "att", "atc", "overlap"),
    "candidate": one_of("omitted", "spline", "interaction", "stabilised", "limit", "stated")
    | one_of("entropy", "matched", "stratified", "trimmed", "doubly_robust", "cross_fitted", "learner"),
    "smd_denominator": one_of("marginal", "pooled", "treated", "control"),
    "replicates": one_of(7, 2, 20),
}
# A predictive probability fits hundreds of futures, so those studies are small and their fits the quickest.
PREDICTING = {
    "futility": "predictive",
    "looks": 1,
    "two_scenarios": False,
    "second_analysis": False,
    "nuisance_prior": "known",
    "intercept_prior": "vague",
    "effect_prior": "normal",
    "size": 12,
    "covariates": st.integers(0, 3),
    "groups": st.integers(1, 3),
    "replicates": 2,
}
ENUMERABLE = {
    "structure": "cells",
    "family": one_of("bernoulli", "binomial", "poisson"),
    "groups": one_of(2, 1),
    "size": one_of(6, 12),
    "allocation": "blocks",
    "looks": one_of(0, 1, 2),
    "futility": ANY_FUTILITY,
    "weights": one_of("none", "constant"),
    "estimator": "mean",
    "replicates": 200,
    **dict.fromkeys(["design_prior", "repeated", "rows", "second_analysis", "vector_estimand"], False),
    "missing": "none",
}
COURSE = {
    "structure": "course",
    "unit": 1.0,
    "size": one_of(12, 24),
    "covariates": one_of(0, 0, 1),
    "looks": one_of(2, 1, 3, 3, 0),
    "futility": one_of("none", "below", "estimate"),
    "replicates": one_of(12, 1, 7),
    "outcome": one_of("normal", "binary", "visits", "survival", "survival", "piecewise"),
    "arms": one_of(2, 3),
    "latent_noise": st.booleans(),
    "safety": SOMETIMES,
    "accrual": one_of("poisson", "poisson", "stepped", "over", "row", "batches", "none"),
    "time_unit": one_of(1.0, 1.0, 0.1, 30.0),
    "delay": one_of("number", "column", "zero"),
    "at_most": st.booleans(),
    "counting": one_of("participants", "condition", "outcomes", "clock"),
    "look_range": st.booleans(),
    "end_counting": one_of("none", "as_looks", "participants", "condition", "outcomes", "clock", "either"),
    "end_falls": one_of("after_looks", "after_looks", "at_a_look", "between_looks", "never"),
    "early_stop": one_of("conclude", "follow_up", "none"),
    "bounds": one_of("fixed", "indexed", "obrien_fleming", "pocock"),
    "non_binding": SOMETIMES,
    "outputs": st.booleans(),
    "method": one_of("bayes", "bayes", "data", "data", "python", "likelihood", "cox"),
    "piecewise_model": SOMETIMES,
    "benchmark": one_of("none", "none", "fixed", "own_looks"),
    "follower": one_of("none", "none", "bayes", "likelihood", "cox"),
    "adapts_allocation": one_of("none", "none", "shares", "best", "blocks"),
    "adapts_accrual": SOMETIMES,
    "adapts_dose": SOMETIMES,
    "adapts_size": SOMETIMES,
    "picks_arm": SOMETIMES,
}
# A clock on the studies of the other structures.
CLOCKED = {"accrual": "poisson", "looks": one_of(1, 2), "counting": one_of("participants", "outcomes")}
PREDICTING_COURSE = {
    "method": "bayes",
    "prediction": one_of("full", "enrolled", "both"),
    "predict_with": SOMETIMES,
    "looks": one_of(1, 2),
    "size": 12,
    "replicates": 3,
    "two_scenarios": False,
    "follower": "none",
}
# The analyses whose fits the plain walker can work out for itself.
WALKABLE = {
    "method": one_of("bayes", "data"),
    "covariates": 0,
    "follower": one_of("none", "bayes"),
    "bounds": one_of("fixed", "indexed"),
    "adapts_allocation": one_of("none", "shares", "blocks"),
    "picks_arm": False,
    "piecewise_model": False,
}


def designs(*layers, **last):
    """A strategy for designs. Each layer replaces some choices by a strategy or by one value."""
    choices = dict(CHOICES)
    for layer in (*layers, last):
        choices |= layer
    strategies = {
        name: choice if isinstance(choice, st.SearchStrategy) else st.just(choice)
        for name, choice in choices.items()
    }
    return st.builds(Design, **strategies)


def conjugate(**choices):
    plain = designs(CELLS, choices) | designs(LINEAR, choices)
    predicting = designs(CELLS, choices, PREDICTING) | designs(LINEAR, choices, PREDICTING)
    return one_of(*[plain] * 7, predicting).flatmap(lambda strategy: strategy)


def sampled(**choices):
    return designs(SAMPLED, choices)


def visits(**choices):
    return designs(VISITS, choices)


def weighting(**choices):
    return designs(WEIGHTING, choices)


def courses(**choices):
    return designs(COURSE, choices)


def predicting_courses(**choices):
    return designs(COURSE, PREDICTING_COURSE, choices)


def sample(strategy, seed, count):
    """Up to `count` different designs, always the same for one seed.

    Hypothesis begins with the simplest examples and follows each with near copies, so the first are passed
    over and one is kept for each of the studies' own seeds. It would also mix in constants from whichever
    modules happen to have been imported.
    """
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=SIMPLEST + 10 + 6 * count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(design):
        drawn.append(design)

    with mock.patch.object(providers.HypothesisProvider, "_maybe_draw_constant", return_value=None):
        collect()
    different = list({design.seed: design for design in drawn[SIMPLEST:]}.values())
    return random.Random(seed).sample(different, min(count, len(different)))
