# Liu et al. (arXiv 2411.12843), Table 2, on table1_small's data: the share of ties in a training set of fixed size.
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
    ties-0: {labels.tied_ratio: 0}
    ties-0.25: {labels.tied_ratio: 0.25}
    ties-0.5: {labels.tied_ratio: 0.5}
    ties-0.75: {labels.tied_ratio: 0.75}
    ties-1: {labels.tied_ratio: 1}
