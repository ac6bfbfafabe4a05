"""Loading a model's weights, frozen or ready to train."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray import hashing, logs
from ordray.config.training import Model
from ordray.errors import UserError
from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.conversion import load_weights
from ordray.models.files.head import pooled_head
from ordray.models.files.source import ModelSource
from ordray.models.scorer import Output, Scorer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_LOADING = threading.Lock()


class Trainable(NamedTuple):
    model: Any
    adapted: Any
    """The peft wrapper around `model` with LoRA; otherwise None."""
    new: list[str]
    """Names of the head's weights that were newly initialized."""


def load_frozen(source: ModelSource, output: Output, precision: str, device_map: str = "cpu") -> Scorer:
    """Load a model without gradients, in the class that `output` needs. Raises UserError if weights are missing."""
    head = pooled_head(source) if output == "score" else None
    kinds = {"logprob": AutoModelForCausalLM, "features": AutoModel}
    kind = AutoModel if head else kinds.get(output, AutoModelForSequenceClassification)
    model, new = _load(source, kind, precision, device_map=device_map)
    if untrained := [name for name in sorted(new) if "pooler" not in name or kind is not AutoModel]:
        raise _missing_weights_error(source, untrained)
    if device_map == "auto" and {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        raise torch.OutOfMemoryError(f"A part of {source.name} found no room on the GPUs.")
    return Scorer(model, output, source.causal, head and head.to(model.device)).requires_grad_(False)


def load_trainable(
    source: ModelSource,
    settings: Model,
    precision: str,
    seed: int,
    sharded: Callable[[], AbstractContextManager[Any]] = nullcontext,
    gathered: Callable[[nn.Parameter], AbstractContextManager[Any]] = nullcontext,
) -> Trainable:
    """Load a model for training, with LoRA adapters if configured.

    Only a reward model's head may be new. For ZeRO-3, weights load within the context `sharded`, and `gathered` makes
    one parameter whole while it is set.
    """
    is_policy = settings.kind == "dpo"
    kind, options = (AutoModelForCausalLM, {}) if is_policy else (AutoModelForSequenceClassification, {"num_labels": 1})
    if source.is_pooled:  # its head is a separate module
        kind, options = AutoModel, {}
    # First on meta tensors. Under ZeRO-3 a wrong shape would fail on rank 0 alone, and the others would wait.
    model, new = _load(source, kind, precision, device_map="meta", **options)
    backbone = "" if source.is_pooled else f"{model.base_model_prefix}."
    head = {name for name in new if not name.startswith(backbone) or "pooler." in name}
    if untrained := sorted(new if is_policy else new - head):
        raise _missing_weights_error(source, untrained)
    with sharded():
        set_aside = {f"^{re.escape(name)}$": f"unused.{name}" for name in new}
        model, _ = _load(source, kind, precision, key_mapping=set_aside or None, **options)
    for name, weight in model.named_parameters():
        if name in new:
            # Drawn here, since under ZeRO-3 each rank's own generator would decide a part.
            generator = torch.Generator().manual_seed(hashing.key_of(f"{name}/{seed}") >> 1)
            with gathered(weight), torch.no_grad():
                if weight.ndim > 1:
                    weight.copy_(0.02 * torch.randn(weight.shape, generator=generator))
                elif name.endswith("bias"):
                    weight.zero_()
    adapted = _with_adapters(model, source, settings, seed, new) if settings.tuning == "lora" else None
    if source.is_pooled and getattr(model, "pooler", None):
        model.pooler.requires_grad_(False)  # it is not read
    return Trainable(model, adapted, [] if source.is_pooled else sorted(new))


def _with_adapters(model: Any, source: ModelSource, settings: Model, seed: int, new: set[str]) -> Any:
    """Wrap the model with LoRA adapters. Modules that hold the `new` weights are trained in full."""
    from peft import LoraConfig, get_peft_model  # takes seconds, so only where it is used

    torch.manual_seed(seed)
    lora = LoraConfig(
        task_type="CAUSAL_LM" if settings.kind == "dpo" else None if source.is_pooled else "SEQ_CLS",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=settings.lora_targets,
        modules_to_save=sorted({name.rpartition(".")[0] for name in new}) or None,
    )
    try:
        return get_peft_model(model, lora)
    except ValueError as error:
        raise UserError(f"model.lora_targets does not fit {source.name}: {error}") from None


def weight_bytes(source: ModelSource, precision: str) -> int:
    """Return the size of the backbone's weights in bytes, from its config alone."""
    config = keep_first_layers(source.load(AutoConfig), source.layers)
    with quiet_and_locked(), torch.device("meta"):
        model = AutoModel.from_config(config, trust_remote_code=source.trust_remote_code)
    return model.num_parameters() * DTYPES[precision].itemsize


def _missing_weights_error(source: ModelSource, names: list[str]) -> UserError:
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return UserError(
        f"{source.name} has no weights of the right shape for {names[0]}{more}, which would be random. "
        "Check that it is the right kind of model, that its files are whole, and that its config.json is their own."
    )


def _load(source: ModelSource, auto_class: Any, precision: str, **options: Any) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that its files lack or hold in another shape."""
    # By default a model loaded on a GPU fetches layers from the hub, which round unlike those of one moved there.
    options |= {"use_kernels": False, "output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quiet_and_locked():
            model, report = load_weights(source, auto_class, DTYPES[precision], **options)
    except UserError:
        raise
    except (ValueError, OSError, SafetensorError) as error:
        raise UserError(f"{source.name} does not load as {auto_class.__name__}: {str(error).splitlines()[0]}") from None
    return model, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}


@contextmanager
def quiet_and_locked() -> Iterator[None]:
    """Silence transformers, and let one thread at a time build a model.

    transformers patches torch's functions while it builds one, and two threads would not restore them.
    """
    with _LOADING, logs.at_level(logging.ERROR, "transformers"):
        hook = transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
        try:
            yield
        finally:
            transformers.logging.set_tqdm_hook(hook)
