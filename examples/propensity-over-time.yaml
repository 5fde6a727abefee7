# Two treatments. The first changes a marker, which then decides the second: weights must allow for it.
title: Weights over two time points
seed: 24
replicates: 1000
scenarios:
  n: [300, 1500]
generate:
  l1: normal(0, 1)
  a1: bernoulli(expit(0.5*l1))
  l2: normal(0.5*l1 - 0.5*a1, 1)
  a2: bernoulli(expit(-0.3 + 0.6*l2 + 0.6*a1))
  y: normal(l1 + l2 - 0.5*a1 - 0.5*a2, 1)
estimands:
  always_against_never:
    truth: -1.5
    definition: E(y, a1=1, a2=1) - E(y, a1=0, a2=0)
weighting:
  treatment: [a1, a2]
  balance:
    a1: l1
    a2: l1 + a1 + l2
  candidates:
    history:
      fit:
        a1: l1
        a2: a1 + l2
    baseline_only:
      fit:
        a1: l1
        a2: a1 + l1
  flags:
    imbalance: max_smd > 0.1
    marker: abs(smd[l2]@a2) > 0.1
