"""Checks that a model or an attention kernel gives the same results on packs as on padded batches.

Each returns its objection, in words, or None. `probes` are a few made-up sequences, and `padded` their hidden states
from a padded batch. `probe` runs the checks in order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordray.data.tokens.tokenizer import Tokens
from ordray.models.packing.attention import Call, ComputePath
from ordray.models.packing.collate import Pack, pack
from ordray.models.packing.kernels import Kernel, Options, segments
from ordray.models.scorer import Scorer

Objection = str | None
"""Reason why a path or kernel cannot be used; None if it can."""

_PACKABLE_LAYERS = {"full_attention", "sliding_attention", "attention"}
_SHORT_WINDOW = 20
_LEAK = "in a pack one text changes another"


def agree(actual: Tensor, expected: Tensor, output: str, dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether two outputs are equal up to rounding.

    Summed log-probabilities are large beside their errors, so they get a tighter relative tolerance than scores.
    """
    if _is_exact(dtype, device):
        tolerance = 1e-4
    elif output == "logprob":
        tolerance = 1e-2
    else:
        tolerance = 5e-2
    actual = actual.float().cpu()
    expected = expected.float().cpu()
    magnitude = expected.abs().max().clamp(min=1.0)
    return bool((actual - expected).abs().max() <= tolerance * magnitude)


