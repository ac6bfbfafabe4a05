# Liu et al. (arXiv 2411.12843), Table 1, on a laptop: the four scales, with GPT-4 Turbo's scores as the oracle's.
#   python scripts/fetch_data.py data   # in a clone
#   ordray sweep table1_small
data:
  path: data/alpacaeval-pairs
  max_length: 512
  validation: 0.15
  test: 0.2
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 10
  tuning: head
  head_penalty: auto
evaluate:
  against: oracle
sweep:
  seeds: 12
  arms:
    binary: {labels.scale: binary}
    3-level: {labels.scale: 3-level}
    5-level: {labels.scale: 5-level}
    soft: {labels.scale: soft}
