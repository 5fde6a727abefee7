"""The choices that make up a study.

Every combination of values is a valid study: a writer ignores a choice that does not apply. Each default is
the simplest value, so a finding is minimised by putting choices back to their defaults.
"""

from dataclasses import dataclass

from stress.generator.families import FAMILIES


@dataclass(frozen=True)
class Design:
    seed: int = 1
    # `cells` has one rate for each group, `regression` a linear predictor, `weighting` a propensity model,
    # and `course` a trial with a clock or a state.
    structure: str = "regression"
    family: str = "normal"
    unit: float = 1.0  # of the outcome; for a count in `cells`, of its exposure

    # The participants.
    size: int = 12  # in each arm or group, before the room that covariates need
    allocation: str = "blocks"
    covariates: int = 0
    covariate_form: str = "lines"
    groups: int = 1
    group_form: str = "fixed"
    curve: str = "none"
    design_prior: bool = False

    # The likelihood.
    truncated: bool = False
    censored: bool = False
    repeated: bool = False  # the outcome is a vector of two measurements
    correlation: str = "none"  # of three visits under `multi_normal`
    reml: bool = False  # those visits are analysed by REML
    weights: str = "none"
    history: bool = False
    rows: bool = False
    missing: str = "none"

    # The priors and the fit.
    intercept_prior: str = "normal"
    effect_prior: str = "normal"
    nuisance_prior: str = "known"
    cell_prior: str = "flat"
    vector_estimand: bool = False
    definition: bool = False
    second_analysis: bool = False
    estimator: str = "mean"
    engine: str = "auto"
    level: float = 0.95

    # The rules and the summaries.
    threshold: float = 0.9
    looks: int = 0
    futility: str = "none"
    explicit_stops: bool = False
    more_decisions: bool = False
    subsets: bool = False
    requirements: bool = False
    two_scenarios: bool = False
    combine: bool = False
    common_numbers: bool = False
    replicates: int = 20

    # Weighting.
    target: str = "ate"
    candidate: str = "omitted"
    smd_denominator: str = "marginal"

    # A trial with a course: its clock.
    outcome: str = "normal"
    arms: int = 2
    latent_noise: bool = False  # the outcome is computed from a hidden draw, and not drawn itself
    safety: bool = False  # a second outcome, with a delay and a stopping rule of its own
    accrual: str = "none"
    time_unit: float = 1.0
    delay: str = "number"
    at_most: bool = False

    # Its looks, and its end.
    counting: str = "participants"
    look_range: bool = False
    end_counting: str = "none"
    end_falls: str = "after_looks"
    early_stop: str = "conclude"
    bounds: str = "fixed"
    non_binding: bool = False
    outputs: bool = False

    # Its analyses.
    method: str = "bayes"
    prediction: str = "none"
    piecewise_model: bool = False
    predict_with: bool = False
    benchmark: str = "none"
    follower: str = "none"

    # What its looks update.
    adapts_allocation: str = "none"
    adapts_accrual: bool = False
    adapts_dose: bool = False
    adapts_size: bool = False
    picks_arm: bool = False

    # Literals that are written as scenario values or parameters, each by its position among all literals.
    from_scenarios: tuple[int, ...] = ()
    from_parameters: tuple[int, ...] = ()

    @property
    def effect_unit(self):
        """What the estimands are multiplied by when the outcome is measured in `unit`."""
        if self.structure == "course":
            return 1.0
        if self.structure == "cells":
            return 1 / self.unit if self.family in ("poisson", "exponential") else 1.0
        scaling = FAMILIES[self.family].scaling
        if self.structure == "weighting":
            return 1.0 if scaling == "none" else self.unit
        return self.unit if scaling == "location" else 1.0

    @property
    def is_censored(self):
        """Only times and normal measurements are censored."""
        is_time = FAMILIES[self.family].scaling == "log" or self.family in ("normal", "piecewise_exponential")
        return self.censored and is_time and self.structure != "weighting"

    @property
    def maximises_likelihood(self):
        """Whether some analysis can fail because a look has seen too little for there to be a maximum."""
        return self.reml or not {self.method, self.follower}.isdisjoint(["likelihood", "cox"])

    @property
    def has_events(self):
        return self.outcome in ("survival", "piecewise")

    @property
    def has_clock(self):
        return self.accrual != "none" or self.has_events

    @property
    def n(self):
        """A multiple of 12 and of the number of cells, so that every look ends an allocation block."""
        if self.structure == "course":
            return 4 * self.size
        if self.structure == "cells":
            return self.size * self.groups
        if self.structure == "weighting":
            return 12 * (self.size + 2 * self.covariates + 3 * self.groups)
        return 2 * self.size + 12 * (self.covariates // 2 + self.groups // 3)

    @property
    def look_sizes(self):
        return [self.n * look // (self.looks + 1) for look in range(1, self.looks + 1)]
