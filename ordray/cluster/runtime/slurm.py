"""One node of a Slurm job. `jobs/slurm.sbatch` runs this once on each node, with the ordray command as its arguments.

Every node runs Ray on the cores and GPUs that Slurm gave it. The first is the head, and also runs the command.
Ray is ended by process id, since `ray stop` would end other jobs' Ray on a shared node too.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

import psutil
import ray

from ordray import storage
from ordray.cluster.runtime import local, private_api, session
from ordray.environment import users_thread_limit
from ordray.errors import RunError

_START_SECONDS = 300
_FREE_PORTS = ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]


def main(command: list[str]) -> int:
    """Run this node's part of the job, and return its exit status.

    The first node starts Ray's head, waits for the others and runs the ordray `command`. Each other node joins the
    head, and ends when it does.
    """
    cpus = int(os.environ["SLURM_CPUS_ON_NODE"])
    gpus = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    host = os.environ["ORDRAY_HEAD_IP"]
    port = int(os.environ["RAY_GCS_SERVER_PORT"])
    with session.scratch_home("/tmp") as home:  # a short path, as it holds Ray's sockets
        # Ray's head is started with HOME set to `home`, so XDG_CACHE_HOME keeps the user's cache where it is.
        os.environ.update(RAY_TMPDIR=f"{home}/.job", XDG_CACHE_HOME=str(storage.user_cache().parent))
        os.environ.update(users_thread_limit())
        is_head = os.environ["SLURM_NODEID"] == "0"
        if not is_head:
            _wait_until(lambda: _is_listening(host, port), f"Ray's head has not answered at {host}:{port}")
            _outlast_sigterm()  # the command needs Ray until it has saved a checkpoint
            _join_head(host, port, [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--temp-dir={home}/.job"])
            return 0
        if nodes == 1:  # the workers then need no port that another machine can reach
            os.environ.update(local.workers_on_loopback(home))
        address_option = private_api.at_address(host)
        with session.head_node(home, num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **address_option):
            _wait_for_nodes(nodes)
            _outlast_sigterm()
            return _run(command)


def _outlast_sigterm() -> None:
    """Make this process survive SIGTERM, which the command gets too: it needs Ray until it has saved a checkpoint."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # the command would inherit SIG_IGN


def _wait_for_nodes(count: int) -> None:
    _wait_until(lambda: len(ray.nodes()) >= count, f"Not all {count} nodes have joined Ray")
    resources = [node["Resources"] for node in ray.nodes()]
    cpus = sum(of_node.get("CPU", 0) for of_node in resources)
    gpus = sum(of_node.get("GPU", 0) for of_node in resources)
    print(f"Ray runs on {count} node(s), with {cpus:g} CPUs and {gpus:g} GPUs", file=sys.stderr)


def _run(command: list[str]) -> int:
    """Run the command on this cluster, and return its exit status as a shell would."""
    variables = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "SLURM_NTASKS": "1"}  # not one of several ranks
    status = subprocess.call([sys.executable, "-P", "-m", "ordray", *command], env=os.environ | variables)
    if status < 0:  # minus the number of the signal that ended it
        return 128 - status
    return status


def _join_head(host: str, port: int, options: list[str]) -> None:
    """Run a Ray worker node for as long as the head answers. If Ray dies on this node, start it again."""
    start = ["ray", "start", "--block", f"--address={host}:{port}", *_FREE_PORTS, *options]
    variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    while _is_listening(host, port):
        with session.children_deaf_to_sigterm():
            node = psutil.Popen(start, env=variables, stdout=subprocess.DEVNULL)
        try:
            while node.poll() is None and _is_listening(host, port):
                time.sleep(1)
        finally:
            family = session.with_descendants([node])
            session.kill(family)
            psutil.wait_procs(family, timeout=5)


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=30).close()
    except OSError:
        return False
    return True


def _wait_until(condition: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RunError(f"{failure} after {_START_SECONDS} s. The job's nodes must reach each other on all ports.")
        time.sleep(0.2)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except RunError as error:
        sys.exit(f"ordray: {error}")
