"""DeepSpeed, set up so that every ZeRO stage and any number of micro-batches give the gradient of the plain batch."""

import contextlib
import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers.integrations import HfDeepSpeedConfig

from ordray import private_api
from ordray.config.resolved import ResolvedTrain
from ordray.training.memory import require_host_memory

logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
private_api.skip_shared_memory_collective(deepspeed)


def weights_precision(settings: ResolvedTrain) -> str:
    """Return the precision in which the model's weights are held.

    Only ZeRO keeps an fp32 master copy of bf16 weights. Without ZeRO the weights stay fp32, and bf16 means autocast.
    """
    if settings.zero_stage == 0:
        return "fp32"
    return settings.precision


@contextlib.contextmanager
def sharded_loading(settings: ResolvedTrain, device: torch.device) -> Iterator[None]:
    """Make transformers load only this rank's shard under ZeRO-3, so that a model may exceed any one device."""
    hf_config = HfDeepSpeedConfig(deepspeed_config(settings, device))  # transformers keeps only a weak reference
    try:
        yield
    finally:
        del hf_config


def start(module: nn.Module, settings: ResolvedTrain, device: torch.device) -> Any:
    """Return a DeepSpeed engine that trains `module` with AdamW. `update` sets the learning rate at each step."""
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    require_host_memory(settings, _count(module.parameters()), _count(weights))
    if settings.zero_stage != 3:
        module.to(device)
    if not settings.zero_stage and device.type == "cpu":
        _add_embedding_gradients_by_row(module)
    optimizer = torch.optim.AdamW(weights, lr=0.0, weight_decay=settings.weight_decay, fused=True)
    with contextlib.redirect_stdout(io.StringIO()):  # ZeRO-1 in bf16 prints its use of memory
        engine = deepspeed.initialize(model=module, optimizer=optimizer, config=deepspeed_config(settings, device))[0]
    # One rank has nothing to average, but would copy every gradient out and back.
    engine.enable_backward_allreduce = bool(settings.zero_stage) or dist.get_world_size() > 1
    return engine


def _count(weights: Iterable[Tensor]) -> int:
    """Count the weights' values, including those that ZeRO-3 has put on other ranks."""
    return sum(getattr(weight, "ds_numel", weight.numel()) for weight in weights)


def update(engine: Any, lr: float, max_norm: float = 0) -> float:
    """Take an optimizer step at `lr`, and return the gradient norm before clipping.

    If the norm is not finite, the gradients are dropped and nothing else changes. Under ZeRO, DeepSpeed checks and
    clips the gradients. Without ZeRO they are checked here, and clipped to `max_norm` unless that is 0.
    """
    for group in engine.optimizer.param_groups:
        group["lr"] = lr
    if engine.zero_optimization_stage():
        engine.step()
        return float(engine.get_global_grad_norm())
    weights = [weight for weight in engine.module.parameters() if weight.requires_grad]
    norm = math.nan

    def clip_or_drop(*_: Any) -> None:  # by then the ranks' gradients are averaged
        nonlocal norm
        norm = nn.utils.clip_grad_norm_(weights, max_norm or torch.inf).item()
        if not math.isfinite(norm):
            engine.basic_optimizer.zero_grad()  # Adam passes over a weight that has no gradient

    with engine.basic_optimizer.register_step_pre_hook(clip_or_drop):
        engine.step()
    return norm


def allocate_state(engine: Any, idle: Callable[[], None]) -> None:
    """Take a step with lr=0, so that Adam allocates its moments and they can be measured or restored.

    `idle` runs a forward and a backward pass whose gradient is zero.
    """
    idle()
    update(engine, 0.0)
    set_steps_taken(engine, 0)


def set_steps_taken(engine: Any, steps: int) -> None:
    """Set Adam's step counter, on which its bias correction depends."""
    for state in filter(None, engine.basic_optimizer.state.values()):
        state["step"].fill_(steps)


def drop_gradients(engine: Any) -> None:
    """Discard the accumulated gradients without changing the weights or Adam's state.

    DeepSpeed clears its buffers only in a step, so this takes a step with the gradients hidden from Adam.
    """
    optimizer = engine.basic_optimizer
    hidden: dict[Tensor, Tensor | None] = {}

    def hide(*_: Any) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                hidden[weight] = weight.grad
                weight.grad = None

    def restore(*_: Any) -> None:  # with offload, DeepSpeed uses the same tensors again
        for weight in list(hidden):
            weight.grad = hidden.pop(weight)

    with optimizer.register_step_pre_hook(hide), optimizer.register_step_post_hook(restore):
        engine.step()


def release_weights(engine: Any) -> None:
    """Release the weights that ZeRO-3 has prefetched, as it cannot gather a weight that is still in flight."""
    engine.empty_partition_cache()


def gathered(weight: Tensor, change: bool = True) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which a ZeRO-3 weight is whole on every rank. With `change`, rank 0's edits are kept."""
    return deepspeed.zero.GatheredParameters([weight], modifier_rank=0 if change else None)


def _add_embedding_gradients_by_row(module: nn.Module) -> None:
    """Make the embeddings accumulate sparse gradients into a dense one.

    Otherwise each micro-batch fills and adds a gradient for the whole vocabulary, of which it used a few rows.
    """

    def make_dense(weight: Tensor) -> None:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.to_dense()

    for embedding in module.modules():
        if isinstance(embedding, nn.Embedding) and embedding.weight.requires_grad:
            embedding.sparse = True
            embedding.weight.register_post_accumulate_grad_hook(make_dense)


def deepspeed_config(settings: ResolvedTrain, device: torch.device) -> dict[str, Any]:
    """Return DeepSpeed's config for these settings. The loop, not DeepSpeed, decides when a step is complete."""
    zero: dict[str, Any] = {"stage": settings.zero_stage}
    to_cpu = {"device": "cpu", "pin_memory": device.type == "cuda"}
    if settings.offload != "none":
        zero["offload_optimizer"] = to_cpu
    if settings.offload == "all":
        zero["offload_param"] = to_cpu
    # Use smaller buckets than the default ones, which take 2 GB each whatever the model's size.
    bucket_size = 200_000_000 if device.type == "cuda" else 1 << 23
    zero |= {"reduce_bucket_size": bucket_size, "allgather_bucket_size": bucket_size}
    weights_dtype = weights_precision(settings)
    needs_autocast = settings.precision != weights_dtype  # fp32 weights, but computation in bf16
    config = {
        "train_micro_batch_size_per_gpu": 1,  # a placeholder, since the loop makes the micro-batches
        "managed_gradient_accumulation": False,
        "gradient_clipping": 0,  # without ZeRO, `update` clips
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        # Without the immediate update, ZeRO-1 keeps every bf16 gradient beside its fp32 sum.
        "bf16": {"enabled": weights_dtype == "bf16", "immediate_grad_update": True},
        "timers": {"throughput": {"enabled": False}},  # the timer waits for the device before every forward pass
        "torch_autocast": {"enabled": needs_autocast, "dtype": "bfloat16"},
    }
    if settings.zero_stage:
        config["gradient_clipping"] = settings.max_grad_norm
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    return config
