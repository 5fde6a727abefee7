# Marginal against conditional effects in a covariate-adjusted logistic analysis.
title: Marginal and conditional effects on a binary outcome
seed: 21
replicates: 1000
scenarios:
  n: 250
  log_or: [0, 0.8]
generate:
  arm: allocate(1, 1)
  severity: normal(0, 1)
  y: bernoulli(expit(-0.5 + log_or*arm + 1.5*severity))
estimands:
  conditional: {truth: log_or, units: log odds ratio}
  marginal:
    definition: logit(E(y, arm=1)) - logit(E(y, arm=0))
    units: log odds ratio
analyses:
  adjusted:
    model:
      a: normal(0, 2.5)
      conditional: normal(0, 2.5)
      b: normal(0, 2.5)
      y: bernoulli(expit(a + conditional*arm + b*severity))
      marginal: logit(mean(expit(a + conditional + b*severity))) - logit(mean(expit(a + b*severity)))
  unadjusted:
    model:
      a: normal(0, 2.5)
      marginal: normal(0, 2.5)
      y: bernoulli(expit(a + marginal*arm))
      conditional: marginal   # a common misreading, which the pre-flight check exposes
decisions:
  success: P(marginal > 0) > 0.975
