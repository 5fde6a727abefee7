# Do balance diagnostics notice an omitted interaction? At interaction 0 every candidate is correct.
title: A propensity model that omits an interaction
seed: 21
replicates: 2000
scenarios:
  n: [200, 1000]
  interaction: [0, 1.5]
generate:
  x1: bernoulli(0.5)
  x2: bernoulli(0.5)
  a: bernoulli(expit(-2 + 1.2*x1 + 0.8*x2 + interaction*x1*x2))
  y: normal(a + x1 + x2 + 2*x1*x2, 1)
estimands:
  effect:
    definition: E(y, a=1) - E(y, a=0)
weighting:
  treatment: a
  balance: x1 + x2 + x1:x2
  candidates:
    saturated:
      fit: x1 * x2
    main_effects:
      fit: x1 + x2
    fixed:                 # the same wrong form without the noise of fitting
      fit: x1 + x2
      refit: false
    guessed:
      probability: expit(-2 + 1.2*x1 + 0.8*x2)
  flags:
    imbalance: max_smd > 0.1
    extreme: max_weight > 20
