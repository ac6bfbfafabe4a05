"""How the Train workers of a local cluster find each other."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class FileRendezvous(TorchConfig):
    """Through a file, since torch's TCP store listens on every interface."""

    folder: str | None = None

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: FileRendezvous) -> None:
        worker_group.execute(_join_group, f"{backend_config.folder}/{uuid.uuid4().hex}")


def _join_group(file: str) -> None:
    from ordray.training.group import join

    context = ray.train.get_context()
    gpu = ray.train.torch.get_device().index if ray.get_gpu_ids() else None
    join(context.get_world_rank(), context.get_world_size(), gpu, file)
