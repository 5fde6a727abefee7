# A treatment that may take months to act. The Bayesian plan compares the hazards after month 5 alone, and the
# log-rank test is the benchmark: on the same participants, at the same looks and with the same spending of error.
# The plan gains power if the effect is delayed, and loses some if it is not.
title: Event-driven trial with a delayed effect
seed: 31
replicates: 4000
scenarios:
  n: 420
  hr: [1, 0.62]
  onset: [0, 5]
generate:
  entry: accrue([10, 24], cuts=[6])
  arm: allocate(1, 1, block=4)
  death: piecewise_exponential(log(2)/14 * [1, hr^arm], cuts=[onset])
  lost: exponential(0.003)
  time: minimum(death, lost)
  died: death <= lost
timing:
  unit: months
  entry: entry
  events: {time: died}
estimands:
  effect: {truth: log(hr), units: log hazard ratio after month 5}
looks:
  - at: [170, 225]
    counting: died
    success: P(effect < 0) > normal_cdf(obrien_fleming(0.025))
end: {at: 280, counting: died}
analyses:
  late effect:
    model:
      early: gamma(0.1, 2, size=2)
      late: gamma(0.1, 2, size=2)
      time: piecewise_exponential([early[arm], late[arm]], cuts=[5], event=died)
      effect: log(late[1] / late[0])
    decisions:
      success: P(effect < 0) > normal_cdf(obrien_fleming(0.025))
  log-rank:
    looks:
      - at: [170, 225]
        counting: died
        success: logrank(time, died, arm) < -obrien_fleming(0.025)
    decisions:
      success: logrank(time, died, arm) < -obrien_fleming(0.025)
outputs:
  deaths: count(died)
