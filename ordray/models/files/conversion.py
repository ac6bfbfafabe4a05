"""Loading weights that another trainer saved, by converting them once on each node to a plain transformers folder."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, Mxfp4Config

from ordray import hashing, private_api
from ordray.errors import UserError
from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.other_trainers import ValueHead, adapter_weights, value_head
from ordray.models.files.places import cached_model_folder
from ordray.models.files.source import ModelSource

_EMBEDDINGS = re.compile(r"(embed_tokens|word_embeddings|wte|embed_in)\.(base_layer\.)?weight$")


def load_weights(source: ModelSource, auto_class: Any, dtype: torch.dtype, **options: Any) -> Any:
    """Call `auto_class.from_pretrained`, first converting a peft adapter or another trainer's reward model."""
    with_head = source.has_foreign_head and auto_class is not AutoModelForCausalLM
    load: Callable[..., Any] = source.load
    if with_head or source.base:
        folder = converted_folder(source, dtype, with_head)
        load = functools.partial(_from_folder, folder, trust_remote_code=source.trust_remote_code)
    else:
        options |= _dequantizing(source)

    if source.layers:
        config_options = {}
        if "num_labels" in options:  # transformers does not apply it to a config that it is given
            config_options["num_labels"] = options.pop("num_labels")
        options["config"] = keep_first_layers(load(AutoConfig, **config_options), source.layers)
    return load(auto_class, dtype=dtype, **options)


def _dequantizing(source: ModelSource) -> dict[str, Any]:
    """Return the options that unpack MXFP4 weights, such as gpt-oss's experts. Packed, they get no gradient."""
    quantization = getattr(source.load(AutoConfig), "quantization_config", None) or {}
    if quantization.get("quant_method") == "mxfp4":
        return {"quantization_config": Mxfp4Config(dequantize=True)}
    return {}


def _from_folder(folder: str, auto_class: Any, **options: Any) -> Any:
    return auto_class.from_pretrained(folder, **options)


def converted_folder(source: ModelSource, dtype: torch.dtype, with_head: bool) -> str:
    """Return a cached folder holding the model with any adapter merged in, as a sequence classifier if `with_head`.

    The folder is written on first use, and `ordray cache` lists it.
    """

    def write(folder: Path) -> None:
        with private_api.without_deepspeed_config():
            _convert(source, dtype, with_head).save_pretrained(folder, save_original_format=False)
        source.require_unchanged()

    return cached_model_folder(hashing.digest(source.revision, str(dtype), with_head), write)


@torch.no_grad()
def _convert(source: ModelSource, dtype: torch.dtype, with_head: bool) -> Any:
    """Load the model, merge any adapter and copy in any value head. Raises UserError if a weight is left unset.

    With `with_head` the result is a sequence classifier. Weights that no file has set are NaN.
    """
    model = _load_unconverted(source, dtype, with_head)
    if source.base:
        model = _merge_adapter(model, source, with_head)
    if with_head:
        head = value_head(source.file)
        if head is not None:
            _copy_value_head(model, head, source.name)

    unset = [name for name, weight in model.named_parameters() if weight.isnan().any()]
    if not with_head:  # only a head reads an encoder's pooler
        unset = [name for name in unset if "pooler" not in name]
    if unset:
        raise UserError(
            f"{source.name} has no weights for {unset[0]}, which would be random. Save the model with them."
        )
    vars(model.config).pop("value_head_prefix", None)  # it marks OpenRLHF's layout, which this no longer is
    model.config.output_router_logits = False  # a trainer sets it for the auxiliary loss of a mixture of experts
    return model


