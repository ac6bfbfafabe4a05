# Binary labels against the mean vote and models of the votes. Votes have two levels, too few for ordered-logit.
data:
  path: data/webis-rag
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
    raykar: {loss.name: raykar}
    length-control: {loss.length_control: true}
