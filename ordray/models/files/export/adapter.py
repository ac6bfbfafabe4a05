"""Saving a LoRA adapter beside the merged model."""

from pathlib import Path
from typing import Any

from ordray.models.files.source import ModelSource
from ordray.models.files.stored import ADAPTER_CONFIG, CARD, editing_json


def save_adapter(adapted: Any, folder: Path, base: ModelSource, base_name: str) -> None:
    """Save the adapter of the peft model `adapted`, with the name, revision and depth of the base that it fits."""
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / CARD).unlink(missing_ok=True)  # peft's blank card, which holds the base's path
    with editing_json(folder / ADAPTER_CONFIG) as config:
        config["base_model_name_or_path"] = base_name
        config["revision"] = base.revision
        if base.layers:
            config["layer_replication"] = [[0, base.layers]]  # peft then keeps only this range of the base's layers
