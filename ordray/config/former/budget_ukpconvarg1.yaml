# `budget_ukpconvarg1` as it was first released. A folder that began with it goes on with it.
data:
  path: data/ukpconvarg1
  validation: 0.15
  test: 0.2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
train:
  batch_size: 32
  epochs: 30
  max_steps: 280
  evaluations: 0
sweep:
  seeds: 20
  arms:
    1-vote: {labels.votes_per_pair: 1, labels.train_size: 3000}
    3-votes: {labels.votes_per_pair: 3, labels.train_size: 1000}
    5-votes: {labels.votes_per_pair: 5, labels.train_size: 600}
  space:
    train.lr: {grid: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
