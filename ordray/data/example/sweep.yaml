# What a sweep does when it is given no data: a small search on the votes of the built-in simulated crowd.
data:
  path: example
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
sweep:
  seeds: 3
  arms:
    majority: {labels.aggregate: majority, labels.scale: binary, labels.rounding: nearest, labels.drop_ties: true}
    mean: {labels.aggregate: mean}
  space:
    train.lr: {grid: [1e-3, 1e-2]}
