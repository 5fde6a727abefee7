# A tour: one trial analysed by a conjugate model and by a hierarchical model under NUTS.
title: Does a sceptical prior, or a site effect, bias the treatment effect?
seed: 2027
replicates: 100
text:
  objective: >-
    Estimate the bias of two Bayesian analyses of a six-site trial in blood pressure,
    and how often each declares success.
scenarios:
  n: [60, 240]
  tau: [0, 3]
parameters:
  shift: normal(0, 2, size=6)
generate:
  site: row % 6
  arm: allocate(1, 1, strata=site)
  y: normal(tau*arm + shift[site], 6)
estimands:
  effect:
    truth: tau
    definition: E(y, arm=1) - E(y, arm=0)
    units: mmHg
analyses:
  sceptical:
    model:
      baseline: normal(0, 20)
      effect: normal(0, 2)
      sigma: half_normal(10)
      y: normal(baseline + effect*arm, sigma)
  by site:
    model:
      baseline: normal(0, 20)
      effect: normal(0, 10)
      spread: half_normal(3)
      z: normal(0, 1, size=6)
      sigma: half_normal(10)
      y: normal(baseline + effect*arm + spread*z[site], sigma)
    sampler:
      target_accept: 0.9
      retry: [{target_accept: 0.99}]
decisions:
  success: P(effect > 0) > 0.975
combine:
  larger trial: {contrast: (n == 240) - (n == 60), by: tau}
