"""Attention over a pack, as a transformers attention function."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from ordray.models.packing.collate import Pack
from ordray.models.packing.kernels import KERNELS, Options

NAME = "ordray_trees"

# What models pass on to their attention that does not change it. A window comes from the mask.
_IGNORED = {"position_ids", "cache_position", "is_causal", "sliding_window", "return_dict", "output_router_logits"}
# The parts of a decoder layer that act on each token alone, and feed no other token.
_PER_TOKEN = ("mlp", "self_attn.q_proj", "self_attn.o_proj", "attn.c_proj")


@dataclass(frozen=True)
class ComputePath:
    """The way a model runs its batches: packed with some attention kernel, or padded."""

    kernel: str | None = None
    """The attention kernel for packs; without one, batches are padded."""
    trimmed: bool = False
    """True if the last layer runs only for the tokens whose hidden states are read."""
    notes: tuple[str, ...] = ()
    """Reasons why faster paths were rejected."""
    compiled: bool = False
    """True if norms, activations and rotary embeddings are fused by `torch.compile`."""

    def __str__(self) -> str:
        if self.kernel is None:
            layout = "padded"
            remarks = self.notes
        else:
            layout = "packed"
            attention = f"{self.kernel} attention"
            if not self.trimmed:
                attention += ", whole last layer"
            remarks = (attention, *self.notes)
        description = f"{layout} ({'; '.join(remarks)})"
        if self.compiled:
            description += ", compiled"
        return description


class Call(NamedTuple):
    """Record of one layer's call to its attention function."""

    heads: tuple[tuple[int, int], ...]
    """Number and size of the heads of the queries, the keys and the values."""
    options: Options
    unimplemented: frozenset[str]
    """Arguments that no kernel has, such as attention sinks."""


class Packing(NamedTuple):
    """Extra argument that the model passes on to each layer's attention."""

    pack: Pack
    kernel: str
    last_layer: int | None
    """Index of the layer that need only run for the tokens that are read, if any."""
    calls: set[Call] | None
    """Set in which each call is recorded for the probe, if any."""


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    *,
    packing: Packing | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Run the pack's kernel on inputs of shape (1, heads, tokens, size). The output is (1, tokens, heads, size).

    transformers calls this in each layer. A pack is one row that holds many sequences as a prefix tree. The last layer
    may be trimmed, which means that it skips the tokens whose hidden states nothing reads.
    """
    if packing is None:
        raise NotImplementedError("its layers pass no pack on to their attention")
    if scaling is None:
        scaling = query.shape[-1] ** -0.5
    # In place of a mask, `_window_as_mask` has transformers pass the size of the layer's sliding window, if any.
    window = attention_mask if isinstance(attention_mask, int) else None
    is_trimmed = packing.last_layer is not None and getattr(module, "layer_idx", None) == packing.last_layer
    options = Options(scaling, softcap, window, skip_unread=is_trimmed)

    if packing.calls is not None:  # the model is being tested on packs, so record what it asks of its attention
        if not window:  # a real mask is one more argument that no kernel implements
            others["attention_mask"] = attention_mask
        head_counts_and_sizes = tuple((states.shape[1], states.shape[3]) for states in (query, key, value))
        packing.calls.add(Call(head_counts_and_sizes, options, _unimplemented(others)))

    kernel = KERNELS[packing.kernel]
    # Under autocast the rotary embedding leaves queries and keys in a wider type than the values.
    output = kernel(query.to(value.dtype), key.to(value.dtype), value, packing.pack, options)
    return output, None  # no attention weights


def _unimplemented(arguments: dict[str, Any]) -> frozenset[str]:
    """Return the names of the further arguments to attention that are set, and would change its result."""
    in_use = {name for name, argument in arguments.items() if isinstance(argument, Tensor) or argument}
    return frozenset(in_use - _IGNORED)


def _window_as_mask(local_size: int | None = None, **_: Any) -> int | None:
    """Return the window size in place of a mask, so that each layer gets the window that its usual mask would have."""
    return local_size


AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, _window_as_mask)


class LastLayer:
    """Hooks that run the last decoder layer's per-token modules on `rows` only, and output zeros for other tokens."""

    def __init__(self, backbone: nn.Module, depth: int) -> None:
        self.rows: Tensor | None = None
        self._width = 0
        stacks = (module for module in backbone.modules() if isinstance(module, nn.ModuleList))
        layers = next((stack for stack in stacks if len(stack) == depth), None)
        if not layers:
            return
        for name, part in layers[-1].named_modules():
            if name in _PER_TOKEN:
                part.register_forward_pre_hook(self._narrow)
                part.register_forward_hook(self._widen)

    def _narrow(self, part: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if self.rows is None:
            return None
        self._width = inputs[0].shape[1]
        return (inputs[0].index_select(1, self.rows.to(inputs[0].device)), *inputs[1:])

    def _widen(self, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if self.rows is None:
            return None
        return output.new_zeros(1, self._width, output.shape[-1]).index_copy_(1, self.rows.to(output.device), output)
