# What does training on a check's edits cost in agreement with people? First:
#   ordray sweep quickstart data.path=data/tulu-eval output=runs/mine
#   ordray check runs/mine data.path=data/tulu-eval output=runs/check
data:
  sources:
    pairs: data/tulu-eval
    edits: runs/check/edits.parquet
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
    without: {data.sources.edits.weight: 0}
    with: {data.sources.edits.weight: 1}
