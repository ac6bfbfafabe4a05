"""Choosing the fastest way to run a model that matches padded batches, by trying each on a few made-up sequences.

First the model is tried on packs with the `segments` kernel. Then each faster kernel is tried alone, on random inputs
of the model's shapes. That needs no collective, in which a rank that fails would leave the others waiting.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordray.data.tokens.tokenizer import Tokens
from ordray.errors import UserError
from ordray.models.fusion import Fusion
from ordray.models.packing.attention import Call, ComputePath
from ordray.models.packing.collate import Pack, pack
from ordray.models.packing.kernels import KERNELS, Kernel, Options, kernels_for, segments
from ordray.models.scorer import Scorer

Objection = str | None
"""Reason why a path or kernel cannot be used; None if it can."""

_PACKABLE_LAYERS = {"full_attention", "sliding_attention", "attention"}
_SHORT_WINDOW = 20
_LEAK = "in a pack one text changes another"


def choose_path(
    scorer: Scorer,
    dtype: torch.dtype,
    backward: bool,
    of_any_rank: Callable[[Objection], Objection] = lambda objection: objection,
) -> ComputePath:
    """Switch the scorer to the fastest path that passes the checks, and return that path.

    `dtype` is what attention will run in, `backward` also checks the kernels' gradients, and `of_any_rank` makes all
    ranks agree.
    """

    def objection(check: Callable[..., Objection], *arguments: Any) -> Objection:
        """Run a check, and return any rank's objection. Any error but running out of memory counts as one."""
        try:
            problem = check(*arguments)
        except torch.OutOfMemoryError:
            raise
        except NotImplementedError as error:
            problem = _first_line(error)
        except Exception as error:  # a model's own code or a compiler may raise anything; the log gives it
            problem = f"it fails with {type(error).__name__}: {_first_line(error)}"
        return of_any_rank(problem)

    if not scorer.causal:
        return scorer.use(ComputePath(notes=("an encoder",)))
    scorer.eval().use(ComputePath())
    probes = _probes(scorer.config.vocab_size)
    if scorer.output == "logprob" and of_any_rank(_check_logits(scorer, probes)):
        raise UserError(f"{type(scorer.model).__name__} changes its logits in a way that ordray cannot follow for DPO.")
    calls: set[Call] = set()
    padded = _hidden_states(scorer, probes)
    if reason := (
        _check_layers(scorer.config)
        or objection(_check_head, scorer, probes, padded)
        or objection(_check_calls, scorer, probes, calls)
        or (objection(_check_isolation, scorer, probes) and objection(_check_no_gradient, scorer, probes))
        or objection(_check_values, scorer, ComputePath("segments"), probes, padded)
    ):
        return scorer.use(ComputePath(notes=(reason,)))
    trimmed = not objection(_check_values, scorer, ComputePath("segments", trimmed=True), probes, padded)
    available = kernels_for(scorer.device)
    notes = [] if available != ["segments"] else ["varlen and flex need a GPU"]
    for kernel in available[:-1]:
        if not (reason := objection(_check_kernel, KERNELS[kernel], calls, scorer.device, dtype, backward)):
            return scorer.use(ComputePath(kernel, trimmed, tuple(notes)))
        notes.append(f"not {kernel}, as {reason}")
    return scorer.use(ComputePath("segments", trimmed, tuple(notes)))


def try_compiling(
    scorer: Scorer, backward: bool, of_any_rank: Callable[[Objection], Objection] = lambda objection: objection
) -> ComputePath:
    """Fuse the scorer's model if every compiled function equals its plain one on all ranks. Returns the new path."""
    path, probes = scorer.compute_path, _probes(scorer.config.vocab_size)
    plain, fusion = _hidden_states(scorer, probes), Fusion(scorer.model, backward)
    try:
        is_same = agree(_hidden_states(scorer, probes), plain, "features", scorer.model.dtype, scorer.device)
    except (TypeError, ValueError):  # a module takes other arguments than its kind usually does, on every rank alike
        is_same = False
    if reason := of_any_rank(
        fusion.objection or (None if is_same else "its layers differ from those that ordray fuses")
    ):
        fusion.undo()
        return scorer.use(replace(path, notes=(*path.notes, f"not compiled, as {reason}")))
    fusion.is_checking = False
    return scorer.use(replace(path, compiled=True))


