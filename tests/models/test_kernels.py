import architectures
import kernel_stand_ins
import numpy as np
import pytest
import tiny
import torch
from torch.nn.attention.flex_attention import flex_attention

from ordray.models.packing import kernels
from ordray.models.packing.collate import pack
from ordray.models.packing.kernels import KERNELS, Options
from ordray.models.packing.probe import choose_path
from ordray.models.scorer import Scorer


def random_pack(seed):
    """Of several blocks, with each sequence's places in it. No token repeats, so a token tells its place."""
    rng, tokens, sequences = np.random.default_rng(seed), iter(range(10_000)), []
    for _ in range(rng.integers(1, 10)):  # each begins as an earlier one does, for any number of its tokens
        earlier = sequences[rng.integers(len(sequences))].ids if sequences and rng.random() < 0.85 else []
        ids = [*earlier[: rng.integers(len(earlier) + 1)], *(next(tokens) for _ in range(rng.integers(2, 200)))]
        sequences.append(tiny.Tokens(np.array(ids), int(rng.integers(1, len(ids)))))
    packed = pack(sequences, every_token=True)
    assert packed.ids.numel() == len({token for ids, _ in sequences for token in ids})
    return packed, [packed.ids[0].argsort()[ids] for ids, _ in sequences]


def by_the_formula(query, key, value, options):
    """For one sequence, in fp64."""
    key, value = (states.double().repeat_interleave(query.shape[1] // key.shape[1], dim=1) for states in (key, value))
    logits = query.double() @ key.mT * options.scale
    logits = torch.tanh(logits / options.softcap) * options.softcap if options.softcap else logits
    behind = torch.arange(query.shape[2])[:, None] - torch.arange(query.shape[2])
    hidden = (behind < 0) | (behind >= (options.window or 1 << 30))
    return (logits.masked_fill(hidden, -torch.inf).softmax(-1) @ value).transpose(1, 2)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kernel", ["varlen", "flex", "torch's unfused flex", "segments"])
def test_each_kernel_gives_every_sequence_its_own_attention(kernel, seed, monkeypatch):
    packed, places = random_pack(seed)
    options = Options(0.3, 0.7 if seed % 2 and kernel != "varlen" else None, [None, 1, 37, 260][seed // 3])
    torch.manual_seed(seed)
    dtype = torch.float64 if kernel == "varlen" else torch.float32
    heads = [torch.randn(1, count, packed.ids.shape[1], 16, dtype=dtype) for count in (4, 2, 2)]
    with kernel_stand_ins.as_on_a_gpu(), monkeypatch.context() as patch:
        patch.setattr(kernels, "_MASKED_ROWS", 50)  # so that these segments are halved, once or twice
        if kernel == "torch's unfused flex":
            patch.setattr(kernels, "compiled_flex", lambda: flex_attention)
        found = KERNELS[kernel.split()[-1]](*heads, packed, options)
    for own in places:
        expected = by_the_formula(*(states[:, :, own] for states in heads), options)
        torch.testing.assert_close(found[:, own].double(), expected, atol=1e-5, rtol=1e-5)


def test_torchs_own_varlen_takes_the_call_forward_and_backward():
    """On tensors without data, which is as far as it goes without a GPU."""
    packed, _ = random_pack(0)
    shapes = [(1, count, packed.ids.shape[1], 64) for count in (32, 8, 8)]
    heads = [torch.empty(shape, device="meta", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    output = kernels.varlen(*heads, packed, Options(0.125, window=512))
    assert output.shape == (1, packed.ids.shape[1], 32, 64)
    assert [gradient.shape for gradient in torch.autograd.grad(output.sum(), heads)] == shapes


def chosen(name, precision="bf16", backward=True):
    model = architectures.in_precision(architectures.build(name, "score"), precision)
    scorer, sequences = Scorer(model, "score", causal=True), tiny.sequences()
    with kernel_stand_ins.as_on_a_gpu(), torch.no_grad():
        padded = scorer(scorer.collate(sequences))
        path = choose_path(scorer, model.dtype, backward)
        torch.testing.assert_close(scorer(scorer.collate(sequences)), padded, atol=0.1, rtol=0)
    return str(path)


def test_the_kernel_that_compiles_nothing_is_preferred_where_it_serves():
    assert chosen("Gemma-3, past its window") == "packed (varlen attention)"
    assert chosen("Gemma-2, past its window") == "packed (flex attention; not varlen, as it has no soft cap)"
    assert chosen("Llama", "fp32") == "packed (flex attention; not varlen, as it has no fp32)"


def test_a_varlen_whose_causal_mask_starts_at_the_first_key_is_passed_over(monkeypatch):
    monkeypatch.setattr(kernel_stand_ins, "last_keys", lambda queries, keys: torch.arange(queries))
    assert chosen("Llama") == "packed (flex attention; not varlen, as it gives other values)"


def test_a_kernel_that_leaks_less_than_rounding_does_is_passed_over(monkeypatch):
    def leaky(query, key, value, *rest):
        return kernels.varlen(query, key, value + 0.01 * value.mean(2, keepdim=True), *rest)

    monkeypatch.setitem(KERNELS, "varlen", leaky)
    assert chosen("Llama") == "packed (flex attention; not varlen, as in a pack one text changes another)"


def test_a_kernel_that_fails_only_backward_gives_way_to_the_next(monkeypatch):
    def fail(_):
        raise RuntimeError("out of resource: shared memory\nand much more")

    def too_large(*arguments):
        output = kernels.flex(*arguments)
        if output.requires_grad:
            output.register_hook(fail)
        return output

    monkeypatch.setitem(KERNELS, "flex", too_large)
    gemma, passed_over = (
        "Gemma-2, past its window",
        "not flex, as it fails with RuntimeError: out of resource: shared memory",
    )
    assert chosen(gemma, backward=False).startswith("packed (flex attention")
    assert chosen(gemma) == f"packed (flex-small attention; not varlen, as it has no soft cap; {passed_over})"
    monkeypatch.setitem(KERNELS, "flex-small", too_large)
    assert chosen(gemma).startswith("packed (segments attention")
