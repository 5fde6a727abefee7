# Your own PyMC model, with a t test in Python as its comparator.
title: A robust PyMC model against Welch's t test, with and without outliers
seed: 28
replicates: 300
scenarios:
  n: 100
  tau: 0.5
  outliers: [0, 0.1]
generate:
  arm: allocate(1, 1)
  noise: mixture([1 - outliers, outliers], [normal(0, 1), normal(0, 5)])
  y: tau*arm + noise
estimands:
  effect: tau
analyses:
  robust:
    pymc: own_model.py:robust
  welch:
    python: own_model.py:welch
decisions:
  success: low(effect) > 0