def agree(actual: Tensor, expected: Tensor, output: str, dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether two outputs are equal up to rounding.

    Summed log-probabilities are large beside their errors, so they get a tighter relative tolerance than scores.
    """
    tolerance = 1e-4 if _is_exact(dtype, device) else 1e-2 if output == "logprob" else 5e-2
    actual, expected = actual.float().cpu(), expected.float().cpu()
    return bool((actual - expected).abs().max() <= tolerance * expected.abs().max().clamp(min=1.0))


def _is_exact(dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.float32 and device.type == "cpu"  # a GPU rounds fp32 to TF32


def _check_layers(config: Any) -> Objection:
    """Object if the model has a kind of layer that packs do not support."""
    kinds = {kind for name in ("layer_types", "layers_block_type") for kind in getattr(config, name, None) or ()}
    others = sorted(kinds - _PACKABLE_LAYERS)
    return f"packs have no {others[0]} layers" if others else None


@torch.no_grad()
def _check_logits(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if ordray's log-probabilities, for which it makes the logits itself, differ from the model's own.

    Each sequence runs alone, so that no padding differs.
    """
    computed, expected = [], []
    for ids, start in probes[1:3]:
        row = torch.from_numpy(ids).to(scorer.device)
        logprobs = scorer.model(input_ids=row[None], use_cache=False).logits[0, start - 1 : -1].float().log_softmax(-1)
        expected.append(logprobs.gather(1, row[start:, None].to(logprobs.device)).sum())
        computed.append(scorer(scorer.collate([Tokens(ids, start)]))[0])
    same = agree(torch.stack(computed), torch.stack(expected), "logprob", scorer.model.dtype, scorer.device)
    return None if same else "other logits"


@torch.no_grad()
def _check_head(scorer: Scorer, probes: list[Tokens], padded: Tensor) -> Objection:
    """Object if the model's score differs from its head applied to the last token, which is how packs are scored."""
    if scorer.output != "score":
        return None
    same = agree(scorer.score(padded), scorer(scorer.collate(probes)), "score", scorer.model.dtype, scorer.device)
    return None if same else "its score is not its head's output for the last token"


def _check_calls(scorer: Scorer, probes: list[Tokens], calls: set[Call]) -> Objection:
    """Record the model's attention calls in `calls`, and object if there are none or one has unsupported arguments."""
    scorer.use(ComputePath("segments"), calls)
    _hidden_states(scorer, probes)
    unimplemented = sorted({name for call in calls for name in call.unimplemented})
    if unimplemented:
        return f"packs have no attention with {unimplemented[0]}"
    return None if calls else "its attention cannot be replaced"


def _check_isolation(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if changing the other responses in a pack changes the last sequence's hidden state by a single bit."""
    vocabulary = scorer.config.vocab_size
    changed = [Tokens(np.append(ids[:start], (ids[start:] + 1) % vocabulary), start) for ids, start in probes[:-1]]
    same = torch.equal(_hidden_states(scorer, probes)[-1], _hidden_states(scorer, [*changed, probes[-1]])[-1])
    return None if same else _LEAK


@torch.enable_grad()
def _check_no_gradient(scorer: Scorer, probes: list[Tokens]) -> Objection:
    """Object if the last sequence's hidden state has a gradient with respect to other sequences' tokens.

    In a mixture of experts, other sequences change how a token is rounded. Only a leak gives them a gradient too.
    """
    nudges: list[Tensor] = []

    def nudge(embedding: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        nudges.append(torch.zeros_like(output, requires_grad=True))
        return output + nudges[-1]

    batch = pack(probes, every_token=False)
    with scorer.model.get_input_embeddings().register_forward_hook(nudge):
        state = scorer([batch], "features")[-1]
    reached = torch.autograd.grad(state[::2].sum(), nudges[0])[0][0].ne(0).any(-1)  # (tokens,)
    return _LEAK if reached.sum() > len(probes[-1].ids) else None


def _check_values(scorer: Scorer, path: ComputePath, probes: list[Tokens], padded: Tensor) -> Objection:
    """Object if `path` gives other hidden states than `padded`. Their rounding errors vary far less than a score's."""
    scorer.use(path)
    errors = (_hidden_states(scorer, probes) - padded).norm(dim=1) / padded.norm(dim=1)
    # Rounding may send a token to another expert, and so move a few states far.
    same = errors.max() < 1e-3 if _is_exact(scorer.model.dtype, scorer.device) else errors.quantile(0.6) < 0.1
    return None if same else "packs give other values"


def _check_kernel(
    kernel: Kernel, calls: set[Call], device: torch.device, dtype: torch.dtype, backward: bool
) -> Objection:
    """Object if the kernel differs from `segments` in fp32, or lets one response affect another.

    The test pack spans several blocks, and any window is made short enough to matter.
    """
    trees = _random_sequences(1 << 16, [(70, (25, 40)), (150, (1, 60, 9))])
    batch = pack([Tokens(np.append(np.arange(12), ids), start + 12) for ids, start in trees], every_token=True)
    lead, prompt, response = (segment.size for segment in batch.segments[:3])
    changed = lead + prompt + torch.arange(response, device=device)
    generator = torch.Generator().manual_seed(0)
    for heads, options, _ in calls:
        options = options._replace(window=options.window and _SHORT_WINDOW)
        drawn = [torch.randn(1, count, batch.ids.shape[1], size, generator=generator) for count, size in heads]
        drawn[0] /= options.scale * heads[0][1] ** 0.5  # logits of unit variance, whatever the model's scale
        inputs = [states.to(device, dtype) for states in drawn]
        actual = _run_kernel(kernel, inputs, batch, options, backward)
        expected = _run_kernel(segments, [tensor.float() for tensor in inputs], batch, options, backward)
        for name, result, reference in zip(("values", *["gradients"] * 3), actual, expected, strict=False):
            if not (result.float() - reference).norm() < 0.03 * reference.norm():
                return f"it gives other {name}"
        altered = [tensor.index_fill(2, changed, 1) for tensor in inputs]
        before, after = (_run_kernel(kernel, tensors, batch, options, False)[0] for tensors in (inputs, altered))
        if not torch.equal(before.index_fill(1, changed, 0), after.index_fill(1, changed, 0)):
            return _LEAK
    return None


def _run_kernel(kernel: Kernel, inputs: list[Tensor], batch: Pack, options: Options, backward: bool) -> list[Tensor]:
    """Return the kernel's output, followed by each input's gradient if `backward` is set."""
    with torch.inference_mode(False), torch.set_grad_enabled(backward):
        query, key, value = inputs = [tensor.clone().requires_grad_(backward) for tensor in inputs]
        output = kernel(query, key, value, batch, options)
        return [output.detach(), *(torch.autograd.grad(output.float().square().sum(), inputs) if backward else ())]


@torch.no_grad()
def _hidden_states(scorer: Scorer, probes: list[Tokens]) -> Tensor:
    return scorer(scorer.collate(probes, "features"), "features")


def _probes(vocabulary: int) -> list[Tokens]:
    """Return test sequences so short that any leak from the previous one reaches the token that is read."""
    return _random_sequences(vocabulary, [(4, (1, 3, 8)), (3, (2, 6, 1)), (1, (4, 2, 1))])


def _random_sequences(vocabulary: int, sizes: Sequence[tuple[int, Sequence[int]]]) -> list[Tokens]:
    """Make sequences from (prompt length, response lengths) entries. No token repeats if the vocabulary allows."""
    total = sum(prompt + sum(responses) for prompt, responses in sizes)
    ids = iter(np.random.default_rng(0).choice(vocabulary, total, replace=total > vocabulary))
    sequences = []
    for start, responses in sizes:
        prompt = [next(ids) for _ in range(start)]
        sequences += [Tokens(np.array(prompt + [next(ids) for _ in range(size)]), start) for size in responses]
    return sequences


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
