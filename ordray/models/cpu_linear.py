"""Faster linear layers on a CPU: in bf16 where it has such instructions, and in fp32 on AMD's with AVX-512.

torch multiplies fp32 matrices with MKL, which runs on the latter at half the speed of oneDNN. It gives convolutions to
oneDNN, and a linear layer is a convolution with a 1 × 1 kernel.
"""

import functools
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig

from ordray.models.files.source import ModelSource

_MIN_WIDTH = 128
_MIN_WIDTH_FOR_BF16 = 512
_MIN_TOKENS = 32


class _LinearAsConvolution(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return as_convolution(self, states)


def is_faster_in_bf16(source: ModelSource) -> bool:
    """Return whether this processor multiplies in bf16, and the model is wide enough to gain from it."""
    capabilities = torch.cpu.get_capabilities()
    if not (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")):
        return False
    return getattr(source.load(AutoConfig).get_text_config(), "hidden_size", 0) >= _MIN_WIDTH_FOR_BF16


def speed_up_linear_layers(model: nn.Module) -> None:
    """Make the model's wide linear layers run as convolutions, if this processor is faster at those."""
    if not _is_amd_with_avx512():
        return
    for layer in model.modules():
        if type(layer) is nn.Linear and min(layer.in_features, layer.out_features) >= _MIN_WIDTH:
            layer.__class__ = _LinearAsConvolution  # a `forward` bound to the layer would be a cycle, and keep it alive


def as_convolution(layer: nn.Linear, states: Tensor) -> Tensor:
    """Return `layer(states)`, computed by a convolution where it is a large product in fp32 on a CPU."""
    weight = layer.weight
    tokens = states.shape[:-1].numel()
    is_cpu_fp32 = states.is_cpu and states.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # Under ZeRO-3 a view of the weight would keep it whole until the backward pass.
    if not is_cpu_fp32 or tokens < _MIN_TOKENS or hasattr(weight, "ds_id"):
        return F.linear(states, weight, layer.bias)
    image = states.reshape(1, tokens, 1, -1).permute(0, 3, 1, 2)  # channels last, so nothing is copied
    # Dilating a 1 × 1 kernel changes nothing, but without it torch keeps such a kernel from oneDNN on one thread.
    convolved = F.conv2d(image, weight[:, :, None, None], layer.bias, dilation=2)  # (1, out_features, tokens, 1)
    return convolved.permute(0, 2, 3, 1).reshape(*states.shape[:-1], -1)


@functools.cache
def _is_amd_with_avx512() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    cpu_info = Path("/proc/cpuinfo")
    return has_avx512 and cpu_info.exists() and "AuthenticAMD" in cpu_info.read_text()
