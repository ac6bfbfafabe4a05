"""Choosing the fastest way to run a model that matches padded batches, by trying each on a few made-up sequences.

First the model is tried on packs with the `segments` kernel. Then each faster kernel is tried alone, on random inputs
of the model's shapes. That needs no collective, in which a rank that fails would leave the others waiting.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_flash_linear_attention_available

from ordray.data.tokens.tokenizer import Tokens
from ordray.errors import UserError
from ordray.models.fusion import Fusion
from ordray.models.packing import checks
from ordray.models.packing.attention import Call, ComputePath
from ordray.models.packing.checks import Objection
from ordray.models.packing.kernels import KERNELS, kernels_for
from ordray.models.scorer import Scorer

OfAnyRank = Callable[[Objection], Objection]
"""A collective that turns this rank's objection into any rank's, so that all ranks decide alike."""


def _of_this_rank(objection: Objection) -> Objection:
    return objection


def choose_path(
    scorer: Scorer,
    dtype: torch.dtype,
    backward: bool,
    of_any_rank: OfAnyRank = _of_this_rank,
) -> ComputePath:
    """Switch the scorer to the fastest path that passes the checks, and return that path.

    A path is either padded batches, which is the default, or packs with some attention kernel. A pack is one row that
    holds many sequences as a prefix tree. `dtype` is what attention will run in, and `backward` checks gradients too.

    Each check runs on a few made-up sequences, and returns its objection or None. `of_any_rank` turns this rank's
    objection into that of any rank, so that all decide alike.
    """
    if not scorer.causal:
        return scorer.use(ComputePath(notes=("an encoder",)))
    scorer.eval().use(ComputePath())
    probes = checks.make_probes(scorer.config.vocab_size)
    if scorer.output == "logprob" and of_any_rank(checks.check_logits(scorer, probes)):
        raise UserError(f"{type(scorer.model).__name__} changes its logits in a way that ordray cannot follow for DPO.")

    # Can the model run on packs at all? Its attention calls are recorded on the way.
    calls: set[Call] = set()
    padded_states = checks.hidden_states(scorer, probes)
    objection = _objection_to_packs(scorer, probes, padded_states, calls, of_any_rank)
    if objection:
        return scorer.use(ComputePath(notes=(objection, *_slow_layer_notes(scorer))))

    # Can its last layer skip the tokens that are not read?
    trimmed_path = ComputePath("segments", trimmed=True)
    trimmed = not of_any_rank(_attempt(checks.check_values, scorer, trimmed_path, probes, padded_states))

    # Which is the fastest kernel that works? The last, `segments`, has passed already.
    faster_kernels = kernels_for(scorer.device)[:-1]
    notes = []
    if not faster_kernels:
        notes.append("varlen and flex need a GPU")
    for kernel in faster_kernels:
        objection = of_any_rank(_attempt(checks.check_kernel, KERNELS[kernel], calls, scorer.device, dtype, backward))
        if not objection:
            return scorer.use(ComputePath(kernel, trimmed, tuple(notes)))
        notes.append(f"not {kernel}, as {objection}")
    return scorer.use(ComputePath("segments", trimmed, tuple(notes)))


def _objection_to_packs(
    scorer: Scorer, probes: list[Tokens], padded: Tensor, calls: set[Call], of_any_rank: OfAnyRank
) -> Objection:
    """Return the first reason why the model cannot run on packs, or None. Fills `calls` with its attention calls.

    `padded` holds the hidden states of the `probes` from a padded batch. A pack is one row that holds many sequences.
    Each check returns its objection or None, and `of_any_rank` makes all ranks stop at the same one.
    """
    objection = checks.check_layers(scorer.config)
    if objection:
        return objection
    objection = of_any_rank(_attempt(checks.check_head, scorer, probes, padded))
    if objection:
        return objection
    objection = of_any_rank(_attempt(checks.check_calls, scorer, probes, calls))
    if objection:
        return objection
    may_leak = of_any_rank(_attempt(checks.check_isolation, scorer, probes))
    if may_leak:
        # One sequence changed another's values. In a mixture of experts that may be mere rounding, which a gradient
        # tells apart from attention that leaks between sequences.
        objection = of_any_rank(_attempt(checks.check_no_gradient, scorer, probes))
        if objection:
            return objection
    return of_any_rank(_attempt(checks.check_values, scorer, ComputePath("segments"), probes, padded))


def _slow_layer_notes(scorer: Scorer) -> list[str]:
    """Return a note if the model has gated delta layers, as Qwen3.5 does, and their GPU kernels are not installed."""
    has_delta_layers = any(type(layer).__name__.endswith("GatedDeltaNet") for layer in scorer.model.modules())
    if has_delta_layers and not is_flash_linear_attention_available():
        return ["on a GPU its linear attention is slow without ordray's extra `linear-attention`"]
    return []


def _attempt(check: Callable[..., Objection], *arguments: Any) -> Objection:
    """Run a check, and return its objection. Any error but running out of memory counts as one."""
    try:
        return check(*arguments)
    except torch.OutOfMemoryError:
        raise
    except NotImplementedError as error:
        return _first_line(error)
    except Exception as error:  # a model's own code or a compiler may raise anything; the log gives it
        return f"it fails with {type(error).__name__}: {_first_line(error)}"


def try_compiling(scorer: Scorer, backward: bool, of_any_rank: OfAnyRank = _of_this_rank) -> ComputePath:
    """Fuse the scorer's model if every compiled function equals its plain one on all ranks. Returns the new path.

    To fuse is to run its norms, activations and rotary embeddings through `torch.compile`. They are tried on `probes`,
    a few made-up sequences; `backward` compares gradients too.
    """
    path = scorer.compute_path
    probes = checks.make_probes(scorer.config.vocab_size)
    plain = checks.hidden_states(scorer, probes)
    fusion = Fusion(scorer.model, backward)
    try:
        fused = checks.hidden_states(scorer, probes)  # in this pass `fusion` compares each compiled function
        is_same = checks.agree(fused, plain, "features", scorer.model.dtype, scorer.device)
    except (TypeError, ValueError):  # a module takes other arguments than its kind usually does, on every rank alike
        is_same = False

    objection = fusion.objection
    if not objection and not is_same:
        objection = "its layers differ from those that ordray fuses"
    objection = of_any_rank(objection)
    if objection:
        fusion.undo()
        return scorer.use(replace(path, notes=(*path.notes, f"not compiled, as {objection}")))
    fusion.is_checking = False
    return scorer.use(replace(path, compiled=True))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
