"""The manual's recipes, run in order. Blocks marked `sh` need Slurm or an account."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import pytest
import requests
import tiny
from installs import PROJECT
from processes import Command

from ordray.cli import main
from ordray.cluster.runtime.connect import connect
from ordray.config import Config

pytestmark = pytest.mark.slow


def read(path):
    return json.loads(Path("runs", path).read_text())


def reward():
    with contextlib.suppress(requests.ConnectionError):
        reply = requests.post("http://127.0.0.1:8000/score", json={"prompts": ["a"], "responses": ["good"]})
        return reply.ok and reply.json()["scores"]


def test_every_recipe_runs_and_finds_what_is_planted(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODEL", tiny.says_b(tmp_path / "says-b"))
    rows = tiny.rows(100)
    tiny.write(tmp_path / "pairs.jsonl", rows)
    tiny.write(tmp_path / "batch.jsonl", [row | {"label": 1 - row["label"]} for row in tiny.rows(100, seed=1)])
    Path("odd.txt").write_text("".join("{prompt}|{response_a}|{response_b}\n".format(**row) for row in rows))
    servers = []
    with connect(Config()):  # one cluster for all, and a tiny model in place of the default one
        for kind, block in re.findall(
            r"```(bash|python|yaml)\n(.*?)```", (PROJECT / "docs/recipes.md").read_text(), re.S
        ):
            if kind == "yaml":
                Path("batch.yaml").write_text(block)
            elif kind == "python":
                exec(block, {})
            for words in map(shlex.split, os.path.expandvars(block).splitlines() if kind == "bash" else ()):
                if words[1] == "serve":
                    servers.append(words)
                else:
                    assert (
                        main([*words[1:], *([] if words[1] == "check" else [f"model.name={tiny_model('llama')}"])]) == 0
                    )
        edits = ["data.sources.new=runs/check/edits.parquet", f"model.name={tiny_model('llama')}", "sweep.seeds=2"]
        assert main(["sweep", "batch.yaml", *edits, "output=runs/cost"]) == 0
        assert read("cost/summary.json")["decision"].startswith("Judge new by a check")
    with Command(*servers, tmp_path, cwd=tmp_path) as server:
        assert server.until(reward, "a reward")

    first, batch, more = (read(f"{name}/summary.json") for name in ("mine", "batch", "more"))
    assert not first["warnings"] and "better than length" in first["decision"]
    (trial,) = Path("runs/mine/trials").glob(f"*{read('mine/model/ordray.json')['trial']}")
    exported = json.loads((trial / "metrics.json").read_text())["test"]
    assert exported.items() <= first["exported"].items()
    assert batch["decision"].startswith("Leave new out") and main(shlex.split(batch["next"])[1:]) == 0
    assert not any("unequal" in warning for warning in batch["warnings"] + more["warnings"])
    assert list(read("batch-retrained/metrics.json")["sources"]) == ["old"]
    assert [arm["training_pairs"] for arm in more["arms"]] == [24, 48, 96, 195]
    half, whole = (arm["test"]["calibrated_cross_entropy"]["mean"] for arm in more["arms"][2:])
    assert more["label_curve"]["last_step"]["mean"] == pytest.approx(whole - half) and "doubling" in more["decision"]
    assert Path("runs/odd/report.html").exists() and list(Path("runs/trl").glob("checkpoint-*"))
