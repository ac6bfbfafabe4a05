"""A private Slurm on loopback, with two nodes on this machine. It needs root, and Debian's slurm-wlm."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
from installs import PROJECT
from processes import Command, environment, until

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16818 CPUs=4 Gres=gpu:2
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=16819 CPUs=4 Gres=gpu:2
PartitionName=usual Nodes=ALL Default=YES GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def is_possible():
    return os.geteuid() == 0 and all(map(shutil.which, ("munged", "slurmctld", "slurmd")))


class Slurm(contextlib.ExitStack):
    """Each node claims four CPUs and two GPUs. The GPUs are only names."""

    def __init__(self, logs):
        super().__init__()
        self.logs = logs

    def start(self):
        if (
            sum(each.isup for each in psutil.net_if_stats().values()) == 1
        ):  # Slurm's look-ups fail where 127.0.0.1 is the only address
            subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        self.env = environment(SLURM_CONF=str(folder / "slurm.conf"))
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        self._daemon("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        until((folder / "munge").exists, "the start of munged", 20)
        self._daemon("slurmctld", "-D")
        for node in ("node1", "node2"):
            self._daemon("slurmd", "-D", "-N", node)
        until(lambda: self("sinfo", "-h", "-p", "usual", "-o", "%D %t") == "2 idle", "the nodes' start", 60, every=1)

    def _daemon(self, *words):
        self.enter_context(Command(words, self.logs, self.env))

    def __call__(self, *words):
        return subprocess.run(words, env=self.env, stdout=subprocess.PIPE, text=True, cwd=self.logs).stdout.strip()

    def submit(self, options, command, settings):
        words = [PROJECT / "jobs/slurm.sbatch", command, *(f"{key}={value}" for key, value in settings.items())]
        return self.enter_context(Job(self, ["sbatch", "--parsable", *options.split(), *words]))


class Job(Command):
    """Its processes inherit the mark of its `sbatch`."""

    def __init__(self, slurm, words):
        super().__init__(words, slurm.logs, slurm.env, slurm.logs)
        assert self.process.wait() == 0, super().log()
        self.slurm, self.id = slurm, self.out.read_text().strip()

    def log(self):
        path = self.slurm.logs / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self.slurm("scontrol", "show", "job", self.id))[1]

    def has_ended(self):
        return not self.slurm("squeue", "-h", "-j", self.id)

    def wait(self, seconds=420):
        until(self.has_ended, "the job's end", seconds, every=1)
        return int(self.field("ExitCode").partition(":")[0])
