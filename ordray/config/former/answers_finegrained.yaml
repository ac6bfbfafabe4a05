# `answers_finegrained` as it was first released. A folder that began with it goes on with it.
data:
  path: data/finegrained-qa
  validation: 0.15
  test: 0.2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
train:
  batch_size: 32
  epochs: 3
  evaluations: 0
sweep:
  seeds: 20
  arms:
    binary: {labels.scale: binary, labels.rounding: nearest, labels.drop_ties: true}
    mean: {labels.aggregate: mean}
    ordered-logit: {loss.name: ordered-logit}
    length-control: {loss.length_control: true}
  space:
    train.lr: {grid: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
