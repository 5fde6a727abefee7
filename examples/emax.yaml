# An Emax dose-response model, whose ED50 has a skewed posterior.
title: Dose response under an Emax model
seed: 25
replicates: 500
scenarios:
  n: 200
  true_ed50: [10, 40]
parameters:
  doses: [0, 5, 15, 50, 100]
generate:
  group: allocate(1, 1, 1, 1, 1)
  dose: doses[group]
  y: normal(2 + 6*dose / (true_ed50 + dose), 4)
estimands:
  top_dose_effect:
    definition: E(y, dose=100) - E(y, dose=0)
  ed50: {truth: true_ed50, units: mg}
analyses:
  emax:
    estimator: median
    model:
      e0: normal(0, 10)
      emax: normal(0, 10)
      ed50: lognormal(log(20), 1)
      sigma: half_normal(10)
      y: normal(e0 + emax*dose / (ed50 + dose), sigma)
      top_dose_effect: emax*100 / (ed50 + 100)
decisions:
  success: P(top_dose_effect > 2) > 0.9
