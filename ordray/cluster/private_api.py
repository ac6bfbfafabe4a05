"""Every use of what Ray does not make public. Each has a test that fails if Ray changes it."""

from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private import ray_constants


def keep_to_loopback(kept: bool) -> None:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it is imported, maybe long before a cluster is started."""
    ray_constants.ENABLE_RAY_CLUSTER = not kept


def is_kept_to_loopback() -> bool:
    return not ray_constants.ENABLE_RAY_CLUSTER


def node_types() -> list[tuple[dict[str, float], int]]:
    """The resources of each kind of node that the autoscaler may add, and how many.

    No API tells, so this reads the file that the autoscaler's process on the head was started with.
    """
    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(_autoscaling_config)
    config = ray.get(on_head.remote(ray.get_runtime_context().gcs_address))
    most = config.get("max_workers", 1 << 20)
    kinds = config.get("available_node_types", {}).values()
    return [(kind.get("resources", {}), min(kind.get("max_workers", most), most)) for kind in kinds]


def _autoscaling_config(address: str) -> dict[str, Any]:
    for process in psutil.process_iter(["cmdline", "cwd"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        port = options.get("--gcs-address", "").rpartition(":")[2]
        if "--autoscaling-config" in options and port == address.rpartition(":")[2]:
            path = Path(process.info["cwd"] or "/", Path(options["--autoscaling-config"]).expanduser())
            config = yaml.safe_load(path.read_text())
            config["available_node_types"].pop(config["head_node_type"])
            return config
    return {}
