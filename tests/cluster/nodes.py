"""Ray nodes on this machine, each started by a command of its own and ended by process id."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from processes import Command, environment

ADDRESS = "127.0.0.1:6379"
_FAKE = "ray.autoscaler._private.fake_multi_node.node_provider"
_NODES = """
import json, logging, ray
ray.init("127.0.0.1:6379", logging_level=logging.ERROR)
print("Nodes:", json.dumps([node["Resources"] for node in ray.nodes() if node["Alive"]]))
"""


class Cluster(contextlib.ExitStack):
    """A head started by cluster.yaml's own command, in an installed copy. With `node_types`, the autoscaler runs."""

    def __init__(self, installed, folder, node_types=None, **more):
        super().__init__()
        self.installed, self.folder, self.node_types, self.more = installed, folder, node_types, more

    def __enter__(self):
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        home = self.enter_context(tempfile.TemporaryDirectory(prefix="ray"))  # short, as it holds sockets
        Path(home, "ordray").symlink_to(self.installed.project)
        Path(home, "ray_bootstrap_config.yaml").write_text(
            yaml.safe_dump(self._autoscaling() if self.node_types else {})
        )
        Path(home, "token").write_text(os.urandom(32).hex())
        self.home = Path(home)
        self.env = environment(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_AUTH_TOKEN_PATH=f"{home}/token",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_worker_niceness="0",
            RAY_health_check_period_ms="1000",
            **self.installed.variables | self.more,
        )
        start = yaml.safe_load((self.installed.project / "cluster.yaml").read_text())["head_start_ray_commands"][-1]
        start = start.partition("; ")[2] + " --block --node-ip-address=127.0.0.1 --dashboard-agent-listen-port=0"
        if not self.node_types:
            start = start.replace("--autoscaling-config=~/ray_bootstrap_config.yaml", "")
        self.head = self.enter_context(Command(["bash", "-c", start], self.folder, self.env | self._fake_head()))
        self.head.until(lambda: "Ray runtime started" in self.head.log() and _answers(8265), "the head's start")

    def add_node(self, cpus, hidden=None, gpus=0):
        """`hidden` is a folder that is another, empty one for this node."""
        words = ["ray", "start", "--block", f"--address={ADDRESS}", "--node-ip-address=127.0.0.1", f"--num-cpus={cpus}"]
        words += [f"--num-gpus={gpus}", "--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        if hidden:
            words = ["unshare", "--mount", "sh", "-c", f"mount -t tmpfs none {hidden} && exec {shlex.join(words)}"]
        node = self.enter_context(Command(words, self.folder, self.env | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}))
        node.until(lambda: "Ray runtime started" in node.log(), "the node's start")
        return node

    def command(self, *words, cwd=None):
        return self.enter_context(Command(list(map(str, words)), self.folder, self.env, cwd or self.folder))

    def ordray(self, command, settings):
        return self.command(
            "ordray", command, f"cluster.address={ADDRESS}", *(f"{key}={value}" for key, value in settings.items())
        )

    def workers(self):
        """The resources of each living node but the head."""
        listed = subprocess.run(
            [sys.executable, "-c", _NODES], env=self.env, capture_output=True, text=True, check=True
        )
        nodes = re.search("Nodes: (.*)", listed.stdout)[1]  # Ray may write lines of its own around it
        return [node for node in json.loads(nodes) if node.get("CPU")]

    def _autoscaling(self):
        flags = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
        empty_lists = ["cluster_synced_files", "initialization_commands", "setup_commands"]
        empty_lists += [f"{node}_{step}_commands" for node in ("head", "worker") for step in ("setup", "start_ray")]
        types = {"ray.head.default": ({"CPU": 0}, 0)} | self.node_types
        return {
            "cluster_name": "test",
            "max_workers": 8,
            "idle_timeout_minutes": 0.1,
            "provider": {"type": "external", "module": f"{_FAKE}.FakeMultiNodeProvider"} | dict.fromkeys(flags, True),
            "head_node_type": "ray.head.default",
            "available_node_types": {
                name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}
                for name, (resources, most) in types.items()
            },
            **{key: {} for key in ("auth", "docker", "file_mounts")},
            **{key: [] for key in empty_lists},
        }

    def _fake_head(self):
        if not self.node_types:
            return {}
        from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

        ids = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
        return ids | {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def can_mount():
    return subprocess.run(["sh", "-c", "unshare --mount mount -t tmpfs none /mnt"], capture_output=True).returncode == 0
