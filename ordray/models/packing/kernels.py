"""Three attention kernels that attend within a pack's prefix trees and spend no compute outside them.

Each takes queries, keys and values as (1, heads, tokens, size), and gives (1, tokens, heads, size).
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.attention.varlen import varlen_attn

from ordray import private_api
from ordray.models.packing.collate import Pack, with_ancestors

_BLOCK = 128
_MASKED_ROWS = 384  # torch's CPU attention is slower on fewer than half as many queries
# For heads of size 256, torch's own blocks need more shared memory than a GPU such as the L40S has.
_SMALL_BLOCKS = {"num_stages": 1, "num_warps": 4} | dict.fromkeys(
    ("fwd_BLOCK_M", "fwd_BLOCK_N", "bwd_BLOCK_M1", "bwd_BLOCK_N1", "bwd_BLOCK_M2", "bwd_BLOCK_N2"), 32
)
# torch 2.11 takes grouped heads without being told, and has no such argument.
_GQA_OPTIONS: dict[str, Any] = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


class Options(NamedTuple):
    """Settings of one layer's attention."""

    scale: float
    softcap: float | None = None
    window: int | None = None
    """Sliding window: the number of tokens that each token sees, itself included."""
    skip_unread: bool = False
    """True if the output is needed only for the tokens whose hidden states are read."""


Kernel = Callable[[Tensor, Tensor, Tensor, Pack, Options], Tensor]


def varlen(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options) -> Tensor:
    """Attend with prebuilt flash attention. Each segment is a sequence whose keys are its ancestors' and its own."""
    if options.softcap is not None:
        raise NotImplementedError("it has no soft cap")
    if value.dtype == torch.float32:
        raise NotImplementedError("it has no fp32")
    if (name := ("varlen", query.device)) not in pack.masks:
        pack.masks[name] = _varlen_layout(pack, query.device)
    gathered, *bounds = pack.masks[name]
    q, k, v = (states[0].transpose(0, 1) for states in (query, key, value))  # (tokens, heads, size)
    window = (-1 if options.window is None else options.window - 1, 0)
    k, v = k.index_select(0, gathered), v.index_select(0, gathered)
    output = varlen_attn(q.contiguous(), k, v, *bounds, scale=options.scale, window_size=window, **_GQA_OPTIONS)
    return cast(Tensor, output)[None]


def _varlen_layout(pack: Pack, device: torch.device) -> tuple[Tensor, Tensor, Tensor, int, int]:
    """Return the indices of all segments' keys, the cumulative query and key lengths, and the maximum of each."""
    sizes = [segment.size for segment in pack.segments]
    keys = with_ancestors(pack.parents, torch.arange(sum(sizes)).split(sizes), torch.cat)
    key_sizes = [len(indices) for indices in keys]
    query_bounds, key_bounds = (torch.tensor([0, *counts]).cumsum(0).int() for counts in (sizes, key_sizes))
    send = functools.partial(Tensor.to, device=device, non_blocking=True)
    return send(torch.cat(keys)), send(query_bounds), send(key_bounds), max(sizes), max(key_sizes)


def flex(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options, small_blocks: bool = False) -> Tensor:
    """Attend with one compiled FlexAttention kernel, which skips fully masked blocks."""
    if (name := ("flex", query.device, options.window)) not in pack.masks:
        pack.masks[name] = block_mask(pack, options.window, query.device)
    mask, tokens, cap = pack.masks[name], query.shape[2], options.softcap
    q, k, v = (F.pad(states, (0, 0, 0, mask.shape[-1] - tokens)).contiguous() for states in (query, key, value))
    capped = None if cap is None else lambda score, *_: torch.tanh(score / cap) * cap
    # Left to itself Inductor may take its decoding kernel, which has no variant for most models' heads.
    choices = {"BACKEND": "TRITON"} | (_SMALL_BLOCKS if small_blocks else {})
    with private_api.compiling_attention(torch):
        output = compiled_flex()(q, k, v, capped, mask, scale=options.scale, enable_gqa=True, kernel_options=choices)
    return output[:, :, :tokens].transpose(1, 2).contiguous()


@functools.cache
def compiled_flex() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=True, fullgraph=True)  # so that it fails rather than runs unfused


