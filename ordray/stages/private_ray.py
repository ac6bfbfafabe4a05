"""Every use of Ray's private API. Each has a test that fails if Ray changes it."""

from typing import Any

import ray
from ray._private import ray_constants, state


def keep_to_loopback(wanted: bool) -> None:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it is imported, maybe long before a cluster is started."""
    ray_constants.ENABLE_RAY_CLUSTER = not wanted


def is_kept_to_loopback() -> bool:
    return not ray_constants.ENABLE_RAY_CLUSTER


def node_types() -> list[tuple[dict[str, Any], int]]:
    """The resources of each kind of node that the autoscaler may run, and how many. No public API tells."""
    config = state.state.get_cluster_config() if ray.is_initialized() else None
    groups = config.node_group_configs if config else ()
    return [(dict(group.resources), group.max_count if group.max_count >= 0 else 1000) for group in groups]
