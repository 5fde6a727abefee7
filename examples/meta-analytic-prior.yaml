# A 2:1 trial whose control rate has a prior fitted to six earlier control arms, in which about 30% responded.
# `drift` is how far today's control rate has moved from that. The prior adds power near a drift of 0 and costs
# type I error above it. The robust version gives way when the new controls disagree with it.
title: A meta-analytic prior under drift
seed: 14
replicates: 2000
scenarios:
  n: 90
  drift: [-0.1, 0, 0.1, 0.2, 0.3]
  gain: [0, 0.3]
generate:
  arm: allocate(1, 2)
  y: bernoulli(0.3 + drift + gain*arm)
priors:
  history:
    model:
      mu: normal(0, 2)                   # the mean log odds of a control arm
      spread: half_normal(0.5)           # how much that differs between trials
      theta: normal(mu, spread, size=6)
      responders: binomial([60, 120, 45, 90, 150, 80], expit(theta), observed=[17, 41, 10, 31, 39, 26])
      next: normal(mu, spread)           # the log odds in a new trial
      rate: expit(next)
    of: rate
    as: beta
estimands:
  effect: gain
analyses:
  separate:
    model:
      control: beta(1, 1)
      treated: beta(1, 1)
      y: bernoulli(where(arm == 1, treated, control))
      effect: treated - control
  borrowing:
    model:
      control: prior(history)
      treated: beta(1, 1)
      y: bernoulli(where(arm == 1, treated, control))
      effect: treated - control
  robust:
    model:
      control: mixture([0.8, 0.2], [prior(history), beta(1, 1)])
      treated: beta(1, 1)
      y: bernoulli(where(arm == 1, treated, control))
      effect: treated - control
decisions:
  success: P(effect > 0) > 0.975
require:
  - {quantity: success, measure: rate, where: gain == 0 and drift == 0, analysis: robust, at_most: 0.025}
