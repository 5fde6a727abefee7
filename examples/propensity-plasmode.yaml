# How biased is my planned score in a world that is fitted to my own cohort?
# The cohort is simulated. Treatment and outcome are drawn from regressions on it, with an effect of 2.
# Its overlap is weak, so at this size even the right score leaves some bias.
title: A plasmode study of two scores
seed: 28
replicates: 500
scenarios:
  n: 400                      # rows are resampled
cohort: propensity-cohort.csv
fits:
  assigned: treated ~ age + age^2 + severity + site
  level: function ~ treated + age + age^2 + severity + site
generate:
  treated: bernoulli(fitted(assigned))
  function: normal(fitted(level, treated=0) + 2*treated, residual_sd(level))
estimands:
  effect:
    truth: 2
    definition: E(function, treated=1) - E(function, treated=0)
weighting:
  treatment: treated
  balance: age + severity + site + I((age - 62)^2)
  candidates:
    linear:
      fit: age + severity + site
    curved:
      fit: age + age^2 + severity + site
  flags:
    imbalance: max_smd > 0.1
