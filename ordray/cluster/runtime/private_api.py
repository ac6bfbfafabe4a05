"""Every use of what Ray does not make public. Each has a test that fails if Ray changes it."""

import contextlib
import fnmatch
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
import yaml
from ray._private import ray_constants, utils, worker


class Scaling(NamedTuple):
    demands: list[tuple[dict[str, float], int]]
    """Each bundle of resources that waits for a node, with the number of such bundles."""
    pending_nodes: int
    failed_types: list[str]


def keep_to_loopback(kept: bool) -> None:
    """Set whether a cluster that this process starts listens only on loopback.

    Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it is imported, which may be long before a cluster is started.
    """
    ray_constants.ENABLE_RAY_CLUSTER = not kept


def is_kept_to_loopback() -> bool:
    return not ray_constants.ENABLE_RAY_CLUSTER


def cpu_count() -> int:
    """Return how many CPUs Ray would give a node here. No public function says so before the node has started."""
    return utils.get_num_cpus(override_docker_cpu_warning=True)


def at_address(ip: str) -> dict[str, str]:
    """Return the `ray.init` option that sets a node's IP address. Ray's default is that of the internet route."""
    return {"_node_ip_address": ip}


def skip_graceful_shutdown() -> None:
    """Have `ray.shutdown` kill the processes that `ray.init` started. It would give each a second to answer SIGTERM."""
    node = worker._global_node
    if node is None:
        return
    kill_all = node.kill_all_processes

    def kill_all_at_once(**options: Any) -> None:
        kill_all(**(options | {"allow_graceful": False}))

    node.kill_all_processes = kill_all_at_once


@contextlib.contextmanager
def raylet_unheard() -> Iterator[None]:
    """Keep Ray from printing its `(raylet)` lines on stdout during the block, as it does despite `log_to_driver=False`.

    They tell of each worker that ends, even Serve's controller at a clean stop. A real loss is raised as an error too.
    """
    was_enabled = worker._worker_logs_enabled
    worker._worker_logs_enabled = False
    try:
        yield
    finally:
        worker._worker_logs_enabled = was_enabled


def keep_replica_to_loopback() -> None:
    """Bind this Serve replica's gRPC port to loopback. Call it in the replica's constructor.

    After the constructor, Serve would open that port on every interface, unasked.
    """
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def scaling() -> Scaling:
    """Return the unmet demands and the pending and failed launches, which only the autoscaler's client reports.

    A cluster without an autoscaler has no launches.
    """
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    demands = []
    for demand in (*status.resource_demands.placement_group_demand, *status.resource_demands.ray_task_actor_demand):
        demands += [(dict(entry.bundle), entry.count) for entry in demand.bundles_by_count]
    return Scaling(
        demands=demands,
        pending_nodes=sum(launch.count for launch in status.pending_launches) + len(status.pending_nodes),
        failed_types=sorted({launch.ray_node_type_name for launch in status.failed_launches}),
    )


def autoscaling_config() -> dict[str, Any]:
    """Return the autoscaler's config without the head's node type, or {} if there is none.

    No API gives it, so a task on the head node reads the file that the autoscaler was started with.
    """
    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(_read_autoscaling_config)
    return ray.get(on_head.remote(ray.get_runtime_context().gcs_address))


def _read_autoscaling_config(address: str) -> dict[str, Any]:
    """Find the autoscaler process of the cluster at `address` on this node, and read its config file."""
    cluster_port = address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words = process.info["cmdline"] or []  # None for a process that may not be read
        options = dict(word.split("=", 1) for word in words if "=" in word)
        port = options.get("--gcs-address", "").rpartition(":")[2]
        if "--autoscaling-config" in options and port == cluster_port:
            working_folder = Path(process.info["cwd"] or "/")
            path = working_folder / Path(options["--autoscaling-config"]).expanduser()
            config = yaml.safe_load(path.read_text())
            if config:  # an empty file makes no autoscaler, though its process may take a while to end
                config["available_node_types"].pop(config["head_node_type"])
            return config
    return {}


def is_serve_running() -> bool:
    """Return whether Serve's controller exists. `serve.status()` cannot tell an idle Serve with no proxy from none."""
    return {"name": "SERVE_CONTROLLER_ACTOR", "namespace": "serve"} in ray.util.list_named_actors(all_namespaces=True)


def proxy_options(middleware: Callable[[], object], health_seconds: float) -> dict[str, Any]:
    """Return `serve.start` options that set its proxy's middleware and health check timeout, which have no argument."""
    variables = {
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{middleware.__module__}.{middleware.__name__}",
        "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(health_seconds),
    }
    return {"controller_options": {"runtime_env": {"env_vars": variables}}}


def without_tunes_keys(result: dict[str, Any]) -> dict[str, Any]:
    """Return what a trial reported, without what Tune adds to each result. No public name lists those keys."""
    from ray.tune.result import AUTO_RESULT_KEYS, DONE

    return {key: value for key, value in result.items() if key not in (*AUTO_RESULT_KEYS, DONE)}


def is_tune_snapshot(file_name: str) -> bool:
    """Return whether this file of an experiment's folder is one in which Tune lists its trials."""
    return fnmatch.fnmatch(file_name, "experiment_state-*.json")


def merged_tune_snapshots(snapshots: list[bytes]) -> tuple[bytes, dict[str, dict[str, Any]]]:
    """Join Tune's snapshots, given from the oldest on. Returns the joint one, and each trial's last result by name.

    Of the trials whose configs have one `name`, the last is kept. Tune can add trials to an experiment only by
    restoring its searcher too.
    """
    joint: dict[str, Any] = {}
    entries = {}
    last_results = {}
    for snapshot in snapshots:
        try:
            joint = json.loads(snapshot)
        except ValueError:  # Tune does not write it atomically, so a killed job may leave a part
            continue
        for state, metadata in joint["trial_data"]:
            name = json.loads(state)["config"]["name"]
            entries[name] = [state, metadata]
            last_results[name] = json.loads(metadata)["last_result"]
    return json.dumps(joint | {"trial_data": list(entries.values())}).encode(), last_results
