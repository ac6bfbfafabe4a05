"""As much of FlexAttention's compilation as needs no GPU."""

import numpy as np
import pytest
import torch
from lowering import lowering_for
from shapes import DEVICE, MODELS

from ordray.data.tokens.tokenizer import Tokens
from ordray.models.packing.collate import pack
from ordray.models.packing.kernels import KERNELS, Options

pytestmark = pytest.mark.skipif(DEVICE.type == "cuda", reason="the other tests compile it for real")

H100, L40S = (9, 0), (8, 9)


def attend(kernel, name, tokens, window=None):
    """Forward and backward on a pack of one pair with a real model's heads."""
    config, third = MODELS[name](), tokens // 3
    ends = [np.arange(third, 2 * third), np.arange(2 * third, tokens)]
    batch = pack([Tokens(np.append(np.arange(third), end), third) for end in ends], every_token=False)
    options = Options(config.head_dim**-0.5, getattr(config, "attn_logit_softcapping", None), window)
    counts = config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads
    torch.manual_seed(0)
    heads = [torch.randn(1, tokens, count, config.head_dim).bfloat16().requires_grad_() for count in counts]
    KERNELS[kernel](*(states.transpose(1, 2) for states in heads), batch, options).sum().backward()


@pytest.mark.parametrize("name", MODELS)
def test_flex_lowers_forward_and_backward_and_no_length_or_window_compiles_again(name):
    with lowering_for(H100) as templates:
        for tokens in (66, 128, 300):
            attend("flex", name, tokens)
        compiled = [template for template, _ in templates]
        for tokens, window in ((3, None), (129, 50), (256, None), (384, 4096), (700, 50)):
            attend("flex", name, tokens, window)
    assert compiled in (["flex_attention", "flex_attention_backward"] * times for times in (1, 2))
    assert len(templates) == len(compiled)


def test_small_blocks_reach_both_kernels():
    with lowering_for(L40S) as templates:
        attend("flex-small", "Gemma-2-2B", 300)
    (_, forward), (_, backward) = templates
    blocks = [forward["BLOCK_M"], forward["BLOCK_N"], *(backward[f"BLOCK_{each}"] for each in ("M1", "N1", "M2", "N2"))]
    assert blocks == [32] * 6 and forward["num_stages"] == backward["num_stages"] == 1
