# People's votes or a judge's? On the pairs of webis-rag that both judged, and tested on people.
data:
  path: data/webis-rag-both
  model_raters: [llm-combined, llm-individual]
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
    people: {labels.judge: ignore}
    judge-hard: {labels.judge: hard, labels.people_pairs: 0}
    judge-calibrated: {labels.judge: calibrated, labels.people_pairs: 0}
    few-people: {labels.judge: ignore, labels.people_pairs: 50}
    few-people-and-judge: {labels.judge: calibrated, labels.people_pairs: 50}
