import os

import installs
import pytest
import tiny
from filelock import FileLock
from processes import ordray, results


@pytest.fixture(scope="session")
def long_run(tiny_model, tmp_path_factory):
    """Settings with enough scoring and steps to be interrupted in either."""
    return {
        "data.path": tiny.write(tmp_path_factory.mktemp("data") / "pairs.jsonl", tiny.rows(3000)),
        "data.validation": 90,
        "data.test": 90,
        "oracle.model": tiny_model("llama", True),
        "model.name": tiny_model("llama"),
        "train.lr": 1e-3,
        "train.batch_size": 8,
        "train.max_steps": 120,
        "train.checkpoint_steps": 10,
    }


@pytest.fixture(scope="session")
def unbroken(long_run, tmp_path_factory):
    """The metrics of the long run on one worker, which any number of workers must give too."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder  # so that all test processes share it
    with FileLock(folder / "unbroken.lock"):
        if not (folder / "unbroken/metrics.json").exists():
            with ordray("train", long_run | {"output": folder / "unbroken"}, folder) as run:
                assert run.wait() == 0
    return pytest.approx(results(folder / "unbroken"), abs=1e-5)


@pytest.fixture(scope="session")
def from_cluster_yaml(tmp_path_factory):
    """The project as `ray up cluster.yaml` copies and installs it."""
    folder = tmp_path_factory.mktemp("node")
    project = installs.copy_as_ray_up_does(folder / "ordray")
    return installs.install(folder / "venv", project, "-c", project / "constraints.txt", "-e")
