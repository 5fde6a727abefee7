# A 2:1 trial that borrows from 100 historical controls, whose mean was 10 with an SD of 4.
# `drift` is how far today's controls have moved from them. Borrowing adds power near a drift of 0
# and costs type I error above it; the robust and commensurate priors let go when the data disagree.
title: Hybrid control arm under drift
seed: 13
replicates: 2000
scenarios:
  n: 120
  drift: [-2, -1, 0, 1, 2, 4]
  tau: [0, 2]
generate:
  arm: allocate(1, 2)
  y: normal(10 + drift + tau*arm, 4)
estimands:
  effect: tau
analyses:
  separate:
    model:
      control: normal(10, 100)
      effect: normal(0, 100)
      y: normal(control + effect*arm, 4)
  power:                       # the history counts as 40 controls, whatever the data say
    model:
      control: normal(10, 100)
      effect: normal(0, 100)
      history: normal(control, 4/sqrt(100), observed=10, weight=0.4)
      y: normal(control + effect*arm, 4)
  robust:                      # the same prior, mixed with one that is worth a single control
    model:
      control: mixture([0.8, 0.2], [normal(10, 4/sqrt(40)), normal(10, 4)])
      effect: normal(0, 100)
      y: normal(control + effect*arm, 4)
  commensurate:                # the gap between then and now has an unknown SD
    model:
      past: normal(10, 100)
      gap: half_normal(1)
      control: normal(past, gap)
      effect: normal(0, 100)
      history: normal(past, 4/sqrt(100), observed=10)
      y: normal(control + effect*arm, 4)
decisions:
  success: P(effect > 0) > 0.975
require:
  - {quantity: success, measure: rate, where: tau == 0 and drift == 0, analysis: power, at_most: 0.025}
