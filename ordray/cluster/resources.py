"""The hardware that a running cluster has or can add, and keeping a worker to its own resources."""

import os

import ray

from ordray.cluster import private_api
from ordray.config.schema import Cluster
from ordray.environment import LOCAL, collect_garbage_rarely
from ordray.planning.hardware import Hardware, Resources


def cluster_hardware(settings: Cluster) -> Hardware:
    """Return the live nodes of the connected cluster, and those that its autoscaler can add."""
    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config = {} if settings.can_add or os.environ.get(LOCAL) else private_api.autoscaling_config()
    return Hardware.of(living, config, settings)


def restrict_to(resources: Resources) -> None:
    """Keep this worker process to what Ray gave it. Call before DeepSpeed is imported."""
    collect_garbage_rarely()
    if not resources.gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
