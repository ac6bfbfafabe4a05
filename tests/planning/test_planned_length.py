"""The plan's memory is for the length that training will take."""

import tiny

import ordray
from ordray.outputs.folder import with_folders
from ordray.planning.lengths import runs_to_plan
from ordray.runs.inputs import training_inputs


def test_long_texts_are_planned_for_but_not_the_few_longest(tiny_model, tmp_path):
    rows = [{"prompt": f"{index:04}", "chosen": "a" * 5996, "rejected": "b"} for index in range(100)]
    rows[0]["chosen"] *= 20
    settings = {"data.path": tiny.write(tmp_path / "pairs.jsonl", rows), "model.name": tiny_model("llama")}
    config = with_folders(ordray.load_config(settings), "train")
    assert runs_to_plan(training_inputs(config, [config]))[0].data.max_length == 6000 / 4

    def memory(length):
        return ordray.train(settings | {"data.max_length": length}, dry_run=True)["gpu_memory_gb"]["training"]

    assert memory(1024) < memory(None) == memory(1500)
