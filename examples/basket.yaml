# A basket trial: hierarchical borrowing against separate analyses, with family-wise error.
title: Borrowing across the four baskets of a single-arm trial
seed: 12
replicates: 200
scenarios:
  - {name: none active, n: 96, rates: [[0.15, 0.15, 0.15, 0.15]]}
  - {name: one active, n: 96, rates: [[0.15, 0.15, 0.15, 0.4]]}
  - {name: all active, n: 96, rates: [[0.4, 0.4, 0.4, 0.4]]}
generate:
  basket: allocate(1, 1, 1, 1)
  response: bernoulli(rates[basket])
estimands:
  p: rates
analyses:
  separate:
    model:
      p: beta(0.5, 0.5, size=4)
      response: bernoulli(p[basket])
  hierarchical:
    model:
      mu: normal(logit(0.15), 2)
      spread: half_normal(1)
      z: normal(0, 1, size=4)
      p: expit(mu + spread*z)
      response: bernoulli(p[basket])
decisions:
  go: P(p > 0.15) > 0.95
  any_false_go: any(go and rates <= 0.15)
