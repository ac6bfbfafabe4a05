"""What lets a CPU go through the code around the GPU kernels. Neither kernel itself runs here."""

import contextlib
from unittest.mock import patch

import torch
import torch.nn.functional as F

from ordray.models.packing import kernels, probe


def plain_varlen(query, key, value, query_bounds, key_bounds, most_queries, most_keys, *, scale, window_size, **_):
    """Flash attention's documented result, in which the causal mask ends at each sequence's last key."""
    queries, keys, values = (
        states.split(bounds.diff().tolist())
        for states, bounds in ((query, query_bounds), (key, key_bounds), (value, key_bounds))
    )
    assert (most_queries, most_keys) == (max(map(len, queries)), max(map(len, keys))) and window_size[1] == 0
    outputs = []
    for q, k, v in zip(queries, keys, values, strict=True):
        behind = last_keys(len(q), len(k))[:, None] - torch.arange(len(k))
        visible = (behind >= 0) & (behind <= (window_size[0] if window_size[0] >= 0 else len(k)))
        heads_first = (states.transpose(0, 1) for states in (q, k, v))
        outputs.append(F.scaled_dot_product_attention(*heads_first, visible, scale=scale, enable_gqa=True))
    return torch.cat(outputs, dim=1).transpose(0, 1)


def last_keys(queries, keys):
    """The last key that each query sees."""
    return torch.arange(keys - queries, keys)


def plain_flex(query, key, value, score_mod, block_mask, *, scale, **_):
    """FlexAttention's documented result. It goes by the listed blocks, as only a compiled one does."""
    places = torch.arange(query.shape[2])

    def listed(counts, indices):
        marked = torch.arange(indices.shape[-1]) < counts[0, 0, :, None]
        return torch.zeros_like(marked).scatter(1, indices[0, 0].long(), marked)[places // 128][:, places // 128]

    visible = block_mask.mask_mod(0, 0, places[:, None], places) & listed(
        block_mask.kv_num_blocks, block_mask.kv_indices
    )
    visible |= listed(block_mask.full_kv_num_blocks, block_mask.full_kv_indices)
    key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], dim=1).float() for states in (key, value))
    logits = query.float() @ key.mT * scale
    logits = score_mod(logits) if score_mod else logits
    return (logits.masked_fill(~visible, -torch.inf).softmax(-1) @ value).to(query.dtype)


@contextlib.contextmanager
def as_on_a_gpu():
    with (
        patch.object(kernels, "varlen_attn", plain_varlen),
        patch.object(kernels, "compiled_flex", lambda: plain_flex),
        patch.object(probe, "kernels_for", lambda device: list(kernels.KERNELS)),
    ):
        yield
