import pytest
import tiny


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
        "train.max_steps": 200,
        "train.checkpoint_steps": 10,
    }
