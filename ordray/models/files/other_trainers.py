"""Recognising models that peft, OpenRLHF and LLaMA-Factory saved. `conversion` loads their weights."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ordray.errors import UserError
from ordray.models.files.stored import ADAPTER_CONFIG, Metadata

FindFile = Callable[[str], str | None]
"""Function from the name of a model's file to its local path, or to None if the model has no such file."""

WHOLE_MODEL = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin.index.json")
_OPENRLHF_CLASSES = {"RewardModel", "LLMForSequenceRegression"}


class Adapter(NamedTuple):
    base: str
    base_revision: str | None
    layers: int | None
    """Number of the base's first layers that it is for, if it leaves the rest out."""
    is_classifier: bool
    is_linked: bool = False
    """True if ordray wrote it for a local base, whose hash is then `base_revision`."""


class ValueHead(NamedTuple):
    weight: Any
    """A tensor of shape (1, hidden size)."""
    bias: float


def adapter(file: FindFile) -> Adapter | None:
    """Describe the peft adapter in these files. Returns None if there is none, or a whole model lies beside it."""
    path = file(ADAPTER_CONFIG)
    if not path or any(file(name) for name in WHOLE_MODEL):
        return None
    try:
        config = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Save the adapter again.") from None
    if not config.get("base_model_name_or_path"):
        raise UserError(f"{path} names no base model. Write its name or folder in base_model_name_or_path.")
    if not adapter_weights(file):
        raise UserError(f"There are no weights beside {path}. Save the adapter there with save_pretrained.")
    saved_whole = set(config.get("modules_to_save") or ())
    is_classifier = bool(saved_whole & {"score", "classifier"}) or config.get("task_type") == "SEQ_CLS"
    layers = _first_layers(config.get("layer_replication"))
    return Adapter(config["base_model_name_or_path"], config.get("revision"), layers, is_classifier)


def _first_layers(ranges: list[list[int]] | None) -> int | None:
    """Return N if the ranges of layers from which peft builds a model are just the first N."""
    match ranges:
        case [[0, layers]]:
            return layers
        case _:
            return None


def adapter_weights(file: FindFile) -> str | None:
    """Return the local path of a peft adapter's weights, or None if there are none."""
    return file("adapter_model.safetensors") or file("adapter_model.bin")


def value_head(file: FindFile) -> ValueHead | None:
    """Load the value head that LLaMA-Factory saves, under TRL's names, beside a model or adapter; None if absent."""
    path = file("value_head.safetensors") or file("value_head.bin")
    if not path:
        return None
    import torch
    from safetensors.torch import load_file

    try:
        if path.endswith(".safetensors"):
            weights = load_file(path)
        else:
            weights = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # each format has errors of its own
        raise UserError(f"{path} cannot be read ({str(error)[:200]}). Copy or download it again.") from None
    if "v_head.summary.weight" not in weights:
        raise UserError(f"{path} has no v_head.summary.weight, only {', '.join(weights)[:200]}. Save the head again.")
    return ValueHead(weights["v_head.summary.weight"], float(weights.get("v_head.summary.bias", 0)))


def is_openrlhf(config: Any) -> bool:
    """Return whether OpenRLHF saved this transformers config, with a reward model."""
    class_names = set(config.architectures or ())
    return hasattr(config, "value_head_prefix") or bool(class_names & _OPENRLHF_CLASSES)


def reward_metadata(config: Any, file: FindFile) -> Metadata | None:
    """Return a value head's bias, or the score statistics in OpenRLHF's config; None for a model with neither."""
    head = value_head(file)
    if head is not None:
        return Metadata(score_bias=head.bias)
    if not is_openrlhf(config):
        return None
    if hasattr(config, "std"):
        return Metadata(score_mean=config.mean, score_std=config.std)
    return Metadata()
