# Three doses against one control. `false_claim` is the family-wise error: a claim for any dose
# that does nothing. The threshold that holds it at 2.5% is Dunnett's:
#   calibrant solve multi-arm.yaml --for threshold --between 0.975 0.999
title: Three doses and the family-wise error
seed: 15
replicates: 20000
scenarios:
  n: 240
  tau: [[0, 0, 0], [0, 0, 2.5], [1, 2, 2.5]]
  threshold: 0.993
generate:
  arm: allocate(1, 1, 1, 1)
  y: normal(10 + total(tau * (arm == [1, 2, 3])), 4)
estimands:
  effect: tau
analyses:
  flat:
    model:
      control: normal(0, 1000)
      effect: normal(0, 1000, size=3)
      y: normal(control + total(effect * (arm == [1, 2, 3])), 4)
decisions:
  claim: P(effect > 0) > threshold
  any_claim: any(claim)
  false_claim: any(claim and tau <= 0)
require:
  - {quantity: false_claim, measure: rate, at_most: 0.025}
