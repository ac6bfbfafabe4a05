"""The rendezvous by which Ray Train workers form a process group."""

import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig

from ordray.environment import collect_garbage_rarely


def over_tcp() -> Any:
    """Return the `TorchConfig` with which workers on any nodes meet, through torch's TCP store."""
    from ray.train.torch import TorchConfig  # imports torch

    class GlooWithoutCuda(TorchConfig().backend_cls):  # type: ignore[misc]
        """Ray's torch backend, but with Gloo if some worker cannot use CUDA.

        Ray picks NCCL for workers with GPUs. If torch cannot use those, NCCL fails before a worker can say why.
        """

        def on_start(self, worker_group: Any, config: Any) -> None:
            if not all(worker_group.execute(_has_cuda)):
                config = replace(config, backend="gloo")
            super().on_start(worker_group, config)

    class OverTcp(TorchConfig):
        backend_cls = GlooWithoutCuda

    return OverTcp()


def _has_cuda() -> bool:
    from ordray.models.process import has_cuda

    return has_cuda()


@dataclass
class ThroughFile(BackendConfig):
    """The backend config with which workers on one machine meet through a file in `folder`, and open no port."""

    folder: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: ThroughFile) -> None:
        worker_group.execute(_join_group, f"{backend_config.folder}/{uuid.uuid4().hex}")


def _join_group(file: str) -> None:
    """Join this Ray Train worker to the process group that meets through `file`."""
    collect_garbage_rarely()
    from ordray.training.group import join

    context = ray.train.get_context()
    join(rank=context.get_world_rank(), ranks=context.get_world_size(), gpu=_gpu_index(), file=file)


def _gpu_index() -> int | None:
    """Return torch's index of this worker's GPU, or None if it has none."""
    if not ray.get_gpu_ids():
        return None
    from ray.train.torch import get_device

    return get_device().index
