"""What the cluster has or can add."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import ray

from ordray.cluster import private_api
from ordray.cluster.local import LOCAL
from ordray.config.schema import Cluster
from ordray.errors import UserError


@dataclass(frozen=True)
class Resources:
    """Of one process."""

    cpus: float
    gpus: float = 0


@dataclass(frozen=True)
class Hardware:
    nodes: dict[Resources, int]
    """How many nodes of each size there are or can be."""

    @classmethod
    def of_cluster(cls, settings: Cluster) -> "Hardware":
        alive = Counter(_size(node["Resources"]) for node in ray.nodes() if node["Alive"])
        possible = Counter[Resources]()
        stated = [({"CPU": nodes.cpus, "GPU": nodes.gpus}, nodes.count) for nodes in settings.can_add]
        for resources, count in stated or ([] if os.environ.get(LOCAL) else private_api.node_types()):
            possible[_size(resources)] += count
        return cls(dict(alive | possible))

    @property
    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes)

    def holds(self, each: Resources) -> int:
        """How many such processes can run at once."""
        return sum(
            count * int(min(node.cpus / each.cpus, node.gpus / each.gpus if each.gpus else node.cpus / each.cpus))
            for node, count in self.nodes.items()
        )

    def divided(self, processes: int, gpus: float, most_cpus: int = 1 << 20) -> Resources:
        """The most CPUs that each of so many processes can have. With GPUs, those of the node go with its GPUs."""
        processes = self.holds(Resources(1, gpus)) if gpus else processes
        largest = min(most_cpus, int(max(node.cpus for node in self.nodes)))
        fitting = (cpus for cpus in range(largest, 1, -1) if self.holds(Resources(cpus, gpus)) >= max(processes, 1))
        return Resources(next(fitting, 1), gpus)

    def require(self, processes: int, each: Resources, keys: str) -> None:
        if (room := self.holds(each)) < processes:
            nodes = ", ".join(
                f"{count} × ({node.cpus:g} CPUs, {node.gpus:g} GPUs)" for node, count in self.nodes.items()
            )
            raise UserError(
                f"This needs {processes} × ({each.cpus:g} CPUs, {each.gpus:g} GPUs), and the cluster can never hold "
                f"more than {room}: its nodes are at most {nodes}. Lower {keys}, or use a larger cluster. "
                "If an autoscaler can add more, say so in cluster.can_add."
            )


def _size(resources: Mapping[str, float]) -> Resources:
    return Resources(resources.get("CPU", 0), resources.get("GPU", 0))


def restrict_to(each: Resources) -> None:
    """Keep this worker process to what Ray gave it. Call before DeepSpeed is imported."""
    if not each.gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
