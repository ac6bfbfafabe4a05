"""The process group of a run's ranks."""

import os

import torch
import torch.distributed as dist

from ordray.models.process import tune_process


def device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def meet(rank: int, ranks: int, gpu: int | None, file: str | None) -> None:
    """Join a group of ranks on one machine, through a file; a lone rank needs none."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(rank if gpu is None else gpu))
    store = dist.FileStore(file, ranks) if file else dist.HashStore()
    dist.init_process_group("gloo" if gpu is None else "nccl", store=store, rank=rank, world_size=ranks)


def prepare(threads: int) -> None:
    """Set this process up to train. Outside a group it makes one of its own, which later trials use again."""
    tune_process(threads)
    if not dist.is_initialized():
        meet(0, 1, 0 if torch.cuda.is_available() else None, None)
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def summed(values: torch.Tensor) -> torch.Tensor:
    """Over all ranks, in place."""
    if dist.get_world_size() > 1:
        dist.all_reduce(values)
    return values
