# Dose escalation by the Bayesian optimal interval (BOIN) rules, in ten cohorts of three.
# For a target toxicity of 0.3 the dose rises if at most 0.236 of those on it had a toxicity, and
# falls above 0.358. A dose that is very probably too toxic is ruled out, with all above it. The dose
# chosen is the one tried whose estimate is nearest the target.
title: Dose escalation by intervals
seed: 35
replicates: 10000
scenarios:
  - {name: third dose is right, n: 30, toxicity: [[0.05, 0.15, 0.3, 0.45, 0.6]]}
  - {name: all are too toxic, n: 30, toxicity: [[0.5, 0.6, 0.7, 0.8, 0.9]]}
state:
  current: 0
  allowed: [1, 1, 1, 1, 1]
  treated: [0, 0, 0, 0, 0]
  observed: 0
  chosen: 0
generate:
  dose: current
  toxic: bernoulli(toxicity[dose])
estimands:
  at_chosen: toxicity[chosen]
analyses:
  boin:
    model:
      p: beta(1, 1, size=5)
      toxic: bernoulli(p[dose])
      at_chosen: p[chosen]
looks:
  - at: {from: 3, to: 30, by: 3}
    update:
      treated: count(dose == [0, 1, 2, 3, 4])
      observed: mean(toxic, among=dose == current)
      allowed: allowed and cumulative(treated >= 3 and P(p > 0.3) > 0.95) == 0
      current: maximum(0, minimum(current + (observed <= 0.236) - (observed > 0.358), total(allowed) - 1))
      chosen: where(any(allowed), argmin(abs(estimate(p) - 0.3), among=allowed and treated > 0), 0)
    too_toxic: {if: not any(allowed), then: abandon}
decisions:
  selected: any(allowed) and chosen == [0, 1, 2, 3, 4]
outputs:
  per_dose: treated
  toxicities: count(toxic)
