# A cluster-randomised trial: what ignoring the clusters does to coverage and type I error.
title: Sixteen clinics randomised, fifteen patients in each
seed: 26
replicates: 200
scenarios:
  n: 240
  log_or: [0, 0.8]
parameters:
  u: normal(0, 0.6, size=16)
generate:
  clinic: row // 15
  arm: clinic % 2
  y: bernoulli(expit(-0.5 + log_or*arm + u[clinic]))
estimands:
  effect: {truth: log_or, units: log odds ratio within a clinic}
  difference:
    definition: E(y, arm=1, over=u) - E(y, arm=0, over=u)
    units: risk difference
analyses:
  multilevel:
    estimands: [effect]
    model:
      a: normal(0, 2)
      effect: normal(0, 2)
      spread: half_normal(1)
      v: normal(0, 1, size=16)
      y: bernoulli(expit(a + effect*arm + spread*v[clinic]))
    decisions:
      success: P(effect > 0) > 0.975
  ignoring clinics:
    estimands: [difference]
    model:
      p: beta(1, 1, size=2)
      y: bernoulli(p[arm])
      difference: p[1] - p[0]
    decisions:
      success: P(difference > 0) > 0.975
