"""Finding, before training starts, what would keep its result from being exported."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray import storage
from ordray.config import Config
from ordray.config.training import Model
from ordray.errors import UserError
from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.head import output_layers
from ordray.models.files.lora import with_adapters
from ordray.models.files.source import ModelSource
from ordray.models.files.weights import quiet_and_locked, weight_bytes


def require_exportable(runs: Sequence[Config], models: Mapping[str, ModelSource]) -> None:
    """Build each run's model without weights, and raise UserError if it cannot be. `models` has the sources by name."""
    distinct = {run.model.model_dump_json(): run.model for run in runs}
    for settings in distinct.values():
        source = models[settings.name].first_layers(settings.layers)
        with quiet_and_locked(), torch.device("meta"):
            _build(source, settings)


def _build(source: ModelSource, settings: Model) -> None:
    config = keep_first_layers(source.load(AutoConfig), source.layers)
    is_head_on_mean_state = settings.tuning == "head" and not source.causal and source.features == "features"
    if source.is_pooled or is_head_on_mean_state:
        auto_class = AutoModel
    elif settings.kind == "dpo":
        auto_class = AutoModelForCausalLM
    else:
        auto_class = AutoModelForSequenceClassification
        config.num_labels = 1

    try:
        model = auto_class.from_config(config, trust_remote_code=source.trust_remote_code)
    except ValueError as error:
        hint = ", or train a policy with model.kind=dpo" if source.causal and settings.kind != "dpo" else ""
        raise UserError(
            f"{source.name} is a {config.model_type}, which transformers cannot build as {auto_class.__name__}, so it "
            f"could not be exported. Change model.name{hint}. ({str(error).splitlines()[0]})"
        ) from None
    if settings.tuning == "head" and auto_class is AutoModelForSequenceClassification and not output_layers(model):
        raise UserError(f"The classifier of {source.name} has no linear layer for a head. Set model.tuning=lora.")
    if settings.tuning == "lora":
        with_adapters(model, source, settings, new=set())


def require_room(source: ModelSource, precision: str, folder: str) -> None:
    """Raise UserError unless the model fits both the temporary folder, where it is checked, and `folder`."""
    needed = weight_bytes(source, precision)
    places = {tempfile.gettempdir(): "set TMPDIR to a folder with room"}
    if not storage.is_remote(folder):
        output = _nearest_existing(folder)
        places[output] = "choose another output"
        if os.stat(output).st_dev == os.stat(tempfile.gettempdir()).st_dev:  # one disk holds both copies
            needed *= 2
    for place, fix in places.items():
        free = shutil.disk_usage(place).free
        if free < needed:
            raise UserError(
                f"Exporting the model will take {needed / 1e9:.3g} GB in {place}, which has {free / 1e9:.3g} GB free. "
                f"Free some space, or {fix}."
            )


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
