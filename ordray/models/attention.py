"""Attention over a pack that spends nothing outside its trees, as a transformers attention function."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from transformers import AttentionInterface

from ordray.models.batches import Pack

NAME = "ordray_trees"


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    pack: Pack,
    last_layer: int | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, size) and gives (1, tokens, heads, size)."""
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    if query.is_cuda:
        return by_blocks(query, key, value, pack, scale, softcap), None
    is_last = last_layer is not None and getattr(module, "layer_idx", None) == last_layer
    return by_segments(query, key, value, pack, scale, softcap, skip_unread=is_last), None


def by_segments(
    query: Tensor, key: Tensor, value: Tensor, pack: Pack, scale: float, softcap: float | None, skip_unread: bool
) -> Tensor:
    """For CPUs: one small attention for each segment."""
    # One split, not a slice for each segment, whose backward pass would each fill a tensor of the whole pack's size.
    sizes = [segment.size for segment in pack.segments]
    queries, keys, values = (states.split(sizes, dim=2) for states in (query, key, value))
    outputs = []
    for segment, q, k, v in zip(pack.segments, queries, keys, values, strict=True):
        if skip_unread and segment.unread:
            outputs.append(q.new_zeros(1, segment.unread, q.shape[1], v.shape[-1]))
            q = q[:, :, segment.unread :]
        if segment.parent is not None:
            k, v = torch.cat([keys[segment.parent], k], dim=2), torch.cat([values[segment.parent], v], dim=2)
        if q.shape[2]:
            outputs.append(_attend(q, k, v, pack, scale, softcap).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def _attend(q: Tensor, k: Tensor, v: Tensor, pack: Pack, scale: float, softcap: float | None) -> Tensor:
    """Causal attention in which the queries are the last of the keys."""
    rows, columns = shape = q.shape[2], k.shape[2]
    if rows == columns and softcap is None:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
    if shape not in pack.masks:
        pack.masks[shape] = q.new_full(shape, -torch.inf).triu_(columns - rows + 1)
    if softcap is None:
        return F.scaled_dot_product_attention(q, k, v, pack.masks[shape], scale=scale, enable_gqa=True)
    k, v = (states.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for states in (k, v))
    logits = torch.tanh(q @ k.mT * (scale / softcap)) * softcap + pack.masks[shape]
    return logits.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


def by_blocks(query: Tensor, key: Tensor, value: Tensor, pack: Pack, scale: float, softcap: float | None) -> Tensor:
    """For GPUs: one FlexAttention kernel, which skips the blocks that the mask empties."""
    if query.device not in pack.masks:
        sizes = torch.tensor([segment.size for segment in pack.segments])
        parents = torch.tensor([-1 if segment.parent is None else segment.parent for segment in pack.segments])
        own, parent = (
            values.repeat_interleave(sizes).to(query.device, non_blocking=True)
            for values in (torch.arange(len(sizes)), parents)
        )

        def visible(batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
            return (k <= q) & ((own[k] == own[q]) | (own[k] == parent[q]))

        make_mask = _compiled(create_block_mask, query.is_cuda)
        pack.masks[query.device] = make_mask(visible, None, None, len(own), len(own), device=query.device)
    capped = None if softcap is None else lambda score, *_: torch.tanh(score / softcap) * softcap
    # Under autocast the rotary embedding leaves queries and keys in a wider type than the values.
    query, key = query.to(value.dtype), key.to(value.dtype)
    attend = _compiled(flex_attention, query.is_cuda)
    return (
        attend(query, key, value, capped, pack.masks[query.device], scale=scale, enable_gqa=True)
        .transpose(1, 2)
        .contiguous()
    )


@functools.cache
def _compiled(function: Any, on_gpu: bool) -> Any:
    return torch.compile(function, dynamic=True) if on_gpu else function


AttentionInterface.register(NAME, tree_attention)
