"""ordray in a process that has settings of its own, such as a transformers Trainer's."""

import pytest
import ray
import tiny
import torch
from transformers.integrations.deepspeed import HfDeepSpeedConfig, is_deepspeed_zero3_enabled
from transformers.utils.import_utils import enable_tf32

import ordray
from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.models.process import restored_afterwards, tune_process


def test_a_reward_model_loads_whole_beside_a_zero_3_trainer(tiny_model):
    expected = ordray.load_reward_model(tiny_model("llama", True)).score(["a cat"], ["sat"])
    held = HfDeepSpeedConfig({"zero_optimization": {"stage": 3}, "train_micro_batch_size_per_gpu": 1})
    try:
        assert ordray.load_reward_model(tiny_model("llama", True)).score(["a cat"], ["sat"]) == expected
        assert is_deepspeed_zero3_enabled()
    finally:
        del held


@pytest.fixture
def trainers_tf32():
    enable_tf32(True)
    yield
    torch.backends.fp32_precision = "none"


def test_training_works_after_a_trainer_has_turned_tf32_on_and_leaves_it_so(trainers_tf32, tiny_model, tmp_path):
    with pytest.raises(RuntimeError):  # which is what there is to work around
        torch.get_float32_matmul_precision()
    settings = {"model.name": tiny_model("llama"), "train.max_steps": 1, "train.evaluations": 0, "output": tmp_path}
    assert ordray.train(settings, data=tiny.rows(20))["training"]["step"] == 1
    with restored_afterwards():
        tune_process(1, on_gpu=True)
        assert torch.backends.cuda.matmul.allow_tf32  # torch.compile reads it
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    enable_tf32(False)
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize(("limit", "expected"), [("2", 2), ("3,1", 3), ("16", 4), ("", 4)])
def test_a_command_keeps_to_omp_num_threads(monkeypatch, limit, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    with here_or_on_cluster(ordray.load_config()):
        tune_process(4, on_gpu=False)
        assert torch.get_num_threads() == expected


@pytest.mark.cluster
def test_a_private_clusters_workers_keep_to_it_too(monkeypatch):
    def in_a_worker():
        tune_process(4, on_gpu=False)
        return torch.get_num_threads()

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with connect(ordray.load_config()):
        assert ray.get(ray.remote(in_a_worker).remote()) == 3