def _load_unconverted(source: ModelSource, dtype: torch.dtype, with_head: bool) -> Any:
    """Load the model, or an adapter's base. Weights that its files lack are set to NaN.

    An adapter or a value head may still supply those, and any NaN left after that shows a missing weight. With
    `with_head` it is loaded as a classifier, whose `score` layer takes the head that OpenRLHF saves under another name.
    """
    options: dict[str, Any] = {"output_loading_info": True}
    auto_class: Any
    if with_head:
        auto_class = AutoModelForSequenceClassification
        openrlhf_head = getattr(source.load(AutoConfig), "value_head_prefix", "value_head")
        options |= {"num_labels": 1, "key_mapping": {rf"^{openrlhf_head}\.": "score."}, "ignore_mismatched_sizes": True}
    elif source.causal:
        auto_class = AutoModelForCausalLM
    else:
        auto_class = AutoModel

    if source.base:
        model, loading_info = load_weights(source.base, auto_class, dtype, **options)
    else:
        model, loading_info = source.load(auto_class, dtype=dtype, **options, **_dequantizing(source))
    for name in weights_not_loaded(loading_info):
        model.get_parameter(name).fill_(torch.nan)
    return model


def weights_not_loaded(loading_info: dict[str, Any]) -> set[str]:
    """Return the names of the weights that a model's files lack, or hold in another shape."""
    misshapen = [name for name, *_ in loading_info["mismatched_keys"]]
    return {*loading_info["missing_keys"], *misshapen}


def _copy_value_head(model: Any, head: ValueHead, name: str) -> None:
    if head.weight.shape != model.score.weight.shape:
        raise UserError(f"The value head of {name} is of another model's width. Put its own beside it.")
    model.score.weight.copy_(head.weight)


def _resize_embeddings_for_adapter(model: Any, tokenizer: Any, adapter: dict[str, torch.Tensor]) -> None:
    """Resize the embeddings as the adapter's trainer did.

    New rows are NaN until the adapter's weights replace them. Only the pad token's, which is zero, may go unsaved.
    """
    old_size = model.get_input_embeddings().num_embeddings
    saved_sizes = [len(weight) for name, weight in adapter.items() if _EMBEDDINGS.search(name)]
    new_size = max(old_size, len(tokenizer))
    if saved_sizes:  # it may have padded them beyond the vocabulary
        new_size = saved_sizes[0]
    if new_size == old_size:
        return
    embeddings = model.resize_token_embeddings(new_size, mean_resizing=False).weight
    for token in range(old_size, new_size):
        embeddings[token] = 0 if token == tokenizer.pad_token_id else torch.nan


def _merge_adapter(model: Any, source: ModelSource, with_head: bool) -> Any:
    """Merge the peft adapter `source` into its loaded base `model`, and return the merged model.

    `with_head` says that `model` was loaded as a sequence classifier, whose head the adapter may hold.
    """
    from peft import PeftConfig, PeftModel, load_peft_weights

    folder = os.path.dirname(adapter_weights(source.file) or "")
    _resize_embeddings_for_adapter(model, source.tokenizer(), adapter=load_peft_weights(folder, "cpu"))
    try:
        config = PeftConfig.from_pretrained(folder)
        if not (with_head and config.task_type == "SEQ_CLS"):
            config.task_type = None  # peft's plain wrapper, which fits a model of any class
        if source.base and source.base.layers:
            config.layer_replication = None  # `model` is cut already
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # peft would go on without them
            adapted = PeftModel.from_pretrained(model, folder, config=config, torch_device="cpu")
        return _untie_embeddings_and_merge(adapted, model)
    except (AttributeError, KeyError, RuntimeError, ValueError, UserWarning) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The adapter {source.name} cannot be merged into its base ({reason}). Check base_model_name_or_path in "
            "its adapter_config.json. A reward model has one output."
        ) from None


def _untie_embeddings_and_merge(adapted: Any, model: Any) -> Any:
    """Merge the LoRA layers of `adapted` into its `model`, first untying any embeddings that they would change."""
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        wrapped = getattr(layer, "base_layer", None)
        if wrapped:  # merging must not change the layer that is tied to it
            wrapped.weight = torch.nn.Parameter(wrapped.weight.clone())
    merged = adapted.merge_and_unload()
    lm_head = merged.get_output_embeddings()
    if lm_head and lm_head.weight is not merged.get_input_embeddings().weight:
        merged.config.tie_word_embeddings = False
    return merged
