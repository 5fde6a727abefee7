# A Goldilocks trial, which enrols no more patients than it needs. At each look an exponential model fills in
# the follow-up still to come. Enrolment stops if the final log-rank test is nearly sure to succeed with those
# already in, and the trial is abandoned if it would hardly succeed even at its full size.
title: Goldilocks trial with a survival outcome
seed: 36
replicates: 2000
scenarios:
  n: 300
  hr: [1, 0.6]
generate:
  entry: accrue(10)
  arm: allocate(1, 1)
  death: exponential(0.07*hr^arm)
  lost: exponential(0.003)
  time: minimum(death, lost)
  died: death <= lost
timing:
  unit: months
  entry: entry
  events: {time: died}
  at_most: 12
analyses:
  goldilocks:
    predict_with:
      hazard: gamma(0.1, 0.1, size=2)
      time: exponential(hazard[arm], event=died)
  fixed:
    looks: []
looks:
  - at: {from: 100, to: 275, by: 25}
    enough: {if: "predictive(success, n=count()) > 0.9", then: follow_up}
    futility: predictive(success) < 0.05
decisions:
  success: logrank(time, died, arm) < -2.01
outputs:
  deaths: count(died)
