# `quickstart` as it was first released. A folder that began with it goes on with it.
data:
  max_pairs: 10000
  validation: 0.15
  test: 0.2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
train:
  batch_size: 32
  epochs: 3
sweep:
  seeds: 8
  arms:
    binary-no-ties: {labels.scale: binary, labels.rounding: nearest, labels.drop_ties: true}
    soft: {labels.scale: soft}
  space:
    train.lr: {grid: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