def block_mask(pack: Pack, window: int | None, device: torch.device) -> BlockMask:
    """Build the mask of the pack padded to whole blocks, and to at least two: other lengths would compile again."""
    sizes = [segment.size for segment in pack.segments]
    ends, tokens = list(itertools.accumulate(sizes)), sum(sizes)
    for index, parent in reversed(list(enumerate(pack.parents))):
        if parent is not None:
            ends[parent] = max(ends[parent], ends[index])
    blocks = max(-(-tokens // _BLOCK), 2)
    slot = torch.arange(blocks * _BLOCK, dtype=torch.int32, device=device)
    # A key is seen from its own index up to before `end`, where its descendants end. Padding sees only itself.
    end, position = slot + 1, slot.clone()
    end[:tokens] = torch.tensor(ends).repeat_interleave(torch.tensor(sizes)).to(end, non_blocking=True)
    position[:tokens] = pack.positions[0].to(position)
    reach = position + (1 << 30 if window is None else window)

    def visible(batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        return (k <= q) & (q < end[k]) & (position[q] < reach[k])

    edges = slot[::_BLOCK, None]
    viewers = (torch.minimum(end, edges + _BLOCK) - torch.maximum(slot, edges)).clamp(min=0)  # (query blocks, keys)
    seen = viewers.view(1, 1, blocks, blocks, _BLOCK).sum(4)
    (earliest, latest), (shortest, longest) = (part.view(blocks, _BLOCK).aminmax(dim=1) for part in (position, reach))
    wholly = (seen == _BLOCK**2) & (latest[:, None] < shortest)
    partly = (seen > 0) & (earliest[:, None] < longest) & ~wholly
    return BlockMask.from_kv_blocks(*_to_sparse(partly.int()), *_to_sparse(wholly.int()), _BLOCK, visible)


def _to_sparse(flags: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's number of set flags, and its column indices with the flagged ones first."""
    return flags.sum(-1, dtype=torch.int32), flags.argsort(dim=-1, descending=True, stable=True).int()


def segments(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options) -> Tensor:
    """Attend with one small attention call per segment, which works on any device."""
    # One split, not a slice for each segment, whose backward pass would each fill a tensor of the whole pack's size.
    sizes = [segment.size for segment in pack.segments]
    queries, keys, values = (states.split(sizes, dim=2) for states in (query, key, value))
    join, outputs = functools.partial(torch.cat, dim=2), []
    keys, values = (with_ancestors(pack.parents, parts, join) for parts in (keys, values))
    for segment, q, k, v in zip(pack.segments, queries, keys, values, strict=True):
        if options.skip_unread and segment.unread:
            outputs.append(q.new_zeros(1, segment.unread, q.shape[1], v.shape[-1]))
            q = q[:, :, segment.unread :]
        if q.shape[2]:
            outputs.append(_attend(q, k, v, pack, options).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def _attend(q: Tensor, k: Tensor, v: Tensor, pack: Pack, options: Options) -> Tensor:
    """Compute causal attention in which the queries stand at the last positions of the keys."""
    rows, columns, cap = q.shape[2], k.shape[2], options.softcap
    window = min(options.window or columns, columns)
    if rows == columns == window and cap is None:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=options.scale, enable_gqa=True)
    if rows > _MASKED_ROWS:  # a mask saves no work, so the earlier queries get only the keys that they may see
        early, late = q.chunk(2, dim=2)
        seen = columns - late.shape[2]
        halves = _attend(early, k[:, :, :seen], v[:, :, :seen], pack, options), _attend(late, k, v, pack, options)
        return torch.cat(halves, dim=2)
    if (name := ("segments", q.device, rows, columns, window)) not in pack.masks:
        hidden = q.new_full((rows, columns), -torch.inf)
        pack.masks[name] = hidden.triu(columns - rows + 1) + hidden.tril(columns - rows - window)
    if cap is None:
        return F.scaled_dot_product_attention(q, k, v, pack.masks[name], scale=options.scale, enable_gqa=True)
    k, v = (states.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for states in (k, v))
    logits = torch.tanh(q @ k.mT * (options.scale / cap)) * cap + pack.masks[name]
    return logits.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


KERNELS: dict[str, Kernel] = {
    "varlen": varlen,
    "flex": flex,
    "flex-small": functools.partial(flex, small_blocks=True),
    "segments": segments,
}
"""Attention kernels by name, in order of preference."""


def kernels_for(device: torch.device) -> list[str]:
    return list(KERNELS) if device.type == "cuda" else ["segments"]
