# Blinded re-estimation of the sample size, beside the fixed design that it protects.
# The trial is planned for an SD of 8, and 90% power at a difference of 4. After 80 participants the
# variance of all outcomes, whatever their arm, resets its size to between 172 and 500.
title: Blinded re-estimation of the sample size
seed: 34
replicates: 10000
scenarios:
  n: 500
  tau: [0, 4]
  sd: [8, 11]
state:
  variance: 8^2
  size: 172
generate:
  arm: allocate(1, 1)
  y: normal(tau*arm, sd)
estimands:
  effect: tau
analyses:
  re_estimated:
    model: &model
      baseline: normal(0, 1000)
      effect: normal(0, 1000)
      sigma: half_normal(100)
      y: normal(baseline + effect*arm, sigma)
  fixed:
    model: *model
    looks: []
looks:
  - at: 80
    update:
      variance: sum((y - mean(y))^2)/(count() - 1)
      size: maximum(172, 4*(1.96 + 1.2816)^2*variance/4^2)
end: {at: size}
decisions:
  success: P(effect > 0) > 0.975
