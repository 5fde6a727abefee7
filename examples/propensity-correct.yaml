# How often does the usual rule, an SMD above 0.1, raise an alarm on a model that is right?
title: False alarms of a correct propensity model
seed: 20
replicates: 1000
scenarios:
  n: [100, 300, 1000]
generate:
  age: normal(0, 1)
  severity: normal(0.3*age, 1)
  smoker: bernoulli(0.3)
  a: bernoulli(expit(-0.5 + 0.5*age + 0.6*severity + 0.5*smoker))
  y: normal(a + age + severity + smoker, 1)
estimands:
  effect:
    definition: E(y, a=1) - E(y, a=0)
weighting:
  treatment: a
  balance: age + severity + smoker
  candidates:
    correct:
      fit: age + severity + smoker
  flags:
    imbalance: max_smd > 0.1
