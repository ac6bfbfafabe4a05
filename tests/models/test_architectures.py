from pathlib import Path

import architectures
import pytest
import torch

from ordray.models.packing import checks, probe
from ordray.models.scorer import Scorer

MANUAL = Path(__file__).parents[2] / "docs/models.md"


def path_of(model, output="score"):
    return probe.choose_path(Scorer(model, output, causal=True), model.dtype, backward=True)


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_each_architecture_equals_plain_transformers_on_the_path_that_the_manual_names(name):
    assert architectures.row(name) in MANUAL.read_text().splitlines(), "see python tests/models/architectures.py"


@pytest.mark.parametrize("name", ["Qwen3.5", "Qwen3-Next", "Jamba", "LFM2"])
def test_a_recurrent_state_is_found_in_bf16_even_if_the_config_does_not_name_it(name, monkeypatch):
    monkeypatch.setattr(checks, "check_layers", lambda config: None)
    model = architectures.in_precision(architectures.build(name, "logprob"), "bf16")
    assert str(path_of(model, "logprob")).startswith("padded (in a pack one text changes another")


@pytest.mark.parametrize("name", ["Llama", "Gemma-2, past its window", "Mixtral"])
def test_rounding_never_costs_a_model_its_packs(name):
    """With a head as large as a trained one's, whose scores have errors far above 5% of 1."""
    for seed in range(20):
        model = architectures.in_precision(architectures.build(name, "score", seed), "bf16")
        model.score.weight.data *= 30
        assert path_of(model).trimmed, seed


def test_a_model_that_counts_positions_from_the_start_of_the_pack_is_padded():
    model = architectures.in_precision(architectures.build("GPT-2", "score"), "bf16")
    model.transformer.wpe.register_forward_pre_hook(lambda _, inputs: torch.arange(inputs[0].shape[1])[None])
    assert str(path_of(model)) == "padded (packs give other values)"


def test_a_model_that_changes_its_heads_output_is_padded():
    model = architectures.build("Llama", "score")
    model.register_forward_hook(lambda _, inputs, output: type(output)(logits=output.logits.sigmoid()))
    assert str(path_of(model)) == "padded (its score is not its head's output for the last token)"


def test_the_slow_path_of_linear_attention_is_noted():
    assert "extra `linear-attention`" in str(path_of(architectures.build("Qwen3.5", "score")))
