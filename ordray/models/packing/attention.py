"""Attention over a pack, as a transformers attention function."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from ordray.models.packing.collate import Pack
from ordray.models.packing.kernels import KERNELS, Options

NAME = "ordray_trees"

# What models pass on to their attention that does not change it. A window comes from the mask.
_IGNORED = {"position_ids", "cache_position", "is_causal", "sliding_window", "return_dict", "output_router_logits"}


class Call(NamedTuple):
    """What a layer asked of its attention."""

    heads: tuple[tuple[int, int], ...]
    """Their number and size, for the queries, the keys and the values."""
    options: Options
    unimplemented: frozenset[str]
    """Arguments that no kernel has, such as attention sinks."""


class Packing(NamedTuple):
    """What the model passes on to each layer's attention."""

    pack: Pack
    kernel: str
    last_layer: int | None
    """The layer that need only run for the tokens that are read."""
    calls: set[Call] | None
    """To note each call in, for the probe."""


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
    """Takes (1, heads, tokens, size) and gives (1, tokens, heads, size)."""
    if packing is None:
        raise NotImplementedError("its layers pass no pack on to their attention")
    pack, kernel, last_layer, calls = packing
    window = attention_mask if isinstance(attention_mask, int) else None
    is_last = last_layer is not None and getattr(module, "layer_idx", None) == last_layer
    options = Options(query.shape[-1] ** -0.5 if scaling is None else scaling, softcap, window, is_last)
    if calls is not None:
        others["attention_mask"] = None if window else attention_mask
        given = {name for name, argument in others.items() if isinstance(argument, Tensor) or argument}
        heads = tuple((states.shape[1], states.shape[3]) for states in (query, key, value))
        calls.add(Call(heads, options, frozenset(given - _IGNORED)))
    # Under autocast the rotary embedding leaves queries and keys in a wider type than the values.
    return KERNELS[kernel](query.to(value.dtype), key.to(value.dtype), value, pack, options), None


def _window(local_size: int | None = None, **_: Any) -> int | None:
    """Stands in for the mask, so that each layer is handed the window that its plain mask would have had."""
    return local_size


AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, _window)
