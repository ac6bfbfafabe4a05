"""A training checkpoint as a model: its weights are put into the model that its run started from, and exported."""

import hashlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from safetensors import safe_open
from torch import Tensor

from ordray import hashing, storage
from ordray.cache_layout import MIRROR
from ordray.config import Config, load_config, override
from ordray.errors import UserError, redact
from ordray.models.files.export import write_model
from ordray.models.files.source import ModelSource, TextDefaults, find_model
from ordray.models.files.stored import CHECKPOINT, add_metadata


def exported_checkpoint(checkpoint: str) -> str:
    """Return a model folder with the weights of a run's `checkpoints/step-N`.

    The folder is written on first use, and `ordray cache` lists it.
    """
    hashes = storage.read_json(f"{checkpoint}/{CHECKPOINT}")["files"]
    folder = storage.user_cache() / MIRROR / hashing.digest(checkpoint, hashes)
    with FileLock(f"{folder}.lock"):
        if not (folder / "config.json").exists():
            unfinished = Path(f"{folder}.unfinished")
            for leftover in (folder, unfinished):
                shutil.rmtree(leftover, ignore_errors=True)
            _export(checkpoint, hashes, unfinished)
            os.rename(unfinished, folder)
    storage.write_bytes(storage.last_used_file(str(folder)), b"")
    return str(folder)


def _export(checkpoint: str, hashes: dict[str, str], folder: Path) -> None:
    run = checkpoint.rsplit("/", 2)[0]
    if not storage.exists(f"{run}/config.yaml") or not storage.exists(f"{run}/run.json"):
        raise UserError(
            f"{checkpoint} is not in the output of `ordray train`, whose config.yaml and run.json say what its weights "
            "belong to. Put it back there; or, if it is a trial's, finish the sweep and use its model."
        )
    config = load_config(f"{run}/config.yaml")
    record = storage.read_json(f"{run}/run.json")
    if config.model.tuning == "head":
        raise UserError(
            f"{checkpoint} has a head on scaled features, which is no model until its run ends. Finish the run, or "
            f"train a new head with model.name={config.model.name}."
        )
    if config.train.precision == "auto":
        config = override(config, {"train.precision": record.get("precision", "fp32")})
    source = _as_trained(config.model.name, config, record["models"], checkpoint)
    source = replace(source, defaults=TextDefaults(**record.get("defaults", {}))).first_layers(config.model.layers)
    reference = source if config.model.kind == "dpo" else None
    if reference and config.model.reference:
        reference = _as_trained(config.model.reference, config, record["models"], checkpoint)
    write_model(folder, source, reference, config, _trained_weights(checkpoint, hashes))
    add_metadata(str(folder), {"warnings": ["It is a checkpoint, which was neither calibrated nor tested."]})


def _as_trained(name: str, config: Config, revisions: dict[str, str], checkpoint: str) -> ModelSource:
    """Look up a model that the run used. Raise UserError if its files have changed since."""
    revision = revisions[redact(name)]
    source = find_model(name, f"The model behind {checkpoint}", config.trust_remote_code, revision)
    if source.revision != revision:
        raise UserError(f"{name} has changed since {checkpoint} was trained from it. Restore its files.")
    return source


def _trained_weights(checkpoint: str, hashes: dict[str, str]) -> dict[str, Tensor]:
    """Read the checkpoint's weights, without Adam's moments, under the names that `write_model` takes."""
    local = storage.on_this_node(checkpoint)
    weights = {}
    for name, expected in hashes.items():
        with storage.explaining_failure(checkpoint), open(f"{local}/{name}", "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise UserError(f"{checkpoint}/{name} is damaged. Copy it again, or use an earlier checkpoint.")
        with safe_open(f"{local}/{name}", "pt") as tensors:
            for key in list(tensors.keys()):
                if key == "weight/head.weight":
                    weights["head"] = tensors.get_tensor(key)
                elif key.startswith("weight/model."):
                    weights[key.removeprefix("weight/model.")] = tensors.get_tensor(key)
    return weights
