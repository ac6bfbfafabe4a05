"""The linear layer that gives a score: finding it, and its weights in an export."""

import functools
import glob
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from ordray.errors import UserError
from ordray.models.files.source import ModelSource

DENSE = "2_Dense"
"""Subfolder for the head in an export that scores an encoder's mean hidden state."""


def output_layers(model: Any) -> dict[str, nn.Linear]:
    """Return the one-output linear layers outside the backbone, by name. A reward model has exactly one."""
    backbone = set(model.base_model.modules())
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer.out_features == 1 and layer not in backbone
    }


@functools.cache
def trained_head(source: ModelSource, dtype: torch.dtype = torch.float32) -> tuple[Tensor, float]:
    """Return the weight, shape (1, size), and bias of a reward model's head. `dtype` picks a converted copy to read."""
    tensors = _one_output_tensors(_files_with_head(source, dtype))
    weight_names = [name for name, tensor in tensors.items() if tensor.ndim == 2]
    # A mixture of experts has gates with one output too, deep in its layers.
    shallowest = min(weight_names, key=lambda name: name.count("."))
    bias = tensors.get(shallowest.replace(".weight", ".bias"), 0)
    return tensors[shallowest].float(), float(bias)


def _files_with_head(source: ModelSource, dtype: torch.dtype) -> list[str]:
    """Return the local paths of the safetensors files that may hold the model's head."""
    if source.has_foreign_head:
        from ordray.models.files.conversion import converted_folder  # imports transformers

        folder = converted_folder(source, dtype, with_head=True)
        return glob.glob(f"{glob.escape(folder)}/*.safetensors")
    index = source.file("model.safetensors.index.json")
    if source.is_pooled:
        names = {f"{DENSE}/model.safetensors"}
    elif index:  # leave out the shards that hold only numbered layers, which the hub need not send
        shards = json.loads(Path(index).read_bytes())["weight_map"]
        names = {shard for weight, shard in shards.items() if not any(map(str.isdigit, weight.split(".")))}
    else:
        names = {"model.safetensors"}
    paths = []
    for name in names:
        path = source.file(name)
        if path is None:
            raise UserError(f"{source.name} has no {name}, which holds its head. Copy or upload the whole folder.")
        paths.append(path)
    return paths


def _one_output_tensors(paths: list[str]) -> dict[str, Tensor]:
    """Read from safetensors files only the tensors whose first dimension is 1, embeddings aside."""
    tensors = {}
    for path in paths:
        with safe_open(path, "pt") as file:
            for name in list(file.keys()):
                if "embed" not in name and file.get_slice(name).get_shape()[:1] == [1]:
                    tensors[name] = file.get_tensor(name)
    return tensors


def initial_head(source: ModelSource, precision: str, size: int) -> tuple[Tensor, float]:
    """Return the weight, shape (1, size), and bias from which head tuning starts: the model's own, or zeros."""
    if not source.continues_head:
        return torch.zeros(1, size), 0.0
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return trained_head(source, dtype)


def inverse_std(features: np.ndarray) -> Tensor:
    """Return the factor that standardises each feature, shape (size,). It is 0 for one that is constant."""
    std = torch.from_numpy(features.std(0, dtype=np.float64)).float()
    return torch.where(std > 1e-6, 1 / std, 0.0)


def pooled_head(source: ModelSource) -> nn.Linear | None:
    """Return the separate head of a mean-pooled encoder, or None for any other model."""
    if not source.is_pooled:
        return None
    weight, _ = trained_head(source)
    head = nn.Linear(weight.shape[1], 1, bias=False)
    head.weight.data = weight.clone()
    return head
