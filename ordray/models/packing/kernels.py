"""Three attention kernels that attend within a pack's prefix trees and spend no compute outside them.

Each takes queries, keys and values as (1, heads, tokens, size), and gives (1, tokens, heads, size).
"""

import functools
import inspect
import itertools
import math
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
_GQA_OPTIONS: dict[str, Any] = {}
if "enable_gqa" in inspect.signature(varlen_attn).parameters:
    _GQA_OPTIONS["enable_gqa"] = True
_NO_WINDOW = 1 << 30


class Options(NamedTuple):
    """Settings of one layer's attention."""

    scale: float
    softcap: float | None = None
    window: int | None = None
    """Sliding window: the number of tokens that each token sees, itself included."""
    skip_unread: bool = False
    """True if the output is needed only for the tokens whose hidden states are read."""


Kernel = Callable[[Tensor, Tensor, Tensor, Pack, Options], Tensor]


class _VarlenLayout(NamedTuple):
    """A pack's segments as flash attention's sequences of different lengths."""

    key_indices: Tensor
    """For one segment after another, the indices in the pack of its ancestors' tokens and its own."""
    query_bounds: Tensor
    """Cumulative numbers of queries, from 0."""
    key_bounds: Tensor
    most_queries: int
    most_keys: int


def varlen(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options) -> Tensor:
    """Attend with prebuilt flash attention. Each segment is a sequence whose keys are its ancestors' and its own.

    A pack is one row that holds many sequences as a prefix tree, and a segment is a node of that tree. The kernel
    aligns its causal mask to a sequence's last key, so a segment sees all of its ancestors.
    """
    if options.softcap is not None:
        raise NotImplementedError("it has no soft cap")
    if value.dtype == torch.float32:
        raise NotImplementedError("it has no fp32")
    cache_key = ("varlen", query.device)
    if cache_key not in pack.masks:
        pack.masks[cache_key] = _varlen_layout(pack, query.device)
    layout = pack.masks[cache_key]

    q, k, v = (states[0].transpose(0, 1) for states in (query, key, value))  # (tokens, heads, size)
    k = k.index_select(0, layout.key_indices)
    v = v.index_select(0, layout.key_indices)
    tokens_behind = -1 if options.window is None else options.window - 1  # -1 is all
    output = varlen_attn(
        q.contiguous(),
        k,
        v,
        layout.query_bounds,
        layout.key_bounds,
        layout.most_queries,
        layout.most_keys,
        scale=options.scale,
        window_size=(tokens_behind, 0),  # none ahead, which is causal
        **_GQA_OPTIONS,
    )
    return cast(Tensor, output)[None]


def _varlen_layout(pack: Pack, device: torch.device) -> _VarlenLayout:
    """Make each segment a sequence whose queries are its own tokens, and whose keys include its ancestors'.

    A pack is one row that holds many sequences as a prefix tree, and a segment is a node of that tree.
    """
    query_counts = pack.sizes
    own_indices = torch.arange(sum(query_counts)).split(query_counts)
    key_indices = with_ancestors(pack.parents, own_indices, torch.cat)
    key_counts = [len(indices) for indices in key_indices]

    def bounds(counts: list[int]) -> Tensor:
        return torch.tensor([0, *counts]).cumsum(0).int().to(device, non_blocking=True)

    return _VarlenLayout(
        key_indices=torch.cat(key_indices).to(device, non_blocking=True),
        query_bounds=bounds(query_counts),
        key_bounds=bounds(key_counts),
        most_queries=max(query_counts),
        most_keys=max(key_counts),
    )


