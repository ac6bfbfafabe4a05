# A first reward model in minutes on a laptop, and whether soft labels beat hard ones on your data.
#   ordray sweep quickstart data.path=YOUR_PAIRS
data:
  max_pairs: 10000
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
    binary-no-ties: {labels.scale: binary, labels.rounding: nearest, labels.drop_ties: true}
    soft: {labels.scale: soft, labels.train_share: 1}  # on purpose all the pairs, with the ties that the other drops
