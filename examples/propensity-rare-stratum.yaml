# Half the population is rarely treated. A sample with none of them treated has small weights, and no support.
title: A stratum that is rarely treated
seed: 23
replicates: 2000
scenarios:
  n: [200, 1000]
  chance: [0.01, 0.1]
generate:
  frail: bernoulli(0.5)
  a: bernoulli(where(frail == 1, chance, 0.5))
  y: normal(a + 2*frail, 1)
estimands:
  effect:
    definition: E(y, a=1) - E(y, a=0)
weighting:
  treatment: a
  candidates:
    plain:
      fit: frail
    truncated:
      fit: frail
      truncate: [0.01, 0.99]
  diagnostics:
    frail_treated: count(a == 1 and frail == 1)
  flags:
    extreme: max_weight > 20
    no_support: frail_treated == 0
