"""A training checkpoint as a model: its weights are put into the model that its run started from, and exported."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from ordray import hashing, storage
from ordray.config import load_config, override
from ordray.errors import UserError, redact
from ordray.models.files.export.model import write_model
from ordray.models.files.places import cached_model_folder
from ordray.models.files.source import ModelSource, TextDefaults
from ordray.models.files.stored import CHECKPOINT, TRAINED, add_metadata, copy_training_record

FindModel = Callable[[str, str, bool, str], ModelSource]
"""`lookup.find_model`. It is passed in, since the two call each other: a run may start from another's checkpoint."""


def exported_checkpoint(checkpoint: str, find_model: FindModel) -> str:
    """Return a model folder with the weights of a run's `checkpoints/step-N`. It is written on first use."""
    hashes = storage.read_json(f"{checkpoint}/{CHECKPOINT}")["files"]
    key = hashing.digest(checkpoint, hashes)
    return cached_model_folder(key, write=lambda folder: _export(checkpoint, hashes, folder, find_model))


def _export(checkpoint: str, hashes: dict[str, str], folder: Path, find_model: FindModel) -> None:
    """Write the model that the run started from, with the checkpoint's weights, to `folder`.

    `hashes` has the SHA-256 of each tensor file. The run's run.json records what was decided as it started: the
    precision, each model's revision, and the default length and chat template.
    """
    run = checkpoint.rsplit("/", 2)[0]  # RUN/checkpoints/step-N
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

    def find_unchanged(name: str) -> ModelSource:
        revision = record["models"][redact(name)]
        found = find_model(name, f"The model behind {checkpoint}", config.trust_remote_code, revision)
        if found.revision != revision:
            raise UserError(f"{name} has changed since {checkpoint} was trained from it. Restore its files.")
        return found

    source = find_unchanged(config.model.name)
    defaults = record.get("defaults", {"adapts_template": False})  # without any, the run read the template as it is
    source = replace(source, defaults=TextDefaults(**defaults))
    source = source.first_layers(config.model.layers)
    if config.model.kind != "dpo":
        reference = None
    elif config.model.reference:
        reference = find_unchanged(config.model.reference).as_reference_of(source)
    else:
        reference = source
    write_model(folder, source, reference, config, _trained_weights(checkpoint, hashes))
    record_of_run = f"{run}/checkpoints/{TRAINED}"
    copy_training_record(record_of_run if storage.exists(record_of_run) else source.training_record(), str(folder))
    add_metadata(str(folder), {"warnings": ["It is a checkpoint, which was neither calibrated nor tested."]})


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
