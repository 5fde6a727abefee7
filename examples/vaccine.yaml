# A vaccine trial that is driven by cases, after the published design of protocol C4591001.
# Each row is one case of disease, and the outcome is whether it fell in the vaccine arm.
title: Case-driven vaccine trial
seed: 12
replicates: 20000
scenarios:
  n: 164
  efficacy: [0.3, 0.5, 0.6, 0.7]
generate:
  vaccinated: bernoulli((1 - efficacy) / (2 - efficacy))
estimands:
  ve: efficacy
analyses:
  primary:
    estimator: median
    model:
      share: beta(0.700102, 1)
      vaccinated: bernoulli(share)
      ve: 1 - share / (1 - share)
looks:
  - at: [32, 62, 92]
    success: P(ve > 0.3) > 0.995
    futility: predictive(success) < 0.05
  - at: 120
    success: P(ve > 0.3) > 0.995
decisions:
  success: P(ve > 0.3) > 0.986
require:
  - {quantity: success, measure: rate, where: efficacy == 0.3, at_most: 0.025}
  - {quantity: success, measure: rate, where: efficacy == 0.6, at_least: 0.85}
