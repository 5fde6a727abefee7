# Adaptive enrichment by a biomarker.
# Halfway through, enrolment narrows to those with the biomarker if the others seem not to benefit.
# It then slows, since only two in five are eligible. The claim is for the population that was kept.
title: Adaptive enrichment by a biomarker
seed: 33
replicates: 10000
scenarios:
  n: 400
  tau: [[0, 0], [0, 0.5], [0.35, 0.35]]   # without and with the biomarker
state:
  enriched: 0
generate:
  entry: accrue(where(enriched, 8, 20))
  positive: bernoulli(where(enriched, 1, 0.4))
  arm: allocate(1, 1, strata=positive)
  y: normal(0.3*positive + tau[positive]*arm, 1)
timing:
  unit: months
  entry: entry
  at_entry: [positive]
  delay: {y: 1}
estimands:
  effect: tau
  selected: where(enriched, tau[1], 0.6*tau[0] + 0.4*tau[1])
analyses:
  plan:
    model:
      baseline: normal(0, 100, size=2)
      effect: normal(0, 100, size=2)
      y: normal(baseline[positive] + effect[positive]*arm, 1)
      selected: where(enriched, effect[1], 0.6*effect[0] + 0.4*effect[1])
looks:
  - at: 200
    counting: y
    update:
      enriched: estimate(effect)[0] < 0.1
    futility: all(estimate(effect) < 0.1)
decisions:
  success: P(selected > 0) > 0.987
outputs:
  narrowed: enriched
require:
  - {quantity: success, measure: rate, where: "total(tau) == 0", at_most: 0.025}