def flex(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options, small_blocks: bool = False) -> Tensor:
    """Attend with one compiled FlexAttention kernel, which skips fully masked blocks.

    Inputs are (1, heads, tokens, size), and the output is (1, tokens, heads, size). The first layer leaves its mask in
    `pack.masks` for the others. `small_blocks` is for GPUs with little shared memory.
    """
    cache_key = ("flex", query.device, options.window)
    if cache_key not in pack.masks:
        pack.masks[cache_key] = block_mask(pack, options.window, query.device)
    mask = pack.masks[cache_key]

    tokens = query.shape[2]
    padding = mask.shape[-1] - tokens  # the mask covers whole blocks
    q, k, v = (F.pad(states, (0, 0, 0, padding)).contiguous() for states in (query, key, value))
    score_mod = _soft_capping(options.softcap)
    # Left to itself Inductor may take its decoding kernel, which has no variant for most models' heads.
    choices: dict[str, Any] = {"BACKEND": "TRITON"}
    if small_blocks:
        choices |= _SMALL_BLOCKS
    with private_api.compiling_attention(torch):
        output = compiled_flex()(q, k, v, score_mod, mask, scale=options.scale, enable_gqa=True, kernel_options=choices)
    return output[:, :, :tokens].transpose(1, 2).contiguous()


def _soft_capping(cap: float | None) -> Callable[..., Tensor] | None:
    """Return FlexAttention's `score_mod` for a soft cap on the attention logits, or None if there is no cap."""
    if cap is None:
        return None
    return lambda score, *_: torch.tanh(score / cap) * cap


@functools.cache
def compiled_flex() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=True, fullgraph=True)  # so that it fails rather than runs unfused


