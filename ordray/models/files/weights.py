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

from ordray import hashing, logs, private_api
from ordray.config.training import Model
from ordray.errors import UserError
from ordray.models.files.architecture import keep_first_layers
from ordray.models.files.conversion import load_weights, weights_not_loaded
from ordray.models.files.head import pooled_head
from ordray.models.files.lora import with_adapters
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
    """Load a model without gradients, in the class that `output` needs. Raises UserError if weights are missing.

    A pooled encoder, which is scored on its mean hidden state, keeps its head in a separate file. `device_map="auto"`
    spreads the layers over the GPUs, and raises OutOfMemoryError rather than offload any.
    """
    separate_head = pooled_head(source) if output == "score" else None
    auto_class: Any
    if output == "logprob":
        auto_class = AutoModelForCausalLM
    elif output == "features" or separate_head is not None:
        auto_class = AutoModel
    else:
        auto_class = AutoModelForSequenceClassification

    model, missing = _load(source, auto_class, precision, device_map=device_map)
    if auto_class is AutoModel:  # only a classifier reads an encoder's pooler
        missing = {name for name in missing if "pooler" not in name}
    if missing:
        raise _missing_weights_error(source, missing)
    devices = set(getattr(model, "hf_device_map", {}).values())
    if device_map == "auto" and devices & {"cpu", "disk"}:
        raise torch.OutOfMemoryError(f"A part of {source.name} found no room on the GPUs.")

    if separate_head is not None:
        separate_head.to(model.device)
    return Scorer(model, output, source.causal, separate_head).requires_grad_(False)


def load_trainable(
    source: ModelSource,
    settings: Model,
    precision: str,
    seed: int,
    sharded: Callable[[], AbstractContextManager[Any]] = nullcontext,
    gathered: Callable[[nn.Parameter], AbstractContextManager[Any]] = nullcontext,
) -> Trainable:
    """Load a model for training, with LoRA adapters if configured.

    A weight is new if the files lack it or hold it in another shape, and only a reward model's head may be new.
    For ZeRO-3, weights load within the context `sharded`, and `gathered` makes one parameter whole while it is set.
    """
    auto_class: Any
    options: dict[str, Any] = {}
    if source.is_pooled:  # an encoder whose head is a separate module, applied to its mean hidden state
        auto_class = AutoModel
    elif settings.kind == "dpo":
        auto_class = AutoModelForCausalLM
    else:
        auto_class = AutoModelForSequenceClassification
        options["num_labels"] = 1

    # Find the new weights by a trial load on meta tensors. In the real load under ZeRO-3, a wrong shape would fail on
    # rank 0 alone, and the other ranks would wait forever.
    model, new = _load(source, auto_class, precision, device_map="meta", **options)
    _require_only_a_new_head(model, new, source, settings)

    # Map the new weights' names to ones that the model lacks, so that the real load skips any of a wrong shape.
    set_aside = {f"^{re.escape(name)}$": f"unused.{name}" for name in new}
    model, _ = _load(source, auto_class, precision, sharded, key_mapping=set_aside or None, **options)
    for name, weight in model.named_parameters():
        if name in new:
            with gathered(weight):
                _initialize(name, weight, seed)

    adapted = None
    if settings.tuning == "lora":
        torch.manual_seed(seed)
        adapted = with_adapters(model, source, settings, new)
    if not source.is_pooled:
        return Trainable(model, adapted, new=sorted(new))
    # A pooled encoder holds no head. Only transformers' own pooler layer can be new, and nothing reads its output.
    if getattr(model, "pooler", None):
        model.pooler.requires_grad_(False)
    return Trainable(model, adapted, new=[])


def _require_only_a_new_head(model: Any, new: set[str], source: ModelSource, settings: Model) -> None:
    """Raise UserError if a weight that the files lack is a policy's, or is outside a reward model's head and pooler."""
    if settings.kind == "dpo":
        missing = new
    else:
        backbone = "" if source.is_pooled else f"{model.base_model_prefix}."
        missing = {name for name in new if name.startswith(backbone) and "pooler." not in name}
    if missing:
        raise _missing_weights_error(source, missing)


@torch.no_grad()
def _initialize(name: str, weight: nn.Parameter, seed: int) -> None:
    """Set a new weight from its name and the seed. Under ZeRO-3 each rank's own generator would decide a part."""
    if weight.ndim > 1:
        generator = torch.Generator().manual_seed(hashing.key_of(f"{name}/{seed}") >> 1)
        weight.copy_(0.02 * torch.randn(weight.shape, generator=generator))
    elif name.endswith("bias"):
        weight.zero_()


def weight_bytes(source: ModelSource, precision: str) -> int:
    """Return the size of the backbone's weights in bytes, from its config alone."""
    config = keep_first_layers(source.load(AutoConfig), source.layers)
    with quiet_and_locked(), torch.device("meta"):
        model = AutoModel.from_config(config, trust_remote_code=source.trust_remote_code)
    return model.num_parameters() * DTYPES[precision].itemsize


def _missing_weights_error(source: ModelSource, names: set[str]) -> UserError:
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return UserError(
        f"{source.name} has no weights of the right shape for {min(names)}{more}, which would be random. "
        "Check that it is the right kind of model, that its files are whole, and that its config.json is their own."
    )


def _load(
    source: ModelSource,
    auto_class: Any,
    precision: str,
    sharded: Callable[[], AbstractContextManager[Any]] = nullcontext,
    **options: Any,
) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that its files lack or hold in another shape."""
    # By default a model loaded on a GPU fetches layers from the hub, which round unlike those of one moved there.
    options |= {"use_kernels": False, "output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quiet_and_locked(), sharded():
            model, loading_info = load_weights(source, auto_class, DTYPES[precision], **options)
    except UserError:
        raise
    except (ValueError, OSError, SafetensorError) as error:
        raise UserError(f"{source.name} does not load as {auto_class.__name__}: {str(error).splitlines()[0]}") from None
    return model, weights_not_loaded(loading_info)


@contextmanager
def quiet_and_locked() -> Iterator[None]:
    """Silence transformers, and let one thread at a time build a model, apart from any Trainer of the caller's.

    transformers patches torch's functions while it builds one, and two threads would not restore them.
    """

    def hidden_bar(bar: Any, args: Any, kwargs: Any) -> Any:
        return bar(*args, **kwargs | {"disable": True})

    with _LOADING, logs.at_level(logging.ERROR, "transformers"), private_api.without_deepspeed_config():
        previous_hook = transformers.logging.set_tqdm_hook(hidden_bar)
        try:
            yield
        finally:
            transformers.logging.set_tqdm_hook(previous_hook)
