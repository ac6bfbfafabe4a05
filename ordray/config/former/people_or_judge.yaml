# `people_or_judge` as it was first released. A folder that began with it goes on with it.
data:
  path: data/webis-rag-both
  model_raters: [llm-combined, llm-individual]
  validation: 0.15
  test: 0.2
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  tuning: head
train:
  batch_size: 32
  epochs: 30
  max_steps: 48  # for every arm, however few its pairs
  evaluations: 0
sweep:
  seeds: 20
  arms:
    people: {labels.judge: ignore}
    judge-hard: {labels.judge: hard, labels.people_pairs: 0}
    judge-calibrated: {labels.judge: calibrated, labels.people_pairs: 0}
    few-people: {labels.judge: ignore, labels.people_pairs: 50}
    few-people-and-judge: {labels.judge: calibrated, labels.people_pairs: 50}
  space:
    train.lr: {grid: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
