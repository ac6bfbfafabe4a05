"""A CUDA build of torch on a node whose driver is too old, simulated by the version that the CPU build tells."""

from pathlib import Path

import pytest
import torch
from nodes import Cluster
from processes import environment, ordray

from ordray import load_reward_model
from ordray.environment import LOCAL
from ordray.errors import UserError
from ordray.models.process import can_use_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")

FINDER = """
import importlib.util, os, sys

class Finder:
    def find_spec(self, name, *_):
        if name == "torch.version":
            return importlib.util.spec_from_file_location(name, os.path.dirname(__file__) + "/cuda_version.py")

sys.meta_path.insert(0, Finder())
"""


@pytest.fixture
def as_a_cuda_build(tmp_path):
    """Variables under which every Python process finds that its torch was built for CUDA 13."""
    (folder := tmp_path / "patch").mkdir()
    (folder / "cuda_version.py").write_text(f"{Path(torch.version.__file__).read_text()}\ncuda = '13.0'\n")
    (folder / "sitecustomize.py").write_text(FINDER)
    return {"PYTHONPATH": str(folder)}


def test_only_a_cuda_build_that_was_given_a_gpu_on_a_named_cluster_is_refused(monkeypatch):
    monkeypatch.delenv(LOCAL, raising=False)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert not can_use_gpu(was_given=True)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert not can_use_gpu(was_given=False)
    with pytest.raises(UserError, match=r"CUDA 12\.8, which needs NVIDIA driver 525 or later"):
        can_use_gpu(was_given=True)
    monkeypatch.setenv(LOCAL, "scratch")
    assert not can_use_gpu(was_given=True)


def test_loading_a_model_warns_only_where_there_is_a_gpu_to_pass_over(monkeypatch, caplog, tiny_model):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for gpus in (0, 1):
        monkeypatch.setattr(torch.cuda, "device_count", lambda gpus=gpus: gpus)  # the driver's count, however old it is
        load_reward_model(tiny_model("llama", True))
        assert caplog.text.count("driver 580 or later") == gpus


@pytest.mark.cluster
def test_the_private_cluster_warns_and_names_the_driver(as_a_cuda_build, settings, tmp_path):
    env = environment(RAY_OVERRIDE_RESOURCES='{"GPU": 1}', **as_a_cuda_build)
    more = {"labels.scale": "binary", "output": tmp_path / "out", "cluster.address": "local"}
    with ordray("label", settings | more, tmp_path, env) as run:
        assert run.wait() == 0 and run.log().count("Warning: torch cannot use the GPU") == 1
    assert "driver 580 or later" in run.log()


@pytest.mark.cluster
@pytest.mark.xdist_group("fixed ports")
def test_a_named_cluster_refuses_to_train_and_names_the_driver(as_a_cuda_build, from_cluster_yaml, settings, tmp_path):
    with Cluster(from_cluster_yaml, tmp_path, **as_a_cuda_build) as cluster:
        cluster.add_node(2, gpus=1)
        run = cluster.ordray("train", settings | {"output": tmp_path / "out"})
        assert run.wait() == 2 and "driver 580 or later" in run.log() and "Starting the workers again" not in run.log()
