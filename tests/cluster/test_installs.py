"""Each way of shipping the project holds all of the package, and works without the checkout."""

import subprocess
import sys
from pathlib import Path

import installs
import pytest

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


@pytest.mark.parametrize("way", ["from_cluster_yaml", "from_the_dockerfile", "from_a_wheel"])
def test_an_installed_copy_has_every_file_and_runs_commands(way, request, tmp_path):
    installed = request.getfixturevalue(way)
    package = Path(installed.run("python", "-c", "import ordray; print(ordray.__path__[0])").strip())
    assert files_of(package) == files_of(installs.PROJECT / "ordray")
    assert "Up to 20 trials" in installed.run("ordray", "sweep", "table1_llama", "--dry-run")
    installed.run("ordray", "audit", "data.path=example", f"output={tmp_path / 'audit'}")
    assert (tmp_path / "audit/report.html").exists()
