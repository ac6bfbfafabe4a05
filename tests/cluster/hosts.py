"""Hosts that share only an S3 server: each has its own network, address, name, home and temporary folder."""

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from installs import PROJECT
from processes import Command, environment

STORE, HEAD = "10.77.0.1", "10.77.0.2"
_OWN = {"HOME": "/mnt", "TMPDIR": "/mnt/tmp", "XDG_CACHE_HOME": "/mnt/.cache", "HF_HOME": "/mnt/hub"}
_COPY = """
import sys
from ordray import storage
source, target = sys.argv[1:]
for name in [""] if storage.info(source).is_file else [f"/{name}" for name in storage.files(source)]:
    storage.copy(source + name, target + name)
"""


def are_possible():
    links = "ip link add switch type bridge && ip link add one type veth peer name other"
    return (
        subprocess.run(["sh", "-c", f"unshare --net --mount --uts sh -c '{links}'"], capture_output=True).returncode
        == 0
    )


class Network(contextlib.ExitStack):
    """A switch in a namespace of its own, which leads nowhere else, with the S3 server on it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.hosts = folder, 1
        self.env = environment(
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_REGION="us-east-1",
            AWS_ENDPOINT_URL=f"http://{STORE}:5000",
            RAY_HEAD_IP=HEAD,
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=os.urandom(32).hex(),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1",
            RAY_worker_niceness="0",
            RAY_health_check_period_ms="1000",
        )
        self.env = {key: value for key, value in self.env.items() if key != "GLOO_SOCKET_IFNAME"}
        script = f"""
            ip link set lo up; ip link add switch type bridge
            ip address add {STORE}/24 dev switch; ip link set switch up
            exec {sys.executable} -m moto.server -H {STORE} -p 5000
        """
        self.switch = self._start(["unshare", "--net", "sh", "-ec", script])
        self.switch.until(lambda: "Running on" in self.switch.log(), "the S3 server's start")
        self._python("import boto3; boto3.client('s3').create_bucket(Bucket='bucket')")

    def upload(self, path):
        self._python(_COPY, path, target := f"s3://bucket/given/{Path(path).name}")
        return target

    def download(self, source, folder):
        self._python(_COPY, source, folder)

    def has(self, name):
        """Whether the S3 server has taken a file of this name."""
        return any("PUT" in line and name in line for line in self.switch.err.read_text().splitlines())

    def head(self):
        return self._host("head_start_ray_commands", "--autoscaling-config=~/ray_bootstrap_config.yaml")

    def worker(self):
        return self._host("worker_start_ray_commands", more="--num-cpus=1")

    def on(self, host, *words):
        enter = ["nsenter", f"--target={host.process.pid}", "--net", "--mount", "--uts"]
        return self._start([*enter, *words], **_OWN, RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265")

    def _host(self, commands, without="", more=""):
        """It runs cluster.yaml's own command."""
        self.hosts += 1
        address, port = f"10.77.0.{self.hosts}", f"port{self.hosts}"
        start = yaml.safe_load((PROJECT / "cluster.yaml").read_text())[commands][-1].partition("; ")[2]
        start = start.replace(without, "").replace("ray start", "exec ray start")
        script = f"""
            ip link set lo up; ip link add eth0 type veth peer name {port} netns {self.switch.process.pid}
            {shlex.join(self._at_the_switch("ip", "link", "set", port, "master", "switch", "up"))}
            ip address add {address}/24 dev eth0; ip link set eth0 up; echo {address} > /proc/sys/kernel/hostname
            for folder in /mnt /dev/shm {self.folder.parent}; do mount -t tmpfs none $folder; done; mkdir $TMPDIR
            ln -s {PROJECT} ~/ordray; echo '{{}}' > ~/ray_bootstrap_config.yaml
            {start} --block --node-ip-address={address} {more}
        """
        host = self._start(["unshare", "--net", "--mount", "--uts", "bash", "-ec", script], **_OWN)
        host.until(lambda: "Ray runtime started" in host.log(), "the host's start")
        return host

    def _start(self, words, **more):
        return self.enter_context(Command(words, self.folder, self.env | more, cwd="/"))

    def _at_the_switch(self, *words):
        return ["nsenter", f"--target={self.switch.process.pid}", "--net", *map(str, words)]

    def _python(self, *arguments):
        subprocess.run(self._at_the_switch(sys.executable, "-c", *arguments), env=self.env, check=True)
