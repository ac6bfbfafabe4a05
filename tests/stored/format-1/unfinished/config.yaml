format_version: 1
seed: 0
output: run
cache: cache
trust_remote_code: false
data:
  path: pairs.jsonl
  hub_split: null
  hub_config: null
  sheet: null
  encoding: null
  columns: {}
  rater_columns: []
  votes: null
  vote_columns: {}
  vote_sheet: null
  label_map: {}
  bad_rows: error
  max_pairs: null
  max_length: null
  validation: 0.25
  test: 0.25
  split_seed: null
oracle:
  model: null
  temperature: auto
  actors: null
  gpus: auto
labels:
  source: auto
  scale: soft
  rounding: sample
  draws: 1
  resample: false
  aggregate: mean
  prior: 5.0
  exclude_raters: []
  drop_ties: false
  tied_ratio: null
  train_size: null
model:
  name: base
  kind: reward
  tuning: full
  reference: null
  lora_rank: 16
  lora_alpha: 32.0
  lora_targets: all-linear
loss:
  name: cross-entropy
  margin: 2.0
  beta: 0.1
  tie_threshold: 2.0
train:
  lr: 0.01
  warmup_ratio: 0.1
  weight_decay: 0.001
  max_grad_norm: 1.0
  batch_size: 8
  epochs: 2
  max_steps: null
  batching: shuffled
  workers: 1
  gpus: auto
  zero_stage: auto
  offload: none
  precision: auto
  gradient_checkpointing: false
  token_budget: auto
  evaluations: 4
  checkpoint_steps: 5
evaluate:
  against: auto
  sets: {}
sweep:
  arms: {}
  space: {}
  seeds: 5
  search: grid
  samples: 8
  metric: calibrated_cross_entropy
  early_stopping: false
  launcher: auto
  concurrency: null
  mlflow: null
  wandb: null
cluster:
  address: null
  can_add: []
  dashboard: false
  retries: 3
