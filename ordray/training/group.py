"""The process group of a run's ranks, and the collectives that the loop uses."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ordray.models.process import can_use_gpu, tune_process

T = TypeVar("T")


def join(rank: int, ranks: int, gpu: int | None, file: str | None) -> None:
    """Join a group of ranks on one machine, through a file; a lone rank needs none."""
    if gpu is None:
        backend = "gloo"
        local_rank = rank
    else:
        backend = "nccl"
        local_rank = gpu  # DeepSpeed takes it for the device's index
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(local_rank))
    store = dist.FileStore(file, ranks) if file else dist.HashStore()
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks)


def start_rank(threads: int, on_gpu: bool) -> torch.device:
    """Set this process up to train, and return its device.

    A process that is in no group starts a group of one, which later trials reuse.
    """
    on_gpu = can_use_gpu(on_gpu)
    tune_process(threads, on_gpu)
    if not dist.is_initialized():
        join(rank=0, ranks=1, gpu=0 if on_gpu else None, file=None)
    if not on_gpu:
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


def leave_group() -> None:
    """End this process's group, if it has one, so that DeepSpeed keeps no reference to it."""
    deepspeed = sys.modules.get("deepspeed")  # a solved head never imports it
    if deepspeed and deepspeed.comm.is_initialized():
        deepspeed.comm.destroy_process_group()
    elif dist.is_initialized():
        dist.destroy_process_group()


def all_reduce_sum(values: torch.Tensor) -> torch.Tensor:
    """Sum `values` over all ranks in place, and return it."""
    if dist.get_world_size() > 1:
        dist.all_reduce(values)
    return values


def all_reduce_named(counts: Mapping[str, float], names: Sequence[str], values: torch.Tensor) -> dict[str, float]:
    """Sum host counts and named device values over all ranks, in one all-reduce."""
    sums = all_reduce_sum(torch.cat([values.new_tensor(list(counts.values())), values]))
    return dict(zip((*counts, *names), sums.tolist(), strict=True))


def all_gather(value: T) -> list[T]:
    """Return every rank's `value`, in the order of the ranks."""
    values: list[Any] = [value] * dist.get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def first_of_any_rank(value: T | None) -> T | None:
    """Return the `value` of the lowest rank on which it is not None, or None. All ranks must call it."""
    return next((other for other in all_gather(value) if other is not None), None)
