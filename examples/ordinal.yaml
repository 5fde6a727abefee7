# An ordinal outcome: proportional odds against splitting the scale in two.
title: A five-level outcome, analysed whole or dichotomised
seed: 24
replicates: 1000
scenarios:
  n: 200
  log_or: [0, 0.6]
generate:
  arm: allocate(1, 1)
  grade: ordered_logistic(log_or*arm, [-1.5, -0.4, 0.5, 1.6])
  good: grade >= 3
estimands:
  effect: {truth: log_or, units: log odds ratio}
analyses:
  proportional odds:
    model:
      cutpoints: normal(0, 3, size=4)
      effect: normal(0, 2)
      grade: ordered_logistic(effect*arm, cutpoints)
  dichotomised:
    model:
      a: normal(0, 3)
      effect: normal(0, 2)
      good: bernoulli(expit(a + effect*arm))
decisions:
  success: P(effect > 0) > 0.975
