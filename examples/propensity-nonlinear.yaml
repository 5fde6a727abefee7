# Treatment depends on the square of x. Which diagnostic notices a model that is linear in x?
title: A propensity model with a wrong nonlinear term
seed: 22
replicates: 1000
scenarios:
  n: [200, 1000]
  curvature: [0, 0.5]
generate:
  x: uniform(-2, 2)
  a: bernoulli(expit(-0.8 + 0.3*x + curvature*x^2))
  y: normal(a + x + x^2, 1)
estimands:
  effect:
    definition: E(y, a=1) - E(y, a=0)
weighting:
  treatment: a
  balance: x + x^2
  candidates:
    quadratic:
      fit: x + x^2
    linear:
      fit: x
  diagnostics:
    mean_gap: abs(smd[x])
  flags:
    mean_only: mean_gap > 0.1
    with_square: max_smd > 0.1
    distribution: ks[x] > 0.1
