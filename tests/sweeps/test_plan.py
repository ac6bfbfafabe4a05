import pytest

import ordray

COUNTS = ["token_budget", "batch_size", "epochs", "max_steps", "workers", "evaluations", "checkpoint_steps"]


@pytest.mark.parametrize("search", ["random", "optuna"])
@pytest.mark.parametrize("key", [*(f"train.{name}" for name in COUNTS), "model.lora_rank", "oracle.actors", "train.lr"])
def test_a_range_over_a_count_gives_whole_numbers(key, search):
    sweep = {"search": search, "seeds": 1, "samples": 3, "space": {key: {"uniform": [256, 4096]}}}
    values = [row[key] for row in ordray.sweep({"data.path": "example", "sweep": sweep}, dry_run=True)["trials"]]
    assert {type(value) for value in values} == {float if key == "train.lr" else int} and len(set(values)) == 3
