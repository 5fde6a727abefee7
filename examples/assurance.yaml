# Each trial draws its true effect from a design prior, so the rate of `success` is the assurance.
# The rate of `real` in the subset `winners` is the chance that a success is a true one, and the
# bias in that subset is the winner's curse.
title: Assurance, and the chance that a success is a true one
seed: 14
replicates: 20000
scenarios:
  n: [100, 200, 400]
parameters:
  tau: normal(0.8, 1)
generate:
  arm: allocate(1, 1)
  y: normal(10 + tau*arm, 4)
estimands:
  effect: tau
analyses:
  flat:
    model:
      baseline: normal(0, 1000)
      effect: normal(0, 1000)
      y: normal(baseline + effect*arm, 4)
decisions:
  success: P(effect > 0) > 0.975
  real: tau > 0
  false_success: success and not real
subsets:
  winners: success
require:
  - {quantity: real, measure: rate, subset: winners, at_least: 0.98}