def block_mask(pack: Pack, window: int | None, device: torch.device) -> BlockMask:
    """Build FlexAttention's mask for the pack, padded to a whole number of blocks.

    A pack is one row that holds a prefix tree depth first, so a token's descendants follow it without a gap. `slot` is
    a token's index in the row, and `position` its index in its own sequence.
    """
    tokens = sum(pack.sizes)
    blocks = max(math.ceil(tokens / _BLOCK), 2)  # a single block would make the kernel compile again
    slot = torch.arange(blocks * _BLOCK, dtype=torch.int32, device=device)

    # A key is seen from its own index up to before `end`, where its descendants end. Padding sees only itself.
    end = slot + 1
    end_by_token = torch.tensor(_subtree_ends(pack)).repeat_interleave(torch.tensor(pack.sizes))
    end[:tokens] = end_by_token.to(end, non_blocking=True)
    # With a sliding window, it is also seen only from positions before its `reach`.
    position = slot.clone()
    position[:tokens] = pack.positions[0].to(position)
    reach = position + (_NO_WINDOW if window is None else window)

    def visible(batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        return (k <= q) & (q < end[k]) & (position[q] < reach[k])

    wholly, partly = _visible_blocks(slot, end, position, reach)
    return BlockMask.from_kv_blocks(*_to_sparse(partly.int()), *_to_sparse(wholly.int()), _BLOCK, visible)


def _subtree_ends(pack: Pack) -> list[int]:
    """Return, for each segment, the index in the pack after its last descendant's last token."""
    ends = list(itertools.accumulate(pack.sizes))
    for index, parent in reversed(list(enumerate(pack.parents))):
        if parent is not None:
            ends[parent] = max(ends[parent], ends[index])
    return ends


def _visible_blocks(slot: Tensor, end: Tensor, position: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """Return which blocks of the attention matrix are wholly visible, and which may be partly so.

    The arguments have an entry for each token. Key k is seen by the queries q with `slot[k] <= q < end[k]` and
    `position[q] < reach[k]`. The results have shape (1, 1, query blocks, key blocks).
    """
    blocks = len(slot) // _BLOCK
    # Count each block's visible entries, ignoring the window, without building the (tokens, tokens) matrix. The queries
    # that see a key are a range, and so is a block of queries: the two overlap in the key's viewers from that block.
    block_start = slot[::_BLOCK, None]
    overlap = torch.minimum(end, block_start + _BLOCK) - torch.maximum(slot, block_start)
    viewers = overlap.clamp(min=0)  # (query blocks, keys)
    entries = viewers.view(1, 1, blocks, blocks, _BLOCK).sum(4)  # summed over the keys of each block

    # The window hides nothing of a block if every query is within every key's reach, and all of it if none is in any.
    min_position, max_position = position.view(blocks, _BLOCK).aminmax(dim=1)
    min_reach, max_reach = reach.view(blocks, _BLOCK).aminmax(dim=1)
    wholly = (entries == _BLOCK**2) & (max_position[:, None] < min_reach)
    partly = (entries > 0) & (min_position[:, None] < max_reach) & ~wholly
    return wholly, partly


def _to_sparse(flags: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's number of set flags, and its column indices with the flagged ones first."""
    return flags.sum(-1, dtype=torch.int32), flags.argsort(dim=-1, descending=True, stable=True).int()


def segments(query: Tensor, key: Tensor, value: Tensor, pack: Pack, options: Options) -> Tensor:
    """Attend with one small attention call per segment, which works on any device."""
    # One split, not a slice for each segment, whose backward pass would each fill a tensor of the whole pack's size.
    queries, own_keys, own_values = (states.split(pack.sizes, dim=2) for states in (query, key, value))
    join = functools.partial(torch.cat, dim=2)
    keys = with_ancestors(pack.parents, own_keys, join)
    values = with_ancestors(pack.parents, own_values, join)
    outputs = []
    for segment, q, k, v in zip(pack.segments, queries, keys, values, strict=True):
        if options.skip_unread and segment.unread:  # zeros stand for the leading outputs that nothing reads
            outputs.append(q.new_zeros(1, segment.unread, q.shape[1], v.shape[-1]))
            q = q[:, :, segment.unread :]
        if q.shape[2]:
            outputs.append(_attend(q, k, v, pack, options).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def _attend(q: Tensor, k: Tensor, v: Tensor, pack: Pack, options: Options) -> Tensor:
    """Compute causal attention in which the queries stand at the last positions of the keys.

    All are (1, heads, tokens, size). So query i of `rows` is key `columns - rows + i`, and sees the `window` keys up to
    itself. `pack` only caches the masks.
    """
    rows = q.shape[2]
    columns = k.shape[2]
    cap = options.softcap
    window = min(options.window or columns, columns)
    if rows == columns == window and cap is None:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=options.scale, enable_gqa=True)

    # Masked entries are computed all the same. So halve many queries, and spare the early half the late half's keys.
    if rows > _MASKED_ROWS:
        early, late = q.chunk(2, dim=2)
        seen = columns - late.shape[2]
        early_output = _attend(early, k[:, :, :seen], v[:, :, :seen], pack, options)
        late_output = _attend(late, k, v, pack, options)
        return torch.cat([early_output, late_output], dim=2)

    cache_key = ("segments", q.device, rows, columns, window)
    if cache_key not in pack.masks:
        hidden = q.new_full((rows, columns), -torch.inf)
        ahead = hidden.triu(columns - rows + 1)
        behind_the_window = hidden.tril(columns - rows - window)
        pack.masks[cache_key] = ahead + behind_the_window
    mask = pack.masks[cache_key]
    if cap is None:
        return F.scaled_dot_product_attention(q, k, v, mask, scale=options.scale, enable_gqa=True)

    # torch's attention has no soft cap, so it is written out.
    queries_per_key = q.shape[1] // k.shape[1]
    k = k.repeat_interleave(queries_per_key, dim=1)
    v = v.repeat_interleave(queries_per_key, dim=1)
    logits = torch.tanh(q @ k.mT * (options.scale / cap)) * cap + mask
    return logits.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


KERNELS: dict[str, Kernel] = {
    "varlen": varlen,
    "flex": flex,
    "flex-small": functools.partial(flex, small_blocks=True),
    "segments": segments,
}
"""Attention kernels by name, in order of preference."""


def kernels_for(device: torch.device) -> list[str]:
    """Return the names of the kernels that may run on the device, in order of preference."""
    if device.type == "cuda":
        return list(KERNELS)
    return ["segments"]
