"""Loading a model's weights, frozen or ready to train."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray import chance, storage
from ordray.config.schema import Model
from ordray.errors import UserError
from ordray.models.scorer import Output, Scorer
from ordray.models.source import ModelSource

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
DENSE = "2_Dense"


def load_frozen(source: ModelSource, output: Output, precision: str, device_map: str = "cpu") -> Scorer:
    has_dense = output == "score" and source.facts.get("pooling") == "mean"
    kinds = {"score": AutoModelForSequenceClassification, "logprob": AutoModelForCausalLM, "features": AutoModel}
    model, new = _load(source, AutoModel if has_dense else kinds[output], precision, device_map=device_map)
    if untrained := [name for name in new if "pooler" not in name or (output == "score" and not has_dense)]:
        raise UserError(f"{source.name} has no weights for {untrained[0]}, so its output would be random.")
    head = None
    if has_dense:
        weight = load_file(f"{storage.on_this_node(source.location)}/{DENSE}/model.safetensors")["linear.weight"]
        head = nn.Linear(weight.shape[1], 1, bias=False)
        head.weight.data = weight.to(model.device)
    return Scorer(model, output, source.causal, head).requires_grad_(False)


def load_trainable(
    source: ModelSource,
    settings: Model,
    precision: str,
    seed: int,
    gathered: Callable[[nn.Parameter], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> tuple[Any, Any]:
    """The model, and with LoRA the peft wrapper around it. `gathered` makes a sharded weight whole for a while."""
    if settings.kind == "dpo":
        model, new = _load(source, AutoModelForCausalLM, precision)
    else:
        model, new = _load(source, AutoModelForSequenceClassification, precision, num_labels=1)
    for name, weight in model.named_parameters():
        if name in new:
            # Drawn here, since under ZeRO-3 each rank's own generator would decide a part.
            generator = torch.Generator().manual_seed(chance.key_of(f"{name}/{seed}") >> 1)
            with gathered(weight), torch.no_grad():
                if weight.ndim > 1:
                    weight.copy_(0.02 * torch.randn(weight.shape, generator=generator))
                elif name.endswith("bias"):
                    weight.zero_()
    if settings.tuning != "lora":
        return model, None
    from peft import LoraConfig, get_peft_model  # takes seconds, so only where it is used

    torch.manual_seed(seed)
    lora = LoraConfig(
        task_type="CAUSAL_LM" if settings.kind == "dpo" else "SEQ_CLS",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=settings.lora_targets,
        modules_to_save=sorted({name.rpartition(".")[0] for name in new}) or None,
    )
    try:
        return model, get_peft_model(model, lora)
    except ValueError as error:
        raise UserError(f"model.lora_targets does not fit {source.name}: {error}") from None


def _load(source: ModelSource, auto_class: Any, precision: str, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its files did not give."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = source.load(
            auto_class, dtype=DTYPES[precision], output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    except (ValueError, OSError, SafetensorError) as error:
        raise UserError(f"{source.name} does not load as {auto_class.__name__}: {str(error).splitlines()[0]}") from None
    return model, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
