# Overdispersed counts with unequal exposure: negative binomial against Poisson.
title: Exacerbation rates with unequal follow-up
seed: 22
replicates: 1000
scenarios:
  n: 200
  log_rr: [0, -0.4]
generate:
  arm: allocate(1, 1)
  years: uniform(0.5, 1.5)
  events: negative_binomial(1.8 * years * exp(log_rr*arm), 1.2)
estimands:
  effect:
    truth: log_rr
    definition: log(E(events, arm=1) / E(events, arm=0))
    units: log rate ratio
analyses:
  negative binomial:
    model:
      a: normal(0, 2)
      effect: normal(0, 2)
      shape: lognormal(0, 1)
      events: negative_binomial(exp(a + effect*arm + log(years)), shape)
  poisson:
    model:
      rate: gamma(0.5, 0.1, size=2)
      events: poisson(rate[arm] * years)
      effect: log(rate[1] / rate[0])
decisions:
  success: P(effect < 0) > 0.975
