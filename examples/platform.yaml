# A platform in which an arm opens when another closes, while outcomes drift over time.
# Two of four treatments are open at once beside the control. `concurrent` compares each with the
# controls who could have been given it. `all_controls` uses every control, and the drift biases it.
title: Platform trial with a time trend and concurrent controls
seed: 32
replicates: 4000
scenarios:
  - {name: none works, n: 800, tau: [[0, 0, 0, 0]]}
  - {name: two work, n: 800, tau: [[0, 0.45, 0, 0.45]]}
parameters:
  drift: 0.1                 # in SDs, for each 100 participants
  treatments: [1, 2, 3, 4]
state:
  open: [1, 1, 0, 0]
  started: 2
  closing: [0, 0, 0, 0]
  graduated: [0, 0, 0, 0]
generate:
  on_offer: open             # what was open when this participant entered
  arm: allocate(1, open[0], open[1], open[2], open[3])
  y: normal(drift*row/100 + total(tau*(arm == treatments)), 1)
  compared: y*[1, 1, 1, 1]   # the outcome, once for each comparison
estimands:
  effect: tau
analyses:
  concurrent:
    known: [treatments]
    model:
      control: normal(0, 10, size=4)
      effect: normal(0, 10, size=4)
      compared: normal(control + effect*(arm == treatments), 1, weight=(arm == treatments or (arm == 0 and on_offer)))
  all_controls:
    known: [treatments]
    model:
      control: normal(0, 10)
      effect: normal(0, 10, size=4)
      y: normal(control + total(effect*(arm == treatments)), 1)
looks:
  - at: {from: 60, to: 780, by: 60}
    update:
      closing: open and (count(arm == treatments) >= 100 or (count(arm == treatments) >= 40 and P(effect > 0) < 0.3))
      graduated: graduated or (closing and P(effect > 0) > 0.975)
      open: (open and not closing) or (started < treatments <= started + total(closing))
      started: started + total(closing)
    finished: {if: not any(open), then: conclude}
decisions:
  claim: graduated
  false_claim: any(claim and tau <= 0)
outputs:
  per_arm: count(arm == [0, 1, 2, 3, 4])
