# Response-adaptive allocation among three arms, beside equal allocation.
# Each arm's share follows the chance that it has the highest response rate, and an arm with almost
# no chance is dropped. `picked` shows how far the winner's estimate overstates its rate.
title: Response-adaptive allocation with arm dropping
seed: 31
replicates: 4000
scenarios:
  - {name: alike, n: 600, rates: [[0.3, 0.3, 0.3]]}
  - {name: one is better, n: 600, rates: [[0.3, 0.3, 0.45]]}
state:
  open: [1, 1, 1]
  share: shares([1, 1, 1])
  leader: 0
generate:
  entry: accrue(20)
  arm: categorical(share)
  y: bernoulli(rates[arm])
timing:
  unit: months
  entry: entry
  delay: {y: 1}
estimands:
  p: rates
  picked: rates[leader]
analyses:
  adaptive:
    model: &model
      p: beta(1, 1, size=3)
      y: bernoulli(p[arm])
      picked: p[leader]
  equal:
    model: *model
    looks:
      - at: {from: 150, to: 600, by: 75}
        counting: y
        update:
          leader: argmax(estimate(p))
        superior: any(P(p == largest(p)) > 0.99)
looks:
  - at: {from: 150, to: 600, by: 75}
    counting: y
    update:
      open: open and P(p == largest(p, among=open)) >= 0.01
      share: shares(sqrt(P(p == largest(p, among=open))), among=open, at_least=0.1)
      leader: argmax(estimate(p), among=open)
    superior: any(P(p == largest(p, among=open)) > 0.99)
decisions:
  superior: any(P(p == largest(p, among=open)) > 0.99)
outputs:
  per_arm: count(arm == [0, 1, 2])
  dropped: not open
