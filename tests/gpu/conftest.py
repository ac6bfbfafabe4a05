import functools
import gc
import os
import shutil

import pytest
import shapes
import tiny
import torch

os.environ["DS_ACCELERATOR"] = shapes.DEVICE.type


def pytest_configure():
    if shapes.ON_GPU and not torch.cuda.is_available():
        raise pytest.UsageError("torch sees no GPU. To run these tests shrunk on the CPU: make test-gpu DEVICE=cpu")


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path):
    """Checkpoints and exports take gigabytes."""
    yield
    shutil.rmtree(tmp_path)
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a model from `shapes.build`."""

    @functools.cache
    def save(*arguments):
        folder = tmp_path_factory.mktemp("model")
        shapes.build(*arguments).save_pretrained(folder)
        tokenizer = tiny.tokenizer("llama")
        tokenizer.pad_token = "<s>"  # TRL scores the last token that is not this one
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save
