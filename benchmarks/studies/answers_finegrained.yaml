# Binary labels against rankings with their ties. The raters have no names, so raykar cannot be used.
data:
  path: data/finegrained-qa
  validation: 0.15
  test: 0.2
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 10
  tuning: head
  head_penalty: auto
sweep:
  seeds: 20
  arms:
    binary: {labels.scale: binary, labels.rounding: nearest, labels.drop_ties: true}
    mean: {labels.aggregate: mean}
    ordered-logit: {loss.name: ordered-logit}
    length-control: {loss.length_control: true}
