"""What a large model or a small GPU would bring about, for a tiny model on a CPU. Each holds within a `with` block."""

import contextlib
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.nn.modules.module import register_module_forward_hook


class Interrupted(Exception):
    pass


@contextlib.contextmanager
def interrupted(step):
    """Every rank fails once so many steps are done."""
    from ordray.training.loop import Loop

    train_step = Loop.train_step

    def failing(loop, planned):
        if planned.number == step:
            raise Interrupted
        return train_step(loop, planned)

    with patch.object(Loop, "train_step", failing):
        yield


@contextlib.contextmanager
def spoiled_gradient(steps, rank=0):
    """In these steps, counted from 1, one rank's gradient is NaN though its loss is finite."""
    from ordray.training.loop import Loop

    train_step = Loop.train_step

    def spoil(module, inputs, output):
        if type(module).__name__.endswith("MLP") and output.requires_grad:
            output.register_hook(lambda gradient: gradient * torch.nan)

    def spoiling(loop, planned):
        if planned.number + 1 not in steps or dist.get_rank() != rank:
            return train_step(loop, planned)
        with register_module_forward_hook(spoil):
            return train_step(loop, planned)

    with patch.object(Loop, "train_step", spoiling):
        yield


@contextlib.contextmanager
def small_device(room, direction="forward", rank=0):
    """On one rank a training pass over more than `room` tokens runs out of memory, half way through the model."""

    def fail(*_):
        raise torch.OutOfMemoryError

    def check(module, inputs, output):
        if type(module).__name__.endswith("MLP") and output.requires_grad and inputs[0][..., 0].numel() > room:
            fail() if direction == "forward" else output.register_hook(fail)

    with register_module_forward_hook(check) if dist.get_rank() == rank else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def weights_released():
    """ZeRO-3 keeps a model under a billion weights whole, unless its thresholds shrink with the model."""
    from deepspeed.runtime.zero.partition_parameters import ZeroParamStatus

    from ordray.training import engine

    usual, released = engine.deepspeed_config, []

    def scaled(*arguments):
        config = usual(*arguments)
        config["zero_optimization"] |= {
            "stage3_max_reuse_distance": 60_000,
            "stage3_prefetch_bucket_size": 3_000,
            "stage3_param_persistence_threshold": 100,
        }
        return config

    def look(module, inputs, output):
        if type(module).__name__ == "LlamaModel" and torch.is_grad_enabled():
            first = next(module.layers[0].parameters())
            released.append(getattr(first, "ds_status", None) == ZeroParamStatus.NOT_AVAILABLE)

    with patch.object(engine, "deepspeed_config", scaled), register_module_forward_hook(look):
        yield
    assert any(released), "no weight was released between the forward and the backward pass"


@contextlib.contextmanager
def varlen_fails_on(rank):
    from kernel_stand_ins import as_on_a_gpu

    from ordray.models.packing.kernels import KERNELS

    def failing(*_):
        raise RuntimeError("no kernel image")

    with as_on_a_gpu(), patch.dict(KERNELS, {"varlen": failing} if dist.get_rank() == rank else {}):
        yield


def others_gpus_visible():
    """As torch answers in a Ray actor that asked for no GPU, on a node that has some."""
    from ordray.training import worker  # noqa: F401  (DeepSpeed has chosen its device by then)

    return patch.object(torch.cuda, "is_available", lambda: True)
