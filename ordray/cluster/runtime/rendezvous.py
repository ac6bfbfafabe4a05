"""The rendezvous by which Ray Train workers form a process group."""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ordray.environment import collect_garbage_rarely


def trainer(scratch: str | None) -> Callable[..., Any]:
    """Return a Ray Train trainer's constructor, whose workers meet through a file in `scratch`, or else over TCP.

    A local cluster uses the file, since torch's TCP store listens on every interface. That also spares the host and the
    controller an import of torch.
    """
    if scratch:
        return functools.partial(DataParallelTrainer, backend_config=_FileBackendConfig(scratch))
    from ray.train.torch import TorchConfig, TorchTrainer

    class GlooWithoutCuda(TorchConfig().backend_cls):  # type: ignore[misc]
        """Ray's torch backend, but with Gloo if some worker cannot use CUDA.

        Ray picks NCCL for workers with GPUs. If torch cannot use those, NCCL fails before a worker can say why.
        """

        def on_start(self, worker_group: Any, config: Any) -> None:
            has_cuda = all(worker_group.execute(_has_cuda))
            super().on_start(worker_group, config if has_cuda else replace(config, backend="gloo"))

    class OverTcp(TorchConfig):
        backend_cls = GlooWithoutCuda

    return functools.partial(TorchTrainer, torch_config=OverTcp())


def _has_cuda() -> bool:
    from ordray.models.process import has_cuda

    return has_cuda()


@dataclass
class _FileBackendConfig(BackendConfig):
    folder: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _FileBackendConfig) -> None:
        worker_group.execute(_join_group, f"{backend_config.folder}/{uuid.uuid4().hex}")


def _join_group(file: str) -> None:
    """Join this Ray Train worker to the process group that meets through `file`."""
    collect_garbage_rarely()
    from ordray.training.group import join

    context = ray.train.get_context()
    join(context.get_world_rank(), context.get_world_size(), _gpu_index() if ray.get_gpu_ids() else None, file)


def _gpu_index() -> int | None:
    from ray.train.torch import get_device

    return get_device().index
