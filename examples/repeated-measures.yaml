# An MMRM under dropout at random and not at random, and the point at which its conclusion tips.
# Leaving depends on the last visit, which the MMRM allows for and an analysis of completers does not.
# With a `penalty`, treated participants who leave then do that much worse, unseen: at 0 dropout is at random.
# The MMRM's estimate stays as it is while the true effect falls, to 0 at a penalty of about 11.
title: Four visits, with dropout at random and not at random
seed: 27
replicates: 2000
random_numbers: common
scenarios:
  n: 200
  penalty: [0, 4, 8, 12, 16]
generate:
  arm: allocate(1, 1)
  on_treatment: multi_normal([0.75, 1.5, 2.25, 3]*arm, [4, 5, 6, 7], ar1(0.7))
  leaves: bernoulli(expit(-2.2 - 0.15*on_treatment))
  gone: cumulative(leaves) - leaves > 0
  y: on_treatment - penalty*arm*gone
missing:
  y: gone
estimands:
  effect:
    definition: E(y[3], arm=1) - E(y[3], arm=0)
analyses:
  mmrm:
    estimator: maximum_likelihood
    model:
      control: normal(0, 100, size=4)
      gain: normal(0, 100, size=4)
      sd: half_normal(20, size=4)
      corr: lkj(1, size=4)
      y: multi_normal(control + gain*arm, sd, corr)
      effect: gain[3]
  completers:
    estimator: maximum_likelihood
    rows: not missing(y[3])
    model:
      control: normal(0, 100)
      effect: normal(0, 100)
      sd: half_normal(20)
      last: normal(control + effect*arm, sd, observed=y[3])
decisions:
  success: low(effect) > 0
