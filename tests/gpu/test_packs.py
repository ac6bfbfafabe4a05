import numpy as np
import pytest
import torch
from shapes import MODELS, ON_GPU, build

from ordray.data.tokens.tokenizer import Tokens
from ordray.models.packing.attention import ComputePath
from ordray.models.packing.probe import choose_path
from ordray.models.scorer import Scorer

KERNELS = {"Llama-3.2-1B": ["varlen"], "Gemma-2-2B": ["flex", "flex-small"], "Qwen3-8B": ["varlen"]}


def sequences(vocabulary):
    """Prompts and responses that end before, at and after the edges of the kernels' blocks."""
    rng, made = np.random.default_rng(0), []
    for start, responses in ((30, (20, 16)), (128, (1, 127, 60)), (290, (45, 140)), (7, (200, 3, 9, 64))):
        prompt = rng.integers(vocabulary, size=start)
        made += [Tokens(np.append(prompt, rng.integers(vocabulary, size=size)), start) for size in responses]
    system = rng.integers(vocabulary, size=70)
    for earlier in (0, 1, -1, -1):  # a tree of several levels: a system prompt, and later turns
        ids = made[earlier].ids[:-5] if earlier < 0 else np.append(system, made[earlier].ids)
        made.append(Tokens(np.append(ids, rng.integers(vocabulary, size=40)), len(ids) + 10))
    return made


def values_and_gradient(scorer, texts):
    values = scorer.train()(scorer.collate(texts))
    mixed = values @ torch.linspace(-1, 2, len(texts), device=values.device)
    return [values.detach()], torch.autograd.grad(mixed, list(scorer.parameters()))


def distance(found, expected):
    return torch.stack([(one - other).norm() for one, other in zip(found, expected, strict=True)]).norm().item()


@pytest.mark.parametrize(("kind", "output"), [("reward", "score"), ("dpo", "logprob")])
@pytest.mark.parametrize("name", MODELS)
def test_in_bf16_packs_take_the_fastest_kernel_and_are_as_exact_as_padding(name, kind, output):
    torch.set_float32_matmul_precision("highest")
    scorer = Scorer(build(name, kind), output, causal=True)
    texts = sequences(scorer.config.vocab_size)
    padded = values_and_gradient(scorer, texts)
    path = choose_path(scorer, torch.bfloat16, backward=True)
    assert path.kernel in (KERNELS[name] if ON_GPU else ["segments"]) and path.trimmed, str(path)
    packed = values_and_gradient(scorer, texts)
    scorer.float().use(ComputePath())
    exact = values_and_gradient(scorer, texts)
    for ours, plain, expected in zip(packed, padded, exact, strict=True):
        assert distance(ours, expected) <= 3 * distance(plain, expected)
