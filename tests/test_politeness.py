"""ordray as a library in another program."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny

import ordray

PROGRAM = """
import logging, sys
import datasets, huggingface_hub.utils, optuna, ray.data, torch, transformers
from transformers import AutoModel, PreTrainedModel

def state():
    loggers = ["", "transformers", "datasets", "huggingface_hub", "optuna", "torch", "ray", "ray.data", "ray.tune"]
    holders = [torch, torch.nn.init, torch.nn.functional, torch.nn.Module, torch.Tensor, PreTrainedModel]
    hook = transformers.logging.set_tqdm_hook(None)
    return {name: logging.getLogger(name).level for name in loggers} | {
        (holder.__name__, name): value for holder in holders for name, value in vars(holder).items() if callable(value)
    } | {
        "transformers' bars": (transformers.logging.is_progress_bar_enabled(), hook),
        "the hub's bars": huggingface_hub.utils.are_progress_bars_disabled(),
        "datasets' bars": datasets.is_progress_bar_enabled(),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision()),
    }

model, data, output = sys.argv[1:]
AutoModel.from_pretrained(model)  # transformers' own imports wrap some of torch
before = state()
import ordray
ordray.load_reward_model(model).score(["a"], ["b"])
ordray.inspect({"data.path": data, "model.name": model})
ordray.label({"data.path": data, "output": output})
sweep = {"search": "optuna", "space": {"train.lr": [1, 2]}}
ordray.sweep({"data.path": data, "sweep": sweep}, dry_run=True)
after = state()
print([name for name in before if before[name] != after[name]])
"""


def test_other_libraries_log_levels_progress_bars_and_functions_stay_as_they_were(tiny_model, settings, tmp_path):
    words = [sys.executable, "-c", PROGRAM, tiny_model("llama", True), settings["data.path"], str(tmp_path)]
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("family", ["llama", "falcon", "bert"])
def test_one_reward_model_serves_many_threads_and_can_be_copied(tiny_model, family):
    model, rows = ordray.load_reward_model(tiny_model(family, True)), tiny.rows(16)
    calls = [[[row[name] for row in rows[: count + 1]] for name in ("prompt", "response_a")] for count in range(24)]
    expected = [model.score(*call) for call in calls]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda call: model.score(*call), calls * 2)) == expected * 2
    assert copy.deepcopy(model).score(*calls[5]) == pickle.loads(pickle.dumps(model)).score(*calls[5]) == expected[5]
