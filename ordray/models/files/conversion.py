"""Loading weights that another trainer saved, by converting them once on each node to a plain transformers folder."""

import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray import hashing, storage
from ordray.cache_layout import MIRROR
from ordray.errors import UserError
from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.other_trainers import value_head
from ordray.models.files.source import ModelSource

_EMBEDDINGS = re.compile(r"(embed_tokens|word_embeddings|wte|embed_in)\.(base_layer\.)?weight$")


def load_weights(source: ModelSource, auto_class: Any, dtype: torch.dtype, **options: Any) -> Any:
    """Call `auto_class.from_pretrained`, first converting a peft adapter or another trainer's reward model."""
    with_head = source.has_foreign_head and auto_class is not AutoModelForCausalLM

    def load(kind: Any, **arguments: Any) -> Any:
        if not (with_head or source.base):
            return source.load(kind, **arguments)
        folder = converted_folder(source, dtype, with_head)
        return kind.from_pretrained(folder, trust_remote_code=source.trust_remote_code, **arguments)

    if source.layers:
        outputs = {"num_labels": options.pop("num_labels")} if "num_labels" in options else {}
        options["config"] = keep_first_layers(load(AutoConfig, **outputs), source.layers)
    return load(auto_class, dtype=dtype, **options)


def converted_folder(source: ModelSource, dtype: torch.dtype, with_head: bool) -> str:
    """Return a cached folder holding the model with any adapter merged in, as a sequence classifier if `with_head`.

    The folder is written on first use, and `ordray cache` lists it.
    """
    folder = storage.user_cache() / MIRROR / hashing.digest(source.revision, str(dtype), with_head)
    with FileLock(f"{folder}.lock"):
        if not (folder / "config.json").exists():
            for leftover in (folder, unfinished := Path(f"{folder}.unfinished")):
                shutil.rmtree(leftover, ignore_errors=True)
            _convert(source, dtype, with_head).save_pretrained(unfinished, save_original_format=False)
            source.require_unchanged()
            os.rename(unfinished, folder)
    storage.write_bytes(storage.last_used_file(str(folder)), b"")
    return str(folder)


@torch.no_grad()
def _convert(source: ModelSource, dtype: torch.dtype, with_head: bool) -> Any:
    """Load the model, merge any adapter and copy in any value head. Raises UserError if a weight is left unset."""
    kind = AutoModelForCausalLM if source.causal else AutoModel
    options: dict[str, Any] = {"output_loading_info": True}
    if with_head:
        prefix = getattr(source.load(AutoConfig), "value_head_prefix", "value_head")
        kind = AutoModelForSequenceClassification
        options |= {"num_labels": 1, "key_mapping": {rf"^{prefix}\.": "score."}, "ignore_mismatched_sizes": True}
    model, report = (
        load_weights(source.base, kind, dtype, **options) if source.base else source.load(kind, dtype=dtype, **options)
    )
    for name in (*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])):
        model.get_parameter(name).fill_(torch.nan)  # NaN reveals any weight that nothing below replaces
    if source.base:
        model = _merge_adapter(model, source, with_head)
    if with_head and (head := value_head(source.file)):
        if head.weight.shape != model.score.weight.shape:
            raise UserError(f"The value head of {source.name} is of another model's width. Put its own beside it.")
        model.score.weight.copy_(head.weight)
    unset = [name for name, weight in model.named_parameters() if weight.isnan().any()]
    if unset := [name for name in unset if with_head or "pooler" not in name]:
        raise UserError(
            f"{source.name} has no weights for {unset[0]}, which would be random. Save the model with them."
        )
    vars(model.config).pop("value_head_prefix", None)
    model.config.output_router_logits = False
    return model


def _fit_vocabulary(model: Any, tokenizer: Any, adapter: dict[str, torch.Tensor]) -> None:
    """Resize the embeddings as the adapter's trainer did.

    New rows are NaN until the adapter's weights replace them. Only the pad token's, which is zero, may go unsaved.
    """
    old_size = model.get_input_embeddings().num_embeddings
    saved = [len(weight) for name, weight in adapter.items() if _EMBEDDINGS.search(name)]
    if (size := saved[0] if saved else max(old_size, len(tokenizer))) != old_size:
        weight = model.resize_token_embeddings(size, mean_resizing=False).weight
        for token in range(old_size, size):
            weight[token] = 0 if token == tokenizer.pad_token_id else torch.nan


def _merge_adapter(model: Any, source: ModelSource, with_head: bool) -> Any:
    """Merge the peft adapter `source` into its loaded base `model`, and return the merged model."""
    from peft import PeftConfig, PeftModel, load_peft_weights

    weights = source.file("adapter_model.safetensors") or source.file("adapter_model.bin")
    folder = os.path.dirname(weights or "")
    _fit_vocabulary(model, source.tokenizer(), load_peft_weights(folder, "cpu"))
    try:
        config = PeftConfig.from_pretrained(folder)
        config.task_type = config.task_type if with_head and config.task_type == "SEQ_CLS" else None
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # peft would go on without them
            adapted = PeftModel.from_pretrained(model, folder, config=config, torch_device="cpu")
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            if inner := getattr(layer, "base_layer", None):  # merging must not change the layer that is tied to it
                inner.weight = torch.nn.Parameter(inner.weight.clone())
        merged = adapted.merge_and_unload()
        if (output := merged.get_output_embeddings()) and output.weight is not merged.get_input_embeddings().weight:
            merged.config.tie_word_embeddings = False
        return merged
    except (AttributeError, KeyError, RuntimeError, ValueError, UserWarning) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The adapter {source.name} cannot be merged into its base ({reason}). Check base_model_name_or_path in "
            "its adapter_config.json. A reward model has one output."
        ) from None
