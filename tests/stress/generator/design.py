"""The choices that make up a study.

Every combination of values is a valid study: a writer ignores a choice that does not apply. Each default is
the simplest value, so a finding is minimised by putting choices back to their defaults.
"""

from dataclasses import dataclass

from stress.generator.families import FAMILIES


@dataclass(frozen=True)
class Design:
    seed: int = 1
    # `cells` has one rate for each group, `regression` a linear predictor, `weighting` a propensity model.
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

    # Literals that are written as scenario values or parameters, each by its position among all literals.
    from_scenarios: tuple[int, ...] = ()
    from_parameters: tuple[int, ...] = ()

    @property
    def effect_unit(self):
        """What the estimands are multiplied by when the outcome is measured in `unit`."""
        if self.structure == "cells":
            return 1 / self.unit if self.family in ("poisson", "exponential") else 1.0
        scaling = FAMILIES[self.family].scaling
        if self.structure == "weighting":
            return 1.0 if scaling == "none" else self.unit
        return self.unit if scaling == "location" else 1.0

    @property
    def is_censored(self):
        """Only times and normal measurements are censored."""
        is_time = FAMILIES[self.family].scaling == "log" or self.family == "normal"
        return self.censored and is_time and self.structure != "weighting"

    @property
    def n(self):
        """A multiple of 12 and of the number of cells, so that every look ends an allocation block."""
        if self.structure == "cells":
            return self.size * self.groups
        if self.structure == "weighting":
            return 12 * (self.size + 2 * self.covariates + 3 * self.groups)
        return 2 * self.size + 12 * (self.covariates // 2 + self.groups // 3)

    @property
    def look_sizes(self):
        return [self.n * look // (self.looks + 1) for look in range(1, self.looks + 1)]
