# Would more labels help? The model of `quickstart`, on a growing share of the training groups.
#   ordray sweep more_labels data.path=YOUR_PAIRS
data:
  validation: 0.15
  test: 0.2
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 10
  tuning: head
  head_penalty: auto
sweep:
  seeds: 8
  arms:
    eighth: {labels.train_share: 0.125}
    quarter: {labels.train_share: 0.25}
    half: {labels.train_share: 0.5}
    all: {labels.train_share: 1}
