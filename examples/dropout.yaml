# Informative dropout: a complete-case analysis against one that adjusts for what drives it.
title: Dropout that depends on baseline severity and on the outcome itself
seed: 27
replicates: 2000
scenarios:
  n: 200
  tau: 2
  on_outcome: [0, 0.25]
generate:
  arm: allocate(1, 1)
  severity: normal(0, 1)
  y: normal(tau*arm - 3*severity, 4)
  dropped: bernoulli(expit(-1.5 + 1.2*severity*arm - on_outcome*y))
missing:
  y: dropped
estimands:
  effect:
    truth: tau
    definition: E(y, arm=1) - E(y, arm=0)
analyses:
  complete cases:
    rows: not missing(y)
    model:
      a: normal(0, 20)
      effect: normal(0, 20)
      sigma: half_normal(10)
      y: normal(a + effect*arm, sigma)
  adjusted:
    rows: not missing(y)
    model:
      a: normal(0, 20)
      effect: normal(0, 20)
      b: normal(0, 20)
      sigma: half_normal(10)
      y: normal(a + effect*arm + b*severity, sigma)
decisions:
  success: P(effect > 0) > 0.975
