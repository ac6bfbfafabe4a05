"""Writing trained weights as a plain Hugging Face folder."""

import contextlib
import copy
import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from ordray import storage
from ordray.config import Config
from ordray.config.training import Loss
from ordray.errors import redact
from ordray.models.files.export.adapter import save_adapter
from ordray.models.files.export.portable import make_portable
from ordray.models.files.head import DENSE, output_layers
from ordray.models.files.links import link_to
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import ADAPTER, MARK, METADATA, Metadata
from ordray.models.files.weights import load_frozen, load_trainable, quiet_and_locked

_PAD = "<|pad|>"
_SHARD_BYTES = 3_900_000_000
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def write_model(
    folder: Path,
    source: ModelSource,
    reference: ModelSource | None,
    config: Config,
    weights: dict[str, Tensor],
    home: str | None = None,
) -> None:
    """Write the source model with its trained weights, its tokenizer and ordray's metadata to `folder`.

    `weights` holds the trained parameters by name, and under "head" a linear head that acts on the source's features.
    `reference` is a DPO policy's reference, and None for a reward model. `home` is the folder that the model is
    written for, from which it links to a local base or reference; a model without one stays in the private cache.
    """
    source = source.trained_as(config.model.kind)
    tokenizer = source.tokenizer()
    tokenizer.model_max_length = max(tokenizer.model_max_length, source.longest)  # so that others cut no earlier
    metadata: Metadata = {"kind": config.model.kind, "max_length": source.limit(config.data.max_length)}

    # A pooled model is an encoder with a head on its mean hidden state. No transformers class has such a head.
    features_are_hidden_states = source.features == "features"  # and not the inputs of an encoder's own classifier
    is_pooled = "head" in weights and not source.causal and features_are_hidden_states
    if is_pooled:
        _write_sentence_transformers_head(folder, weights["head"].float(), source.longest)
        metadata["pooling"] = "mean"

    if is_pooled and config.model.tuning == "head":  # only the head was trained, so the encoder is saved as it was
        model = load_frozen(source, "features", stored_precision(config)).model
        adapted = None
    else:
        model, adapted = _trained_model(source, config, weights)
    if adapted is not None:
        save_adapter(adapted, folder / ADAPTER, source, base_name=_name_of(source, home and f"{home}/{ADAPTER}"))
        model = adapted.merge_and_unload()

    if reference:
        metadata |= _policy_metadata(reference, config.loss, home)
        _keep_to_valid_generation_settings(model)
    elif source.causal:
        _name_closing_token_eos(tokenizer)
        _ensure_distinct_pad_token(model, tokenizer)

    model.config.update({MARK: METADATA})
    state = None  # the model's own
    if is_pooled:  # loading it as a classifier must fail, or transformers would give it a random head
        state = model.state_dict() | _misshapen_head(model)
    with quiet_and_locked():
        model.save_pretrained(folder, state_dict=state, max_shard_size=_SHARD_BYTES)
    tokenizer.save_pretrained(folder)
    _copy_processor_files(source, folder)
    make_portable(folder)
    if adapted is not None:  # the base's own tokenizer may have another template
        tokenizer.save_pretrained(folder / ADAPTER)
        make_portable(folder / ADAPTER)
    storage.write_json(str(folder / METADATA), metadata)


def _trained_model(source: ModelSource, config: Config, weights: dict[str, Tensor]) -> tuple[Any, Any]:
    """Load the model as training did, and copy the trained `weights` in. Returns it, and any peft wrapper around it."""
    model, adapted, _ = load_trainable(source, config.model, stored_precision(config), config.seed)
    trained = {name: weight for name, weight in weights.items() if name != "head"}
    if config.model.tuning == "head":
        for layer_name in output_layers(model):
            trained[f"{layer_name}.weight"] = weights["head"]
    with torch.no_grad():
        for name, weight in trained.items():
            model.get_parameter(name).copy_(weight)
    return model, adapted


def stored_precision(config: Config) -> str:
    """Return the precision of the export's weights. On a CPU, a head's features are in bf16 only to save time."""
    if config.model.tuning == "head" and config.oracle.gpus == 0:
        return "fp32"
    return config.train.precision


