"""The hardware that a running cluster has or can add, and keeping a worker to its own resources."""

import os

import ray

from ordray.cluster import private_api
from ordray.cluster.local import allowed_cpus
from ordray.config.schema import Cluster
from ordray.environment import LOCAL, collect_garbage_rarely
from ordray.planning.hardware import Hardware, Resources
from ordray.planning.nodes import GpuNodes


def cluster_hardware(settings: Cluster) -> Hardware:
    """Return the live nodes of the connected cluster, and those that its autoscaler can add; else this machine."""
    if not ray.is_initialized():
        from ordray.models.process import gpu_gigabytes

        gpus = gpu_gigabytes()
        return Hardware({Resources(allowed_cpus(), len(gpus)): 1}, [GpuNodes(1, 1, size) for size in gpus])
    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config = {} if settings.can_add or os.environ.get(LOCAL) else private_api.autoscaling_config()
    return Hardware.of(living, config, settings)


def restrict_to(resources: Resources) -> None:
    """Keep this worker process to what Ray gave it. Call before DeepSpeed is imported."""
    collect_garbage_rarely()
    if not resources.gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
