"""The nodes that a cluster has or can add, and whether a job fits them. Dry runs and real runs share this code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ordray.config.resolved import LocatedConfig, Precision, ResolvedConfig, resolve
from ordray.config.schema import Cluster
from ordray.errors import UserError
from ordray.planning.fitting import Cut, fit, frozen_models
from ordray.planning.nodes import GpuNodes, read_cluster_file, with_supported_precision
from ordray.runs.inputs import Inputs

_UNLIMITED = 1 << 20


@dataclass(frozen=True)
class Resources:
    """The CPUs and GPUs that one process needs, or that one node has."""

    cpus: float
    gpus: float = 0

    def holds(self, needs: "Resources") -> int:
        """Return how many processes with these needs fit a node of this size."""
        by_cpus = int(self.cpus / needs.cpus)
        if needs.gpus == 0:
            return by_cpus
        return min(by_cpus, int(self.gpus / needs.gpus))


@dataclass(frozen=True)
class Hardware:
    nodes: dict[Resources, int]
    """Number of nodes of each size that the cluster has or can add. Empty if their sizes are unknown."""
    gpu_nodes: list[GpuNodes] = field(default_factory=list)

    @classmethod
    def stated(cls, settings: Cluster) -> "Hardware | None":
        """Return the nodes that `cluster.can_add` describes, else `cluster.file`; None if neither is set."""
        if settings.can_add:
            return cls.of([], {}, settings)
        if not settings.file:
            return None
        config = read_cluster_file(settings.file)
        hardware = cls.of([], config, settings)
        # Ray asks the cloud for the resources that a file leaves out, so then the nodes' sizes are not known.
        has_sizes = all("CPU" in kind.get("resources", {}) for kind in config["available_node_types"].values())
        if has_sizes:
            return hardware
        return cls({}, hardware.gpu_nodes)

    @classmethod
    def of(cls, live_nodes: list[Mapping[str, float]], config: Mapping[str, Any], settings: Cluster) -> "Hardware":
        """Return the nodes that the cluster has or can add.

        They come from the live nodes' Ray resources, the autoscaler's `config`, and the user's `cluster.can_add`.
        """
        limit = int(config.get("max_workers", _UNLIMITED))
        possible = Counter[Resources]()
        gpu_nodes: list[GpuNodes] = []
        for nodes in settings.can_add:
            possible[Resources(nodes.cpus, nodes.gpus)] += nodes.count
            if nodes.gpus:
                gpu_nodes.append(GpuNodes(nodes.gpus, nodes.count, nodes.gpu_memory_gb))
        for name, kind in config.get("available_node_types", {}).items():
            if name == config.get("head_node_type"):
                count = 1
            else:
                count = min(int(kind.get("max_workers", limit)), limit)
            resources = kind.get("resources", {})
            possible[_node_resources(resources)] += count
            if _node_resources(resources).gpus and count:
                gpu_nodes.append(GpuNodes.of(resources, count, kind.get("node_config", {}).get("InstanceType", "")))
        # A live node with as many GPUs as a known type is taken to be of that type, and is counted already.
        known_gpu_counts = {nodes.gpus for nodes in gpu_nodes}
        for node in live_nodes:
            gpus = node.get("GPU", 0)
            if gpus != 0 and gpus not in known_gpu_counts:
                gpu_nodes.append(GpuNodes.of(node, 1))
        living = Counter(map(_node_resources, live_nodes))
        return cls(dict(living | possible), gpu_nodes)  # for each size, the larger count

    def sizing(self, inputs: Inputs) -> dict[str, object]:
        """Return values for `auto` in the workers, ZeRO stage and scoring GPUs. Raise UserError if nothing fits."""
        if not inputs.runs:
            return self.sizing_to_score(inputs.config, list(inputs.models))
        sizing = self._fit(inputs.runs, [cut for cut in frozen_models(inputs.runs) if cut.name in inputs.models], True)
        self.require_workers([resolve(config, self.has_gpus, sizing=sizing) for config in inputs.runs])
        return sizing

    def sizing_to_score(self, config: LocatedConfig, models: list[str], together: bool = False) -> dict[str, object]:
        """Return `sizing` for a job that only scores. With `together`, one process holds all the models at once."""
        return self._fit([config], list(map(Cut, models)), False, together)

    def _fit(
        self, configs: Sequence[LocatedConfig], frozen: list[Cut], trains: bool, together: bool = False
    ) -> dict[str, object]:
        """Return the settings that `fit` chooses for these GPUs, or raise its faults as a UserError.

        The result is empty without GPUs, or if their memory is unknown and no run has `train.workers=auto`.
        """
        has_auto_workers = trains and any(config.train.workers == "auto" for config in configs)
        if not self.has_gpus or not (has_auto_workers or all(nodes.gigabytes for nodes in self.gpu_nodes)):
            return {}
        fitted = fit(configs, frozen, self.gpu_nodes, trains, together)
        if fitted.faults:
            raise UserError(" ".join(fitted.faults))
        return fitted.settings

    @property
    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes)

    def precision(self, config: LocatedConfig) -> Precision:
        """Return the config's precision on this hardware."""
        return resolve(with_supported_precision(config, self.gpu_nodes), self.has_gpus).train.precision

    def holds(self, needs: Resources) -> int:
        """Return how many processes with these needs can run at once."""
        return sum(count * node.holds(needs) for node, count in self.nodes.items())

    def resources_for(self, processes: int, gpus: float, most_cpus: int = _UNLIMITED) -> Resources:
        """Return one process's resources, with the most CPUs at which `processes` of them still fit at once.

        With GPUs, `processes` is ignored: a node's CPUs are divided among as many processes as its GPUs can hold.
        """
        if gpus:
            processes = self.holds(Resources(1, gpus))
        largest = min(most_cpus, int(max(node.cpus for node in self.nodes)))
        fitting = (cpus for cpus in range(largest, 1, -1) if self.holds(Resources(cpus, gpus)) >= max(processes, 1))
        return Resources(next(fitting, 1), gpus)

    def require_workers(self, configs: Sequence[ResolvedConfig]) -> None:
        """Raise UserError if a run's workers can never all be placed. Every trial gets what the largest needs."""
        workers = max(run.train.workers for run in configs)
        gpus = max(run.train.gpus for run in configs)
        self.require(workers, Resources(1, gpus), "train.workers or train.gpus")

    def require(self, processes: int, needs: Resources, keys: str) -> None:
        """Raise UserError if this many processes can never run at once. `keys` names the settings to lower."""
        capacity = self.holds(needs)
        if capacity < processes:
            nodes = ", ".join(
                f"{count} × ({node.cpus:g} CPUs, {node.gpus:g} GPUs)" for node, count in self.nodes.items()
            )
            raise UserError(
                f"This needs {processes} × ({needs.cpus:g} CPUs, {needs.gpus:g} GPUs), and the cluster can never hold "
                f"more than {capacity}: its nodes are at most {nodes}. Lower {keys}, or use a larger cluster. "
                "If an autoscaler can add more, say so in cluster.can_add."
            )


def _node_resources(resources: Mapping[str, float]) -> Resources:
    return Resources(float(resources.get("CPU", 0)), float(resources.get("GPU", 0)))
