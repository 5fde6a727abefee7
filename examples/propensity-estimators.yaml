# Logistic, boosted, entropy and doubly robust estimates on one cohort: which copes with a curve in age?
# Treatment and outcome are drawn afresh for the cohort's rows. `calibrant fit` takes this file too.
title: Four ways to adjust one cohort
seed: 26
replicates: 200
cohort: propensity-cohort.csv
generate:
  treated: bernoulli(expit(-1.3 + 0.004*(age - 62)^2 + 0.1*severity))
  function: normal(50 + 2*treated - 0.02*(age - 62)^2 - severity, 5)
estimands:
  effect:
    definition: E(function, treated=1) - E(function, treated=0)
weighting:
  treatment: treated
  balance: age + severity + site + I((age - 62)^2)
  candidates:
    logistic:                 # it lacks the curve
      fit: age + severity + site
    boosted:                  # it must find the curve itself
      fit: age + severity + site
      learner: GradientBoostingClassifier
      options: {n_estimators: 20, max_depth: 1, learning_rate: 0.3, min_samples_leaf: 20}
      folds: 3
    entropy:                  # it is told to balance the curve
      fit: age + severity + site + age^2
      method: entropy
    doubly robust:            # its score lacks the curve, and its regression of the outcome has it
      fit: age + severity + site
      outcome: age + severity + age^2
  flags:
    imbalance: max_smd > 0.1
