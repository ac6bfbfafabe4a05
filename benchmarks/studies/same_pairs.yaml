# With every weight trained, is the gain from softer labels or from more pairs?
data:
  path: data/ukpconvarg1
  validation: 0.125
  test: 0.2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
train:
  lr: 1e-4
  batch_size: 512
  batching: by-prompt
  evaluations: 0
sweep:
  seeds: 5
  arms:
    majority-no-ties: {labels.aggregate: majority, labels.drop_ties: true}
    mean-same-pairs: {labels.aggregate: mean, labels.drop_ties_by: majority}
    mean-with-ties: {labels.aggregate: mean}
