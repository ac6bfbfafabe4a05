# A whole grid on one split, on which benchmarks/race.py replays the race. Its heads read quickstart's features.
data:
  path: data/hh-harmless
  validation: 0.15
  test: 0.2
  split_seed: 0
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 10
  tuning: head
train:
  evaluations: 0
sweep:
  seeds: 8
  space:
    train.lr: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
    train.batch_size: [32, 128]
    train.epochs: [1, 2, 4]
