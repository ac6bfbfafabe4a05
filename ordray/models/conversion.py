"""Loading weights that another trainer saved, by converting them once on each node to a plain transformers folder."""

import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray import hashing, storage
from ordray.errors import UserError
from ordray.models.other_trainers import value_head
from ordray.models.source import ModelSource


def load_weights(source: ModelSource, auto_class: Any, dtype: torch.dtype, **options: Any) -> Any:
    """`auto_class.from_pretrained`, for a model in any layout that ordray knows."""
    with_head = source.has_foreign_head and auto_class is not AutoModelForCausalLM
    if not (with_head or source.base):
        return source.load(auto_class, dtype=dtype, **options)
    folder = converted_folder(source, dtype, with_head)
    return auto_class.from_pretrained(folder, dtype=dtype, trust_remote_code=source.trust_remote_code, **options)


def converted_folder(source: ModelSource, dtype: torch.dtype, with_head: bool) -> str:
    """The model with any adapter merged in; `with_head`, as a sequence classifier. `ordray cache` lists the folder."""
    folder = storage.user_cache() / "mirror" / hashing.digest(source.revision, str(dtype), with_head)
    with FileLock(f"{folder}.lock"):
        if not (folder / "config.json").exists():
            for leftover in (folder, unfinished := Path(f"{folder}.unfinished")):
                shutil.rmtree(leftover, ignore_errors=True)
            _converted(source, dtype, with_head).save_pretrained(unfinished, save_original_format=False)
            source.require_unchanged()
            os.rename(unfinished, folder)
    storage.write_bytes(storage.use_mark(str(folder)), b"")
    return str(folder)


@torch.no_grad()
def _converted(source: ModelSource, dtype: torch.dtype, with_head: bool) -> Any:
    kind, options = AutoModelForCausalLM if source.causal else AutoModel, dict[str, Any](output_loading_info=True)
    if with_head:
        prefix = getattr(source.load(AutoConfig), "value_head_prefix", "value_head")
        kind = AutoModelForSequenceClassification
        options |= {"num_labels": 1, "key_mapping": {rf"^{prefix}\.": "score."}, "ignore_mismatched_sizes": True}
    model, report = (
        load_weights(source.base, kind, dtype, **options) if source.base else source.load(kind, dtype=dtype, **options)
    )
    for name in (*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])):
        model.get_parameter(name).fill_(torch.nan)  # so that one which nothing below replaces is noticed
    if source.base:
        model = _merged(model, source, with_head)
    if with_head and (head := value_head(source.file)):
        model.score.weight.copy_(head.weight)
    unset = [name for name, weight in model.named_parameters() if weight.isnan().any()]
    if unset := [name for name in unset if with_head or "pooler" not in name]:
        raise UserError(
            f"{source.name} has no weights for {unset[0]}, which would be random. Save the model with them."
        )
    vars(model.config).pop("value_head_prefix", None)
    model.config.output_router_logits = False
    return model


def _merged(model: Any, source: ModelSource, with_head: bool) -> Any:
    from peft import PeftConfig, PeftModel

    weights = source.file("adapter_model.safetensors") or source.file("adapter_model.bin")
    folder = os.path.dirname(weights or "")
    if len(tokenizer := source.tokenizer()) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    try:
        config = PeftConfig.from_pretrained(folder)
        config.task_type = config.task_type if with_head and config.task_type == "SEQ_CLS" else None
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # peft would go on without them
            return PeftModel.from_pretrained(model, folder, config=config, torch_device="cpu").merge_and_unload()
    except (AttributeError, KeyError, RuntimeError, ValueError, UserWarning) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The adapter {source.name} cannot be merged into its base ({reason}). Check base_model_name_or_path in "
            "its adapter_config.json. A reward model has one output."
        ) from None
