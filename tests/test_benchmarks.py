"""The benchmarks take too long for CI, so this builds their configs and runs one on a tiny model."""

import importlib
from pathlib import Path

import pytest
import tiny

from ordray import load_config
from ordray.models.process import restored_afterwards

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
DATA_SETS = ("hh-harmless", "finegrained-qa", "ukpconvarg1", "webis-rag")


class Built(Exception):
    """Ends a benchmark where it would begin to measure."""


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def setting(benchmark, monkeypatch, tiny_model, tmp_path):
    """With a tiny model, and made-up pairs under the name of each data set."""
    module = benchmark("setting")
    rankings = [{"prompt": f"say {number}", "responses": tiny.WORDS[:4], "ranks": [1, 2, 3, 4]} for number in range(9)]
    for name in DATA_SETS:
        (tmp_path / name).mkdir()
        tiny.write(tmp_path / name / "rows.jsonl", rankings)
    monkeypatch.setenv("ORDRAY_DATA", str(tmp_path))
    monkeypatch.setattr(module.Setting, "model", lambda self, kind: tiny_model("llama"))
    return module.Setting(tmp_path, "cpu", threads=1, layers=2, pairs=24, repeats=1)


@pytest.mark.parametrize("script", sorted(BENCHMARKS.glob("*.py")), ids=lambda script: script.stem)
def test_every_script_imports(benchmark, script):
    assert Path(benchmark(script.stem).__file__) == script


@pytest.mark.parametrize(
    ("script", "name"),
    [
        *(("against_trl", name) for name in ("reward", "short", "dpo", "system", "ranked", "scoring")),
        *(("operators", name) for name in ("profile", "compiling")),
    ],
)
def test_the_jobs_that_are_timed_are_built(benchmark, setting, monkeypatch, script, name):
    def stop(self, *work):
        raise Built

    monkeypatch.setattr(type(setting), "alone", stop)
    with pytest.raises(Built):
        next(getattr(benchmark(script), name)(setting))


def test_the_plans_tokens_are_counted(benchmark, setting):
    assert len(list(benchmark("planning").planning(setting))) == 2


@pytest.mark.parametrize(
    ("name", "commands"), [("sweep", 2), ("start", 1), ("trials", 1), ("demo", 1), ("audit", 1), ("scale", 1)]
)
def test_the_configs_of_whole_commands_load(benchmark, setting, monkeypatch, name, commands):
    module = benchmark("whole_commands")
    configs = []

    def load(command, settings):
        configs.append(load_config(settings))
        if len(configs) == commands:
            raise Built
        return 0.0, 0

    monkeypatch.setattr(module, "timed", load)
    monkeypatch.setattr(module, "_long_pairs", lambda folder, pairs: folder)
    monkeypatch.setattr(module, "_AUDITED_PAIRS", 10)
    with pytest.raises(Built):
        next(getattr(module, name)(setting))


@pytest.mark.parametrize("way", ["full", "LoRA", "DPO"])
def test_memory_is_planned_and_measured(benchmark, tiny_model, way):
    memory = benchmark("memory")
    with restored_afterwards():
        planned, measured = memory.measure(tiny_model("llama"), memory.WAYS[way])
    # A warm process may need no new page for a tiny model, and the kernel counts pages only roughly.
    assert planned > 0 and -4e6 < measured < 1e9
