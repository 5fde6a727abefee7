# Censored Weibull survival times, analysed with and without a constant hazard.
title: A constant hazard assumed for Weibull survival times
seed: 23
replicates: 1000
scenarios:
  n: 240
  shape: [1, 1.6]
  log_hr: -0.4
generate:
  arm: allocate(1, 1)
  death: weibull(shape, 3 * exp(-log_hr*arm / shape))
  follow_up: uniform(2, 4)
  time: minimum(death, follow_up)
  died: death <= follow_up
estimands:
  effect: {truth: log_hr, units: log hazard ratio}
analyses:
  weibull:
    model:
      a: normal(0, 5)
      effect: normal(0, 2)
      k: lognormal(0, 1)
      time: weibull(k, exp(-(a + effect*arm) / k), event=died)
  exponential:
    model:
      hazard: gamma(0.1, 0.1, size=2)
      time: exponential(hazard[arm], event=died)
      effect: log(hazard[1] / hazard[0])
decisions:
  success: P(effect < 0) > 0.975
