"""A model's size, from its config.json alone."""

import functools
from dataclasses import dataclass

from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.lookup import base_of, model_files


@dataclass(frozen=True)
class ModelSize:
    weights: int
    """Parameter count of the backbone."""
    output_weights: int
    """Parameter count of the language-model head; 0 if it is tied to the embeddings."""
    embeddings: int
    """Parameter count of the input embeddings."""
    linear_widths: int
    """Sum of all linear layers' input and output widths, from which activation and LoRA sizes are estimated."""
    layers: int
    hidden: int
    vocabulary: int


@functools.cache
def size_of(name: str, trust_remote_code: bool, layers: int | None = None) -> ModelSize | None:
    """Return the size of a model or an adapter's base, cut to `layers`; None if its config cannot be loaded."""
    import torch
    from transformers import AutoModel
    from transformers.pytorch_utils import Conv1D

    try:
        files = model_files(base_of(name) or name)
        config = files.load_config_alone(trust_remote_code)
        with torch.device("meta"):
            model = AutoModel.from_config(keep_first_layers(config, layers), trust_remote_code=trust_remote_code)
    except (OSError, ValueError):
        return None
    text_config = config.get_text_config()
    embeddings = model.get_input_embeddings().weight
    linear = [module for module in model.modules() if isinstance(module, torch.nn.Linear | Conv1D)]
    is_tied = getattr(text_config, "tie_word_embeddings", False)
    return ModelSize(
        weights=model.num_parameters(),
        output_weights=0 if is_tied else embeddings.numel(),
        embeddings=embeddings.numel(),
        linear_widths=sum(sum(module.weight.shape) for module in linear),
        layers=text_config.num_hidden_layers,
        hidden=embeddings.shape[1],
        vocabulary=embeddings.shape[0],
    )
