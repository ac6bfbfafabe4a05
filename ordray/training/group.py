"""The process group of a run's ranks."""

import os
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ordray.models.process import can_use_gpu, tune_process

T = TypeVar("T")


def join(rank: int, ranks: int, gpu: int | None, file: str | None) -> None:
    """Join a group of ranks on one machine, through a file; a lone rank needs none."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(rank if gpu is None else gpu))
    store = dist.FileStore(file, ranks) if file else dist.HashStore()
    dist.init_process_group("gloo" if gpu is None else "nccl", store=store, rank=rank, world_size=ranks)


def start_rank(threads: int, on_gpu: bool) -> torch.device:
    """Set this process up to train, and give its device. Outside a group it makes one, which later trials use again."""
    tune_process(threads, on_gpu := can_use_gpu(on_gpu))
    if not dist.is_initialized():
        join(0, 1, 0 if on_gpu else None, None)
    if not on_gpu:
        return torch.device("cpu")
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    return device


def summed(values: torch.Tensor) -> torch.Tensor:
    """Over all ranks, in place."""
    if dist.get_world_size() > 1:
        dist.all_reduce(values)
    return values


def of_all_ranks(value: T) -> list[T]:
    """Each rank's value."""
    values: list[Any] = [value] * dist.get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def of_any_rank(value: T | None) -> T | None:
    """The first rank's value that is not None."""
    return next((each for each in of_all_ranks(value) if each is not None), None)
