"""A model's size, from its config.json alone."""

import functools
from dataclasses import dataclass

from ordray import storage
from ordray.models.hub import name_and_revision
from ordray.models.source import base_of, locate

LOGIT_ROWS = 1024
"""The most tokens whose logits exist at once."""


@dataclass(frozen=True)
class ModelSize:
    weights: int
    """Of the backbone."""
    output_weights: int
    """Of a language model's last layer, unless it shares the embeddings."""
    embeddings: int
    linear_widths: int
    """The sum of all linear layers' inputs and outputs. A token's activations and LoRA's weights follow from it."""
    layers: int
    hidden: int
    vocabulary: int


@functools.cache
def size_of(name: str, trust_remote_code: bool) -> ModelSize | None:
    """None if the config cannot be had."""
    import torch
    from transformers import AutoConfig, AutoModel
    from transformers.pytorch_utils import Conv1D

    try:
        location, on_hub = locate(name := base_of(name) or name)
        where, revision = name_and_revision(name) if on_hub else (storage.on_this_node(f"{location}/config.json"), None)
        config = AutoConfig.from_pretrained(where, trust_remote_code=trust_remote_code, revision=revision)
        with torch.device("meta"):
            model = AutoModel.from_config(config, trust_remote_code=trust_remote_code)
    except (OSError, ValueError):
        return None
    text, embeddings = config.get_text_config(), model.get_input_embeddings().weight
    linear = [module for module in model.modules() if isinstance(module, torch.nn.Linear | Conv1D)]
    return ModelSize(
        weights=model.num_parameters(),
        output_weights=0 if getattr(text, "tie_word_embeddings", False) else embeddings.numel(),
        embeddings=embeddings.numel(),
        linear_widths=sum(sum(module.weight.shape) for module in linear),
        layers=text.num_hidden_layers,
        hidden=embeddings.shape[1],
        vocabulary=embeddings.shape[0],
    )
