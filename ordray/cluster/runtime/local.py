"""A private Ray cluster for one command, which listens only on loopback and leaves nothing running."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import ray

from ordray import storage
from ordray.cluster.runtime import private_api, session
from ordray.environment import LOCAL, RENDEZVOUS, environment, users_thread_limit
from ordray.logs import log
from ordray.planning.nodes import GpuNodes

_MAX_FOLDER_BYTES = 38  # a socket's path has 107 bytes, of which Ray adds up to 69

private_gpus: list[GpuNodes] = []
"""The GPUs of the private cluster that is running, as measured when it started."""


@contextlib.contextmanager
def local_cluster(dashboard: bool) -> Iterator[None]:
    """Start a private cluster on this machine and connect to it, for the duration of the block."""
    log.info("Starting a private Ray cluster")
    with session.scratch_home() as home:
        settings = _private_environment(home, dashboard)
        was_on_loopback = private_api.is_kept_to_loopback()
        private_api.keep_to_loopback(True)
        try:
            cpus = allowed_cpus()
            with environment(settings), session.head_node(home, include_dashboard=dashboard, num_cpus=cpus) as context:
                if dashboard:
                    log.info("Ray dashboard: http://%s", context.dashboard_url)
                if ray.cluster_resources().get("GPU"):
                    private_gpus.extend(_measure_gpus())
                yield
        finally:
            private_gpus.clear()
            private_api.keep_to_loopback(was_on_loopback)


def _private_environment(home: str, dashboard: bool) -> dict[str, str]:
    """Return the environment variables for a private cluster whose processes have the scratch folder `home` as home."""
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return {
        LOCAL: "1",
        "XDG_CACHE_HOME": str(storage.user_cache().parent),  # the user's own, not one in `home`
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the node on 127.0.0.1
        "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH") or _token_path(),
        "RAY_TMPDIR": _folder_for_sockets(),
        "RAY_worker_niceness": "0",
        "RAY_enable_metrics_collection": str(int(dashboard)),  # only the dashboard reads them
        "no_proxy": f"127.0.0.1,localhost,{unproxied}".rstrip(","),
        **workers_on_loopback(home),
        **users_thread_limit(),
    }


def workers_on_loopback(folder: str) -> dict[str, str]:
    """Return the environment variables under which training workers open no port that another machine can reach."""
    interfaces = psutil.net_if_addrs().items()
    loopback = next(name for name, addresses in interfaces if any(ip.address == "127.0.0.1" for ip in addresses))
    return {RENDEZVOUS: folder, "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}


def allowed_cpus() -> int:
    """Return the number of CPUs that this process may use.

    Ray notices a container's CPU quota, but not the affinity that Slurm or `taskset` sets.
    """
    return min(private_api.cpu_count(), len(os.sched_getaffinity(0)))


def gpus_of_this_machine() -> list[GpuNodes]:
    """Describe this machine as one node whose GPUs are like its least, or as none if torch can use no GPU."""
    from ordray.models import process  # imports torch

    memories = process.gpu_gigabytes()
    if not memories:
        return []
    return [GpuNodes(gpus=len(memories), count=1, gigabytes=min(memories), has_bf16=not process.emulates_bf16())]


def _measure_gpus() -> list[GpuNodes]:
    """Describe the new cluster's GPUs, and warn if torch cannot use them.

    A worker looks, so that CUDA is never initialised in the user's process, which could then no longer fork.
    """

    def look() -> tuple[list[GpuNodes], str | None]:
        from ordray.models.process import driver_problem

        return gpus_of_this_machine(), driver_problem()

    on_all_gpus = ray.remote(num_cpus=0, num_gpus=ray.cluster_resources()["GPU"], max_calls=1)
    gpus, fault = ray.get(on_all_gpus(look).remote())
    if fault:
        log.warning("%s Continuing on the CPU", fault)
    return gpus


def _folder_for_sockets() -> str:
    """Return the temporary folder for Ray, or /tmp if its path is too long for a socket or is not ASCII."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(folder)) <= _MAX_FOLDER_BYTES and folder.isascii():
        return folder
    log.info("Ray's logs and sockets are in /tmp/ray, as it cannot use a path like %s", folder)
    return "/tmp"


def _token_path() -> str:
    """Return the path of the user's Ray authentication token, after creating the token if there is none."""
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(os.urandom(32).hex())
    return str(path)
