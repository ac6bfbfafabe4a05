"""The memory that DeepSpeed holds for weights, gradients and Adam's state."""

import os
from typing import NamedTuple

import psutil

from ordray.config.resolved import ResolvedTrain
from ordray.errors import UserError

_FP32 = 4
_ZERO_3_GROUP = 1e9
"""ZeRO-3 updates this many weights at a time."""


class StateBytes(NamedTuple):
    """Bytes that one worker holds, activations aside."""

    device: float
    host: float


def state_bytes(train: ResolvedTrain, weights: int, trained: int) -> StateBytes:
    """Return the bytes that one worker holds, on its device and its host, for weights, gradients and Adam's state.

    `weights` is the number of the model's weights, and `trained` the number of those that are trained.
    """
    if train.zero_stage == 0:  # fp32 weights, their gradients and Adam's two moments
        return StateBytes(device=_FP32 * (weights + 3 * trained), host=0)

    weight_bytes = 2 if train.precision == "bf16" else _FP32
    shard = trained / train.workers
    optimizer = 3 * _FP32 * shard  # master weights and Adam's two moments
    offloads = train.offload != "none"
    if train.zero_stage == 3:
        model = weight_bytes * weights / train.workers
        gradients = _FP32 * shard
        if not offloads:
            update_buffer = _FP32 * min(shard, _ZERO_3_GROUP)  # for the group of weights that is being updated
            return StateBytes(device=model + optimizer + gradients + update_buffer, host=0)
        host = optimizer + 2 * gradients  # one copy is summed into, and Adam reads the other
        if train.offload == "all":
            return StateBytes(device=0, host=host + model)
        return StateBytes(device=model, host=host)

    # Gradients are summed on the device even with offload: all of them at stage 1, and a shard at stage 2.
    device = weight_bytes * weights + _FP32 * (trained if train.zero_stage == 1 else shard)
    if offloads:  # the host also has a copy of the gradients, and the updated weights on their way back
        return StateBytes(device=device, host=optimizer + (_FP32 + weight_bytes) * shard)
    return StateBytes(device=device + optimizer, host=0)


def require_host_memory(train: ResolvedTrain, weights: int, trained: int) -> None:
    """Raise UserError if this node cannot hold what its workers offload, for which the system would kill them."""
    workers_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    needed = workers_here * state_bytes(train, weights, trained).host
    memory = psutil.virtual_memory().total
    if needed > memory:
        raise UserError(
            f"train.offload={train.offload} needs {needed / 1e9:.1f} GB of host memory on a node that has "
            f"{memory / 1e9:.1f} GB. Use more nodes or larger ones, or model.tuning=lora."
        )
