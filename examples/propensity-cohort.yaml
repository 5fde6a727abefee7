# What would these diagnostics look like on my data if my model were right?
# The cohort is simulated, and its treatment depends on the square of age. `calibrant fit` takes this file too.
title: A cohort's diagnostics against those of a right model
seed: 25
replicates: 1000
cohort: propensity-cohort.csv
generate:
  treated: bernoulli(fitted(planned))
weighting:
  treatment: treated
  balance: age + severity + site + I((age - 62)^2)
  candidates:
    planned:
      fit: age + severity + site
  flags:
    imbalance: max_smd > 0.1
