import numpy as np
import torch
import transformers as tf

from ordray.data.tokens.tokenizer import Tokens
from ordray.models import token_budget
from ordray.models.scorer import Scorer

CPU = torch.device("cpu")


def test_what_a_pass_keeps_is_counted_without_the_weights():
    """The first layer keeps its input, and the second the ReLU's output."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    assert token_budget.saved_bytes(lambda: model(torch.ones(100, 8)), model) == 100 * (8 + 32) * 4


def test_the_budget_counts_the_row_that_unfused_attention_keeps_for_each_head(monkeypatch):
    vocabulary, tokens, floats_a_token = 100, 1024, 2 * 8 * 1024
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 2}
    config = tf.Gemma2Config(**sizes, vocab_size=vocabulary, num_labels=1)
    model = tf.AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    scorer = Scorer(model, "score", causal=True)
    batch = scorer.collate([Tokens(np.arange(tokens) % vocabulary, 1)])
    monkeypatch.setattr(token_budget, "_CPU_BYTES", 2000 * 4 * floats_a_token)
    assert 2000 / 4 < token_budget.measured_budget(lambda: scorer(batch), tokens, scorer, CPU, 1) < 2000
