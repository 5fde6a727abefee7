# A 2:1 trial of 150 that borrows controls from a registry of 600, whose patients are older and sicker.
# A propensity score, refitted in every replicate, removes most of the bias from what was measured. It can do
# nothing about `drift` in the standard of care, or about frailty, which nobody recorded and whose effect on
# the outcome is `confounding`. Borrowing less limits what those two cost.
title: External controls under drift and unmeasured confounding
seed: 15
replicates: 1000
scenarios:
  - {n: 750, tau: [0, 0.8], drift: [0, 0.25, 0.5], confounding: 0}
  - {n: 750, tau: [0, 0.8], drift: 0, confounding: [0.5, 1]}
generate:
  trial: row < 150
  randomised: allocate(1, 2)
  arm: trial*randomised                    # the registry has only controls
  age: normal(0.4*(1 - trial), 1)
  severity: normal(0.5*(1 - trial), 1)
  frailty: normal(0.5*(1 - trial), 1)
  y: normal(tau*arm + drift*trial - 0.5*age - 0.8*severity - confounding*frailty, 1.5)
estimands:
  effect: tau
weighting:
  treatment: trial
  target: att
  candidates:
    membership:
      fit: age + severity
      trim: treated
      strata: 5
    odds:
      fit: age + severity
  flags:
    imbalance: max_smd > 0.1
analyses:
  separate:                                # the trial alone
    rows: trial
    model:
      control: normal(0, 100)
      effect: normal(0, 100)
      sigma: half_normal(5)
      y: normal(control + effect*arm, sigma)
    decisions:
      success: P(effect > 0) > 0.975
  stratified:                              # a power prior: each stratum borrows the worth of 10 controls
    weighting: membership
    model:
      external: count(trial == 0 and stratum == [0, 1, 2, 3, 4])
      control: normal(0, 100, size=5)
      effect: normal(0, 100)
      sigma: half_normal(5)
      y: normal(control[stratum] + effect*arm, sigma, weight=where(trial, 1, minimum(10/external[stratum], 1)))
    decisions:
      success: P(effect > 0) > 0.975
  weighted:                                # the whole registry, weighted to the trial, with sandwich errors
    weighting: odds
    estimator: maximum_likelihood
    model:
      control: normal(0, 100)
      effect: normal(0, 100)
      sigma: half_normal(5)
      y: normal(control + effect*arm, sigma, weight=weight)
    decisions:
      success: low(effect) > 0
