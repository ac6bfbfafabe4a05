"""The hardware that a running cluster has or can add, and keeping a worker to its own resources."""

import os
from dataclasses import replace
from typing import Any

import ray

from ordray.cluster.runtime import private_api
from ordray.cluster.runtime.local import allowed_cpus, gpus_of_this_machine, private_gpus
from ordray.config.schema import Cluster
from ordray.environment import LOCAL, collect_garbage_rarely
from ordray.planning.hardware import Hardware, Resources


def cluster_hardware(settings: Cluster) -> Hardware:
    """Return the live nodes of the connected cluster, and those that its autoscaler can add; else this machine."""
    if not ray.is_initialized():
        gpu_nodes = gpus_of_this_machine()
        this_machine = Resources(allowed_cpus(), sum(node.gpus for node in gpu_nodes))
        return Hardware({this_machine: 1}, gpu_nodes)

    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    no_autoscaler: dict[str, Any] = {}
    if settings.can_add:  # the user lists the nodes that can be added, so the autoscaler is not asked
        return Hardware.of(living, no_autoscaler, settings)
    is_private_cluster = bool(os.environ.get(LOCAL))  # one that this command started on this machine
    if not is_private_cluster:
        return Hardware.of(living, private_api.autoscaling_config(), settings)

    hardware = Hardware.of(living, no_autoscaler, settings)
    # Ray gives only a GPU's name, which seldom tells its memory, so the measured GPUs come first.
    return replace(hardware, gpu_nodes=list(private_gpus) or hardware.gpu_nodes)


def restrict_to(resources: Resources) -> None:
    """Keep this worker process to what Ray gave it. Call before DeepSpeed is imported."""
    collect_garbage_rarely()
    if not resources.gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
