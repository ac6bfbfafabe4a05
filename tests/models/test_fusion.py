import subprocess
import sys

import architectures
import numpy as np
import pytest
import tiny
import torch

from ordray.data.tokens.tokenizer import Tokens
from ordray.models import fusion
from ordray.models.cpu_linear import as_convolution
from ordray.models.packing.probe import choose_path, try_compiling
from ordray.models.scorer import Scorer

PACKED = list(architectures.ARCHITECTURES)[: list(architectures.ARCHITECTURES).index("Qwen3.5")]


def compiled_scorer(output, precision="fp32", backward=True):
    scorer = Scorer(architectures.in_precision(architectures.build("Llama", output), precision), output, causal=True)
    choose_path(scorer, scorer.model.dtype, backward)
    try_compiling(scorer, backward)
    return scorer


@pytest.mark.slow
@pytest.mark.parametrize("name", PACKED)
def test_compiled_values_and_gradients_equal_those_of_plain_transformers(name):
    assert architectures.compared(name, "logprob", "fp32", compiled=True) == "packed"


@pytest.mark.cluster
def test_no_length_compiles_again_and_no_other_model_changes():
    other, scorer = architectures.build("Llama", "score"), compiled_scorer("score")
    assert str(scorer.compute_path).endswith("compiled")
    scorer(scorer.collate(tiny.sequences())).sum().backward()
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in (1, 2, 8, 32, 48, 333, 1500):
            scorer(scorer.collate([Tokens(np.arange(length) % 90, 1)])).sum().backward()
        with torch.no_grad():
            tiny.plain_output(other.double(), tiny.sequences()[0])  # a type that nothing was compiled for


@pytest.mark.slow
def test_a_compiled_policy_rounds_as_its_compiled_reference_does():
    policy, reference = (compiled_scorer("logprob", "bf16", backward) for backward in (True, False))
    with torch.no_grad():
        expected = reference(reference.collate(tiny.sequences()))
    assert policy.compute_path.compiled and policy.arithmetic == reference.arithmetic
    assert torch.equal(policy(policy.collate(tiny.sequences())), expected)


@pytest.mark.parametrize(
    ("broken", "reason"),
    [(lambda *_: 1 / 0, "it fails with ZeroDivisionError"), (lambda states, *_: states * 0, "it gives other values")],
)
def test_a_compiler_that_fails_or_errs_is_passed_over_with_its_reason(monkeypatch, broken, reason):
    monkeypatch.setattr(fusion, "_compiled", lambda function: broken)
    scorer, sequences = compiled_scorer("score"), tiny.sequences()
    assert f"not compiled, as {reason}" in str(scorer.compute_path)
    expected = torch.stack([tiny.plain_output(architectures.build("Llama", "score"), each) for each in sequences])
    assert torch.allclose(scorer(scorer.collate(sequences)), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 70, 160), (3, 40, 160), (50, 160), (1, 2, 160)])
def test_a_linear_layer_as_a_convolution_has_the_same_values_and_gradients(shape):
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(160, 130), torch.randn(shape, requires_grad=True)
    results = [
        (output, *torch.autograd.grad(output.sin().sum(), (states, layer.weight, layer.bias)))
        for output in (layer(states), as_convolution(layer, states))
    ]
    for expected, found in zip(*results, strict=True):
        assert torch.allclose(found, expected, atol=1e-4)


def test_no_logits_are_kept_for_the_backward_pass():
    scorer, widths = Scorer(architectures.build("Llama", "logprob"), "logprob", causal=True).train(), set()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: widths.update(saved.shape[-1:]) or saved, lambda x: x):
        scorer(scorer.collate(tiny.sequences()))
    assert 32 in widths and scorer.config.vocab_size not in widths


LONG_RESPONSE = """
import numpy as np, torch
from transformers import LlamaConfig, LlamaForCausalLM
from ordray.models.process import tune_process
from ordray.models.scorer import Scorer
from ordray.data.tokens.tokenizer import Tokens

tune_process(1, on_gpu=False)
config = LlamaConfig(vocab_size=1 << 16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
scorer = Scorer(LlamaForCausalLM(config), "logprob", causal=True).train()
for tokens in (512, 2048):
    scorer(scorer.collate([Tokens(np.arange(tokens + 1), 1)])).sum().backward()
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def test_the_peak_memory_of_the_process_does_not_grow_with_a_responses_logits():
    """Logits that autograd has dropped may still be held by malloc."""
    short, long = (1024 * int(kb) for kb in subprocess.check_output([sys.executable, "-c", LONG_RESPONSE]).split())
    assert long - short < 0.25 * (2048 - 512) * 4 * (1 << 16)