def _is_exact(dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.float32 and device.type == "cpu"  # a GPU rounds fp32 to TF32


def check_layers(config: Any) -> Objection:
    """Object if the model has a kind of layer that packs do not support."""
    kinds: set[str] = set()
    for setting in ("layer_types", "layers_block_type"):
        kinds.update(getattr(config, setting, None) or ())
    unpackable = kinds - _PACKABLE_LAYERS
    if unpackable:
        return f"packs have no {min(unpackable)} layers"
    return None


@torch.no_grad()
def check_logits(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if ordray's log-probabilities, for which it makes the logits itself, differ from the model's own.

    Each sequence runs alone, so that no padding differs. Two of the `probes`, which are made-up sequences, are enough.
    """
    computed = []
    expected = []
    for ids, start in probes[1:3]:
        row = torch.from_numpy(ids).to(scorer.device)
        logits = scorer.model(input_ids=row[None], use_cache=False).logits[0]
        logprobs = logits[start - 1 : -1].float().log_softmax(-1)
        response = row[start:, None].to(logprobs.device)
        expected.append(logprobs.gather(1, response).sum())
        computed.append(scorer(scorer.collate([Tokens(ids, start)]))[0])
    if not agree(torch.stack(computed), torch.stack(expected), "logprob", scorer.model.dtype, scorer.device):
        return "other logits"
    return None


@torch.no_grad()
def check_head(scorer: Scorer, probes: list[Tokens], padded: Tensor) -> Objection:
    """Object if the model's score differs from its head applied to the last token, which is how packs are scored."""
    if scorer.output != "score":
        return None
    by_head = scorer.score(padded)
    by_model = scorer(scorer.collate(probes))
    if not agree(by_head, by_model, "score", scorer.model.dtype, scorer.device):
        return "its score is not its head's output for the last token"
    return None


def check_calls(scorer: Scorer, probes: list[Tokens], calls: set[Call]) -> Objection:
    """Record the model's attention calls in `calls`, and object if there are none or one has unsupported arguments."""
    scorer.use(ComputePath("segments"), calls)
    hidden_states(scorer, probes)
    unimplemented = sorted({name for call in calls for name in call.unimplemented})
    if unimplemented:
        return f"packs have no attention with {unimplemented[0]}"
    if not calls:
        return "its attention cannot be replaced"
    return None


def check_isolation(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if changing the other responses in a pack changes the last sequence's hidden state by a single bit."""
    *others, last = probes
    changed = []
    for ids, start in others:
        other_response = (ids[start:] + 1) % scorer.config.vocab_size
        changed.append(Tokens(np.append(ids[:start], other_response), start))
    before = hidden_states(scorer, probes)[-1]
    after = hidden_states(scorer, [*changed, last])[-1]
    if not torch.equal(before, after):
        return _LEAK
    return None


@torch.enable_grad()
def check_no_gradient(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if the last sequence's hidden state has a gradient with respect to other sequences' tokens.

    The `probes`, which are made-up sequences, are packed into one row, where none may attend to another. Comparing
    values cannot prove that for a mixture of experts, in which other sequences change how a token is rounded. But
    rounding carries no gradient.
    """
    nudges: list[Tensor] = []  # zeros added to the embeddings, to take their gradient even if the model is frozen

    def nudge(embedding: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        nudges.append(torch.zeros_like(output, requires_grad=True))
        return output + nudges[-1]

    batch = pack(probes, every_token=False)
    with scorer.model.get_input_embeddings().register_forward_hook(nudge):
        state = scorer([batch], "features")[-1]
    # Half of the features, since the sum of all may be constant after a norm.
    (gradient,) = torch.autograd.grad(state[::2].sum(), nudges[0])  # (1, tokens, size)
    tokens_reached = gradient[0].ne(0).any(-1).sum()
    if tokens_reached > len(probes[-1].ids):
        return _LEAK
    return None


def check_values(scorer: Scorer, path: ComputePath, probes: list[Tokens], padded: Tensor) -> Objection:
    """Object if `path` gives other hidden states than `padded`. Their rounding errors vary far less than a score's."""
    scorer.use(path)
    errors = (hidden_states(scorer, probes) - padded).norm(dim=1) / padded.norm(dim=1)
    if _is_exact(scorer.model.dtype, scorer.device):
        is_same = errors.max() < 1e-3
    else:  # rounding may send a token to another expert, and so move a few states far
        is_same = errors.quantile(0.6) < 0.1
    if not is_same:
        return "packs give other values"
    return None


def check_kernel(
    kernel: Kernel, calls: set[Call], device: torch.device, dtype: torch.dtype, backward: bool
) -> Objection:
    """Object if the kernel differs from the reference kernel, `segments`, or lets one response affect another.

    `calls` holds the head shapes and options with which the model calls its attention. Each is tried on random inputs,
    for a test pack: one row that holds several prompts and responses. The reference runs in fp32.
    """
    batch, first_response_indices = _test_pack(device)
    generator = torch.Generator().manual_seed(0)
    for call in calls:
        options = call.options
        if options.window:  # the model's own sliding window may be longer than the pack, and would then hide nothing
            options = options._replace(window=_SHORT_WINDOW)
        tokens = batch.ids.shape[1]
        query, key, value = (torch.randn(1, heads, tokens, size, generator=generator) for heads, size in call.heads)
        query /= options.scale * query.shape[-1] ** 0.5  # logits of unit variance, whatever the model's scale
        inputs = [states.to(device, dtype) for states in (query, key, value)]

        actual = _run_kernel(kernel, inputs, batch, options, backward)
        expected = _run_kernel(segments, [states.float() for states in inputs], batch, options, backward)
        names = ("values", "gradients", "gradients", "gradients")  # with `backward`, those of query, key and value
        for name, result, reference in zip(names, actual, expected, strict=False):
            if not (result.float() - reference).norm() < 0.03 * reference.norm():  # written so that NaN fails
                return f"it gives other {name}"

        # Changing the first response's inputs must leave every other token's output as it was.
        # Tokens are dimension 2 of the inputs, and dimension 1 of the output.
        altered = [states.index_fill(dim=2, index=first_response_indices, value=1) for states in inputs]
        (before,) = _run_kernel(kernel, inputs, batch, options, backward=False)
        (after,) = _run_kernel(kernel, altered, batch, options, backward=False)
        others_before = before.index_fill(dim=1, index=first_response_indices, value=0)
        others_after = after.index_fill(dim=1, index=first_response_indices, value=0)
        if not torch.equal(others_before, others_after):
            return _LEAK
    return None


def _test_pack(device: torch.device) -> tuple[Pack, Tensor]:
    """Return a pack of two prompts that begin alike, with several responses each, and its first response's indices."""
    lead = np.arange(12)
    sequences = _random_sequences(vocabulary=1 << 16, sizes=[(70, (25, 40)), (150, (1, 60, 9))])
    batch = pack([Tokens(np.append(lead, ids), len(lead) + start) for ids, start in sequences], every_token=True)
    lead_size, prompt_size, response_size = batch.sizes[:3]
    return batch, lead_size + prompt_size + torch.arange(response_size, device=device)


def _run_kernel(kernel: Kernel, inputs: list[Tensor], batch: Pack, options: Options, backward: bool) -> list[Tensor]:
    """Return the kernel's output, followed by each input's gradient if `backward` is set."""
    with torch.inference_mode(False), torch.set_grad_enabled(backward):
        query, key, value = (states.clone().requires_grad_(backward) for states in inputs)
        output = kernel(query, key, value, batch, options)
        if not backward:
            return [output.detach()]
        gradients = torch.autograd.grad(output.float().square().sum(), (query, key, value))
        return [output.detach(), *gradients]


@torch.no_grad()
def hidden_states(scorer: Scorer, probes: list[Tokens]) -> Tensor:
    return scorer(scorer.collate(probes, "features"), "features")


def make_probes(vocabulary: int) -> list[Tokens]:
    """Return test sequences so short that any leak from the previous one reaches the token that is read."""
    return _random_sequences(vocabulary, [(4, (1, 3, 8)), (3, (2, 6, 1)), (1, (4, 2, 1))])


def _random_sequences(vocabulary: int, sizes: Sequence[tuple[int, Sequence[int]]]) -> list[Tokens]:
    """Make sequences from (prompt length, response lengths) entries. No token repeats if the vocabulary allows."""
    total = sum(prompt + sum(responses) for prompt, responses in sizes)
    ids = iter(np.random.default_rng(0).choice(vocabulary, total, replace=total > vocabulary))
    sequences = []
    for start, responses in sizes:
        prompt = [next(ids) for _ in range(start)]
        for size in responses:
            response = [next(ids) for _ in range(size)]
            sequences.append(Tokens(np.array(prompt + response), start))
    return sequences
