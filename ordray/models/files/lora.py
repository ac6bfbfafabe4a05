"""Adding LoRA adapters to a model. peft is imported where it is used, since that takes seconds."""

from typing import Any

from ordray.config.training import Model
from ordray.errors import UserError, suggestion
from ordray.models.files.source import ModelSource


def with_adapters(model: Any, source: ModelSource, settings: Model, new: set[str]) -> Any:
    """Wrap the model with LoRA adapters. Modules that hold the `new` weights are trained in full.

    Raises UserError if a name in `model.lora_targets` matches no layer.
    """
    from peft import LoraConfig, get_peft_model

    if settings.kind == "dpo":
        task_type = "CAUSAL_LM"
    elif source.is_pooled:
        task_type = None
    else:
        task_type = "SEQ_CLS"
    new_modules = sorted({name.rpartition(".")[0] for name in new})
    layer_names = _layer_names(model)
    lora = LoraConfig(
        task_type=task_type,
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=settings.lora_targets,
        target_parameters=_targeted_experts(model, settings) or None,
        modules_to_save=new_modules or None,
    )
    try:
        adapted = get_peft_model(model, lora)
    except ValueError as error:
        raise UserError(f"model.lora_targets does not fit {source.name}: {error}") from None

    if settings.lora_targets != "all-linear":
        targeted = [*adapted.targeted_module_names, *adapted.targeted_parameter_names]
        for name in settings.lora_targets:
            was_renamed = name not in lora.target_modules  # peft knows the older names of fused experts
            if not was_renamed and not any(_ends_in(layer, name) for layer in targeted):
                hint = suggestion(name, layer_names)
                raise UserError(f"model.lora_targets has {name}, which is no layer of {source.name}. {hint}")
    return adapted


def _experts(model: Any) -> list[str]:
    """Return the names of the weights that hold a linear layer for each expert of a mixture. No module holds them."""
    return [
        name
        for name, weight in model.named_parameters()
        if ".experts." in name and len(getattr(weight, "ds_shape", weight.shape)) == 3  # ZeRO-3 flattens `shape`
    ]


def _targeted_experts(model: Any, settings: Model) -> list[str]:
    """Return the experts' weights that `model.lora_targets` asks for. peft finds them in only some families."""
    experts = _experts(model)
    if settings.lora_targets == "all-linear":
        return experts
    return [weight for weight in experts if any(_ends_in(weight, name) for name in settings.lora_targets)]


def _layer_names(model: Any) -> list[str]:
    """Return the last part of the name of each layer that has a matrix of weights."""
    layers = [name.removesuffix(".weight") for name, weight in model.named_parameters() if weight.ndim != 1]
    return sorted({layer.rpartition(".")[2] for layer in layers})


def _ends_in(layer: str, name: str) -> bool:
    return f".{layer}".endswith(f".{name}")
