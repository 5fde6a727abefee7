# Five equally spaced analyses of a normal outcome, stopping for success or for futility.
# Under a flat prior, one threshold at every look is Pocock's design. Try:
#   calibrant solve group-sequential.yaml --for threshold --between 0.98 0.999
title: Group-sequential trial with stops for success and futility
seed: 11
replicates: 20000
scenarios:
  n: 400
  tau: [0, 0.75, 1.5]
  threshold: 0.9921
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
looks:
  - at: [n/5, 2*n/5, 3*n/5, 4*n/5]
    success: P(effect > 0) > threshold
    futility: predictive(success) < 0.05
decisions:
  success: P(effect > 0) > threshold
require:
  - {quantity: success, measure: rate, where: tau == 0, at_most: 0.025}
  - {quantity: success, measure: rate, where: tau == 1.5, at_least: 0.85}
