"""The project as a node, an image or a wheel gets it, in an environment that cannot import the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import yaml
from ray.autoscaler._private.command_runner import SSHCommandRunner

PROJECT = Path(__file__).parents[2]


def copy_as_ray_up_does(target):
    config = yaml.safe_load((PROJECT / "cluster.yaml").read_text())
    filters = SSHCommandRunner._create_rsync_filter_args(None, config)
    subprocess.run(["rsync", "-a", *filters, f"{PROJECT / config['file_mounts']['~/ordray']}/", target], check=True)
    return target


def copy_as_the_dockerfile_does(root):
    """Returns the folder that its `pip install` is given."""
    lines = [shlex.split(line) for line in (PROJECT / "Dockerfile").read_text().splitlines() if line[0] != "#"]
    for *sources, target in (words[1:] for words in lines if words[0] == "COPY"):
        (folder := root / target.strip("/")).mkdir(parents=True, exist_ok=True)
        for source in (PROJECT / name for name in sources):
            shutil.copytree(source, folder, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, folder)
    return root / lines[-1][-1].strip("/")


@dataclass(frozen=True)
class Install:
    project: Path
    bin: Path

    @property
    def variables(self):
        return {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}

    def run(self, *words):
        done = subprocess.run(words, env=os.environ | self.variables, cwd=self.bin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def install(folder, project, *options):
    """A new environment borrows this one's packages by path. That skips its .pth files, and so the checkout."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    launcher = Path(sys.executable).with_name("ray").read_text().partition("\n")[2]
    (folder / "bin/ray").write_text(f"#!{folder}/bin/python\n{launcher}")
    (folder / "bin/ray").chmod(0o755)
    made = Install(project, folder / "bin")
    made.run("python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", *options, project)
    assert not made.run("python", "-c", "import ordray; print(ordray.__file__)").startswith(str(PROJECT))
    return made
