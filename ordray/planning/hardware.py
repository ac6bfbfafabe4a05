"""The nodes that a cluster has or can add, and whether a job fits them. A dry run and a real one both ask here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.config.schema import Cluster
from ordray.errors import UserError
from ordray.planning.fitting import fit, frozen_models
from ordray.planning.nodes import GpuNodes, read_cluster_file
from ordray.runs.inputs import Inputs


@dataclass(frozen=True)
class Resources:
    """Of one process."""

    cpus: float
    gpus: float = 0


@dataclass(frozen=True)
class Hardware:
    nodes: dict[Resources, int]
    """How many nodes of each size there are or can be."""
    gpu_nodes: list[GpuNodes] = field(default_factory=list)

    @classmethod
    def stated(cls, settings: Cluster) -> "Hardware | None":
        """The nodes of `cluster.can_add`, else of `cluster.file`. None if neither is set."""
        if settings.can_add:
            return cls.of([], {}, settings)
        if not settings.file:
            return None
        config = read_cluster_file(settings.file)
        hardware = cls.of([], config, settings)
        # Ray asks the cloud for the resources that a file leaves out, so then the nodes' sizes are not known.
        has_sizes = all("CPU" in kind.get("resources", {}) for kind in config["available_node_types"].values())
        return hardware if has_sizes else cls({}, hardware.gpu_nodes)

    @classmethod
    def of(cls, living: list[Mapping[str, float]], config: Mapping[str, Any], settings: Cluster) -> "Hardware":
        """From the resources of the nodes that there are, and the autoscaler's config."""
        most, possible = int(config.get("max_workers", 1 << 20)), Counter[Resources]()
        gpu_nodes: list[GpuNodes] = []
        for nodes in settings.can_add:
            possible[Resources(nodes.cpus, nodes.gpus)] += nodes.count
            if nodes.gpus:
                gpu_nodes.append(GpuNodes(nodes.gpus, nodes.count, nodes.gpu_memory_gb))
        for name, kind in config.get("available_node_types", {}).items():
            count = 1 if name == config.get("head_node_type") else min(int(kind.get("max_workers", most)), most)
            resources = kind.get("resources", {})
            possible[_size(resources)] += count
            if _size(resources).gpus and count:
                gpu_nodes.append(GpuNodes.of(resources, count, kind.get("node_config", {}).get("InstanceType", "")))
        sizes = {nodes.gpus for nodes in gpu_nodes} | {0}
        gpu_nodes += [GpuNodes.of(each, 1) for each in living if each.get("GPU", 0) not in sizes]
        return cls(dict(Counter(map(_size, living)) | possible), gpu_nodes)

    def sizing(self, inputs: Inputs) -> dict[str, object]:
        """What `auto` means for the workers, the ZeRO stage and the scorers' GPUs. It refuses what cannot fit."""
        if not inputs.runs:
            return self.sizing_to_score(inputs.config, list(inputs.models))
        sizing = self._fit(inputs.runs, [name for name in frozen_models(inputs.runs) if name in inputs.models], True)
        self.require_workers([resolve(config, self.has_gpus, sizing=sizing) for config in inputs.runs])
        return sizing

    def sizing_to_score(self, config: LocatedConfig, models: list[str], together: bool = False) -> dict[str, object]:
        """`together` says that a process holds all the models at once."""
        return self._fit([config], models, False, together)

    def _fit(
        self, configs: Sequence[LocatedConfig], frozen: list[str], trains: bool, together: bool = False
    ) -> dict[str, object]:
        is_asked = trains and any(config.train.workers == "auto" for config in configs)
        if not self.has_gpus or not (is_asked or all(nodes.gigabytes for nodes in self.gpu_nodes)):
            return {}
        found = fit(configs, frozen, self.gpu_nodes, trains, together)
        if found.faults:
            raise UserError(" ".join(found.faults))
        return found.settings

    @property
    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes)

    def holds(self, each: Resources) -> int:
        """How many such processes can run at once."""
        return sum(
            count * int(min(node.cpus / each.cpus, node.gpus / each.gpus if each.gpus else node.cpus / each.cpus))
            for node, count in self.nodes.items()
        )

    def resources_for(self, processes: int, gpus: float, most_cpus: int = 1 << 20) -> Resources:
        """The most CPUs that each of so many processes can have. With GPUs, those of the node go with its GPUs."""
        processes = self.holds(Resources(1, gpus)) if gpus else processes
        largest = min(most_cpus, int(max(node.cpus for node in self.nodes)))
        fitting = (cpus for cpus in range(largest, 1, -1) if self.holds(Resources(cpus, gpus)) >= max(processes, 1))
        return Resources(next(fitting, 1), gpus)

    def require_workers(self, configs: Sequence[ResolvedConfig]) -> None:
        """Refuse runs whose workers can never all be placed. Each trial of a sweep is given what the largest needs."""
        workers, gpus = max(each.train.workers for each in configs), max(each.train.gpus for each in configs)
        self.require(workers, Resources(1, gpus), "train.workers or train.gpus")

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
    return Resources(float(resources.get("CPU", 0)), float(resources.get("GPU", 0)))
