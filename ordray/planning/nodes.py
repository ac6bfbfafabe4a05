"""The GPUs that a cluster has or can add, as far as their kind is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ordray import storage
from ordray.config import override, yaml_text
from ordray.config.resolved import LocatedConfig
from ordray.errors import UserError


class Gpu(NamedTuple):
    gigabytes: float
    """Memory that a program can use."""
    teraflops: float
    """The maker's peak TFLOP/s for dense 16-bit arithmetic."""
    has_bf16: bool = True
    """False before Ampere, where bf16 is emulated and the fast attention kernels refuse it."""


# Keyed by Ray's accelerator names. A plain `A100` is left out, because it may have 40 GB or 80.
GPUS = {
    "T4": Gpu(15.6, 65, has_bf16=False),
    "L4": Gpu(23.6, 121),
    "A10G": Gpu(23.6, 70),
    "L40S": Gpu(47.6, 362),
    "A100-40G": Gpu(42.3, 312),
    "A100-80G": Gpu(84.9, 312),
    "H100": Gpu(84.9, 989),
    "H200": Gpu(150.0, 989),
}
_EC2_GPUS = {"g4dn": "T4", "g5": "A10G", "g6": "L4", "g6e": "L40S", "p4d": "A100-40G", "p4de": "A100-80G"}
_EC2_GPUS |= {"p5": "H100", "p5e": "H200", "p5en": "H200"}


@dataclass(frozen=True)
class GpuNodes:
    gpus: float
    """Number of GPUs on each node."""
    count: int
    gigabytes: float | None = None
    """Usable memory of each GPU; None if unknown."""
    teraflops: float | None = None
    has_bf16: bool = True

    @classmethod
    def of(cls, resources: Mapping[str, Any], count: int, instance_type: str = "") -> "GpuNodes":
        """Describe `count` nodes, identifying their GPU by EC2 instance type, else by Ray's accelerator resource."""
        gpus = float(resources.get("GPU", 0))
        names = [key.removeprefix("accelerator_type:") for key in resources]
        family = instance_type.partition(".")[0]
        for name in (_EC2_GPUS.get(family), *names):
            if name in GPUS:
                return cls(gpus, count, *GPUS[name])
        return cls(gpus, count, has_bf16="V100" not in names)  # which comes in two sizes


def with_supported_precision(config: LocatedConfig, nodes: Sequence[GpuNodes]) -> LocatedConfig:
    """Return the config, with fp32 for `train.precision=auto` if some GPU has no bf16."""
    if config.train.precision == "auto" and not all(node.has_bf16 for node in nodes):
        return override(config, {"train.precision": "fp32"})
    return config


def read_cluster_file(path: str) -> dict[str, Any]:
    """Read the autoscaler's config from the YAML file that `ray up` takes."""
    with storage.explaining_failure(path):
        document = yaml_text.parse(storage.read_bytes(path), path)
    if not isinstance(document, dict) or not isinstance(document.get("available_node_types"), dict):
        raise UserError(f"cluster.file: {path} has no available_node_types. Give the file for `ray up`.")
    return document
