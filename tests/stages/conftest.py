import pytest
import tiny

from ordray.config import Config
from ordray.stages.cluster import connect


@pytest.fixture(scope="module")
def cluster():
    """One private cluster for a file's tests; the commands use the one that they find."""
    with connect(Config()):
        yield


@pytest.fixture(scope="module")
def settings(tiny_model, tmp_path_factory):
    """Of a small run that works."""
    path = tiny.write(tmp_path_factory.mktemp("data") / "pairs.jsonl", tiny.rows(60))
    return {
        "data.path": path,
        "data.test": 0.2,
        "data.validation": 0.2,
        "model.name": tiny_model("llama"),
        "train.lr": 3e-3,
    }