def _name_of(other: ModelSource, folder: str | None) -> str:
    """Return the name by which a model in `folder` finds another, whose revision it stores apart."""
    if other.on_hub:
        return other.location
    if folder is None:
        return other.name
    return redact(link_to(other.name, folder))


def _copy_processor_files(source: ModelSource, folder: Path) -> None:
    """Copy a multimodal model's settings for images and sound, without which vLLM does not load it."""
    if source.base:
        _copy_processor_files(source.base, folder)
    for name in _PROCESSOR_FILES:
        path = source.file(name)
        if path:
            shutil.copyfile(path, folder / name)


def _keep_to_valid_generation_settings(model: Any) -> None:
    """Unset the generation settings that have no effect, such as a temperature without sampling.

    Many published models have some. transformers loads them, but refuses to save them.
    """
    settings = model.generation_config
    try:
        settings.validate(strict=True)
    except ValueError as error:
        for name in re.findall(r"^- `(\w+)`:", str(error), re.MULTILINE):
            setattr(settings, name, None)


def _policy_metadata(reference: ModelSource, loss: Loss, home: str | None) -> Metadata:
    """Return what is needed to turn a DPO policy's log-probabilities into scores."""
    metadata = Metadata(beta=loss.beta, reference=_name_of(reference, home), reference_revision=reference.revision)
    if reference.layers:
        metadata["reference_layers"] = reference.layers
    if loss.is_by_token:
        metadata["length_normalize"] = True
    return metadata


def _misshapen_head(backbone: Any) -> dict[str, Tensor]:
    """Return classifier weights of an impossible shape, so that loading a pooled export as a classifier fails.

    Without them transformers would load it, with a random head.
    """
    with contextlib.suppress(ValueError), torch.device("meta"):  # the architecture may have no classifier
        config = copy.deepcopy(backbone.config)
        config.num_labels = 1
        names = output_layers(AutoModelForSequenceClassification.from_config(config))
        return {f"{name}.weight": torch.zeros(1, 1, 1, device="cpu") for name in names}
    return {}


def _closing_token(tokenizer: Any) -> int:
    """Return the id of the token that the chat template ends a conversation on."""
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    rendered = tokenizer.apply_chat_template(chat, tokenize=False)
    return tokenizer(rendered, add_special_tokens=False)["input_ids"][-1]


def _name_closing_token_eos(tokenizer: Any) -> None:
    """Make an end-of-turn token, such as Gemma's, the tokenizer's EOS. OpenRLHF would append and read another."""
    closing = tokenizer.added_tokens_decoder.get(_closing_token(tokenizer))
    if closing and closing.special and "eos_token" not in str(tokenizer.chat_template):
        tokenizer.eos_token = closing.content


def _ensure_distinct_pad_token(model: Any, tokenizer: Any) -> None:
    """Add a pad token unless there is one that ends no text: transformers scores the last token that is not padding."""
    if tokenizer.pad_token_id in (None, tokenizer.eos_token_id, _closing_token(tokenizer)):
        tokenizer.add_special_tokens({"pad_token": _PAD})
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            model.get_input_embeddings().weight.data[tokenizer.pad_token_id] = 0
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
    tokenizer.padding_side = "right"


def _write_sentence_transformers_head(folder: Path, weight: Tensor, max_length: int) -> None:
    """Write the files with which Sentence Transformers applies mean pooling and then the linear head `weight`."""
    size = weight.shape[1]
    modules = {"": "Transformer", "1_Pooling": "Pooling", DENSE: "Dense"}
    documents = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": max_length, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": size, "pooling_mode_mean_tokens": True},
        f"{DENSE}/config.json": {
            "in_features": size,
            "out_features": 1,
            "bias": False,
            "activation_function": "torch.nn.modules.linear.Identity",
        },
    }
    for name, document in documents.items():
        storage.write_bytes(str(folder / name), json.dumps(document, indent=2).encode())
    save_file({"linear.weight": weight.contiguous()}, folder / DENSE / "model.safetensors")
