# Liu et al. (arXiv 2411.12843), Table 3, on table1_small's data: the four scales under the hinge loss.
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
loss:
  name: hinge
  margin: 2
evaluate:
  against: oracle
sweep:
  seeds: 6
  arms:
    binary: {labels.scale: binary}
    3-level: {labels.scale: 3-level}
    5-level: {labels.scale: 5-level}
    soft: {labels.scale: soft}
