"""What the cluster has or can add, and whether its nodes see the same files."""

import os
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ordray import storage
from ordray.config.schema import Cluster
from ordray.errors import UserError
from ordray.stages import private_ray
from ordray.stages.cluster import PRIVATE


@dataclass(frozen=True)
class Need:
    """Of one process."""

    cpus: float
    gpus: float = 0


@dataclass(frozen=True)
class Hardware:
    nodes: dict[Need, int]
    """How many nodes of each size there are or can be."""

    @classmethod
    def of_cluster(cls, settings: Cluster) -> "Hardware":
        alive = Counter(_size(node["Resources"]) for node in ray.nodes() if node["Alive"])
        possible = Counter[Need]()
        stated = [({"CPU": nodes.cpus, "GPU": nodes.gpus}, nodes.count) for nodes in settings.can_add]
        for resources, count in stated or ([] if os.environ.get(PRIVATE) else private_ray.node_types()):
            possible[_size(resources)] += count
        return cls(dict(alive | possible))

    @property
    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes)

    def holds(self, need: Need) -> int:
        """How many such processes can run at once."""
        return sum(
            count * int(min(node.cpus / need.cpus, node.gpus / need.gpus if need.gpus else node.cpus / need.cpus))
            for node, count in self.nodes.items()
        )

    def share(self, processes: int, gpus: float, most_cpus: int = 1 << 20) -> Need:
        """The most CPUs that each of so many processes can have. With GPUs, those of the node go with its GPUs."""
        processes = self.holds(Need(1, gpus)) if gpus else processes
        largest = min(most_cpus, int(max(node.cpus for node in self.nodes)))
        fitting = (cpus for cpus in range(largest, 1, -1) if self.holds(Need(cpus, gpus)) >= max(processes, 1))
        return Need(next(fitting, 1), gpus)

    def require(self, processes: int, need: Need, keys: str) -> None:
        if (room := self.holds(need)) < processes:
            nodes = ", ".join(
                f"{count} × ({node.cpus:g} CPUs, {node.gpus:g} GPUs)" for node, count in self.nodes.items()
            )
            raise UserError(
                f"This needs {processes} × ({need.cpus:g} CPUs, {need.gpus:g} GPUs), and the cluster can never hold "
                f"more than {room}: its nodes are at most {nodes}. Lower {keys}, or use a larger cluster. "
                "If an autoscaler can add more, say so in cluster.can_add."
            )


def _size(resources: Mapping[str, float]) -> Need:
    return Need(resources.get("CPU", 0), resources.get("GPU", 0))


def claim(need: Need) -> None:
    """Keep this worker process to what Ray gave it. Call before DeepSpeed is imported."""
    if not need.gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")


def require_shared(folders: dict[str, str], gpus: bool) -> None:
    """Refuse folders, named by their config keys, that another node does not see."""
    local = {key: folder for key, folder in folders.items() if not storage.is_remote(folder)}
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}
        for node in nodes
        if node["NodeID"] != here
    ]
    if not nodes:  # the autoscaler adds a first node for this, which the work needs anyway
        places = [{"num_cpus": 0.01, "num_gpus": 0.01 * gpus}]
    if not local or not places:
        return
    markers = {key: f"{folder}/.probe-{uuid.uuid4().hex}" for key, folder in local.items()}
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        probe = ray.remote(lambda: [key for key, marker in markers.items() if not os.path.exists(marker)])
        unseen = [key for keys in ray.get([probe.options(**place).remote() for place in places]) for key in keys]
    finally:
        for marker in markers.values():
            storage.remove(marker)
    if unseen:
        raise not_shared(unseen[0], local[unseen[0]])


def not_shared(key: str, folder: str) -> UserError:
    return UserError(
        f"{key} is {folder}, which other nodes of the cluster do not see. "
        f"Set {key} to s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or a folder that every node mounts."
    )
