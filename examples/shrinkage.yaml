# The bias that a sceptical prior causes, by sample size. Start here.
title: Shrinkage towards a sceptical prior
seed: 1
replicates: 10000
scenarios:
  n: [50, 100, 200, 400]
  tau: [0, 1.5]
generate:
  arm: allocate(1, 1)
  y: normal(10 + tau*arm, 4)
estimands:
  effect:
    truth: tau
    definition: E(y, arm=1) - E(y, arm=0)
    units: points
analyses:
  sceptical:
    model:
      baseline: normal(0, 1000)
      effect: normal(0, 2)
      y: normal(baseline + effect*arm, 4)
  vague:
    model:
      baseline: normal(0, 1000)
      effect: normal(0, 1000)
      y: normal(baseline + effect*arm, 4)
decisions:
  success: P(effect > 0) > 0.975
subsets:
  winners: success
combine:
  larger trial: {contrast: (n == 400) - (n == 100), by: tau}
