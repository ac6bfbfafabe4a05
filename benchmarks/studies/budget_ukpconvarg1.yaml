# More pairs or more votes? Every arm has 3000 votes.
data:
  path: data/ukpconvarg1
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
    1-vote: {labels.votes_per_pair: 1, labels.train_size: 3000}
    3-votes: {labels.votes_per_pair: 3, labels.train_size: 1000}
    5-votes: {labels.votes_per_pair: 5, labels.train_size: 600}
