"""Each way of shipping the project holds all of the package, and works without the checkout."""

import contextlib
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import installs
import pandas as pd
import pytest
import requests
import tiny
from nodes import Cluster
from processes import Command, environment

pytestmark = pytest.mark.cluster


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture
def from_the_dockerfile(tmp_path):
    project = installs.copy_as_the_dockerfile_does(tmp_path / "image")
    return installs.install(tmp_path / "venv", project, "-c", project / "constraints.txt")


@pytest.fixture
def from_a_wheel(tmp_path):
    """Built from the source distribution, as a release's is."""
    project = installs.copy_as_ray_up_does(tmp_path / "project")
    build = f"import setuptools.build_meta as backend; backend.build_sdist({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=project, check=True)
    wheel = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*wheel, *tmp_path.glob("*.tar.gz")], cwd=tmp_path, check=True)
    return installs.install(tmp_path / "venv", next(tmp_path.glob("*.whl")))


@pytest.fixture
def from_a_git_url(tmp_path):
    project = installs.copy_as_ray_up_does(tmp_path / "project")
    git = ["git", "-C", project, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return installs.install(tmp_path / "venv", f"git+{project.as_uri()}")


@pytest.mark.parametrize("way", ["from_cluster_yaml", "from_the_dockerfile", "from_a_wheel"])
def test_an_installed_copy_has_every_file_and_runs_commands(way, request, tmp_path):
    installed = request.getfixturevalue(way)
    package = Path(installed.run("python", "-c", "import ordray; print(ordray.__path__[0])").strip())
    assert files_of(package) == files_of(installs.PROJECT / "ordray")
    assert "Up to 20 trials" in installed.run("ordray", "sweep", "table1_llama", "--dry-run")
    installed.run("ordray", "audit", "data.path=example", f"output={tmp_path / 'audit'}")
    assert (tmp_path / "audit/report.html").exists()


@pytest.mark.slow
@pytest.mark.xdist_group("fixed ports")
@pytest.mark.parametrize("way", ["from_a_wheel", "from_a_git_url"])
def test_an_installed_copy_runs_a_sweep_as_a_ray_job(way, request, settings, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "cluster.yaml").symlink_to(installs.PROJECT / "cluster.yaml")  # for the command that starts the head
    installed = dataclasses.replace(request.getfixturevalue(way), project=home)
    given = settings | {"model.tuning": "head", "sweep.seeds": 2, "output": tmp_path / "out"}
    with Cluster(installed, tmp_path, ORDRAY_STORAGE=str(tmp_path)) as cluster:
        cluster.add_node(1)
        words = [f"{key}={value}" for key, value in given.items()]
        assert cluster.command("ray", "job", "submit", "--", "ordray", "sweep", *words).wait() == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["trials"]["finished"] == 2
    assert (tmp_path / "out/report.html").exists()


def served_reward():
    with contextlib.suppress(requests.ConnectionError):
        reply = requests.post("http://127.0.0.1:8000/score", json={"prompts": ["the cat"], "responses": ["sat"]})
        return reply.ok and reply.json()["scores"]


@pytest.mark.slow
@pytest.mark.xdist_group("test_recipes_page")  # which serves on the same port
@pytest.mark.parametrize("way", ["from_a_wheel", "from_a_git_url"])
def test_an_installed_copy_runs_the_readmes_commands_as_written(way, request, tmp_path):
    variables = environment(**request.getfixturevalue(way).variables)
    (home := tmp_path / "home").mkdir()
    pd.DataFrame(tiny.rows(60)).to_csv(home / "pairs.csv", index=False)
    tiny.write(home / "samples.jsonl", [{"prompt": "the cat", "responses": ["sat", "ran"]}])
    lines = (installs.PROJECT / "README.md").read_text().splitlines()
    *commands, serve = (line.split() for line in lines if line.startswith("ordray ") and "runs/" in line)
    for words in commands:
        with Command(words, tmp_path, variables, cwd=home) as command:
            assert command.wait() == 0
    assert len(pd.read_parquet(home / "runs/scored/responses.parquet")) == 2
    with Command(serve, tmp_path, variables, cwd=home) as server:
        assert len(server.until(served_reward, "a reward")) == 1
