# The four scales on the built-in pairs, labelled by and measured against a real pretrained scorer.
data:
  path: example
  validation: 0.15
  test: 0.15
oracle:
  model: cross-encoder/ms-marco-MiniLM-L6-v2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
train:
  lr: 2e-3
  epochs: 4
evaluate:
  against: oracle
sweep:
  seeds: 10
  arms:
    binary: {labels.scale: binary}
    3-level: {labels.scale: 3-level}
    5-level: {labels.scale: 5-level}
    soft: {labels.scale: soft}
