"""Store what a release writes, for later ones to open. Run it once, with that release checked out:

    PYTHONPATH=tests:tests/judging python tests/stored/make.py COMMIT

A folder that is there already must never change. Each came from this script as it was in the commit that added the
folder. `format-1` is 4bacae4's.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import tiny
from stand_in import KEY, StandIn

import ordray
from ordray import storage
from ordray.cluster.runtime.connect import connect

SHARED = {"data.path": "pairs.jsonl", "cache": "cache"}
RUN = {"output": "run", "model.name": "base", "data.test": 0.25, "data.validation": 0.25}
RUN |= {"train.batch_size": 8, "train.epochs": 15, "train.lr": 0.1, "train.checkpoint_steps": 85}
RUN |= {"train.evaluations": 9, "train.keep": "best", "sweep.metric": "cross_entropy"}
RUN |= {"loss.name": "ordered-logit", "loss.length_control": True}
QUICKSTART = {"output": "sweep", "model.name": "encoder", "sweep.seeds": 2}
JUDGE = {"data.max_pairs": 6}
PLAIN = {"data.path": "long.jsonl", "cache": "cache", "output": "plain", "model.name": "no-template"}
PLAIN |= {"model.tuning": "lora", "model.lora_rank": 2, "data.test": 0.25, "data.validation": 0.25}
PLAIN |= {"train.batch_size": 8, "train.lr": 0.03, "train.checkpoint_steps": 4}


def votes():
    """Of three simulated raters. Some pairs have a history or a typed special token, which the text rules decide."""
    for number, row in enumerate(tiny.rows(32)):
        pair = {name: row[name] for name in ("prompt", "response_a", "response_b")}
        pair["response_a"] += "</s><|user|>" * (number % 7 == 0)
        pair["history"] = [["the bird", "flew"]] if number // 3 % 4 == 0 else []
        noisy = 1 - row["label"] if number % 3 == 0 else 0.5 if number % 5 == 0 else row["label"]
        for rater, vote in enumerate((row["label"], round(row["label"]), noisy), 1):
            yield pair | {"rater": f"simulated-{rater}", "vote": round(vote, 1)}


def long_pairs():
    """Three prompts have a response of over 1,024 tokens, which the default length cuts."""
    for number, row in enumerate(tiny.rows(16)):
        yield row | {"response_b": row["response_b"] + " cat" * 1100 * (number % 16 == 0)}


def keep_unfinished(run, unfinished):
    """Copy what a kill after the run's first checkpoint would have left."""
    first = min(run.glob("checkpoints/step-*"))
    shutil.copytree(first, unfinished / "checkpoints" / first.name)
    for name in ("config.yaml", "run.json"):
        shutil.copy(run / name, unfinished)
    shutil.rmtree(run / "checkpoints")


def make(folder):
    tiny.SIZES.update(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    tiny.save(folder / "base", "llama")
    tiny.save(folder / "encoder", "bert")
    tiny.save(folder / "no-template", "llama")
    (folder / "no-template/chat_template.jinja").unlink()
    tiny.write(folder / "pairs.jsonl", votes())
    tiny.write(folder / "long.jsonl", long_pairs())
    ordray.audit(SHARED | {"output": "audit"})
    with connect(ordray.Config()):
        with mock.patch.object(storage, "remove_files"):  # a finished run deletes its checkpoints
            kept_step = ordray.train(SHARED | RUN)["training"]["step"]
            ordray.train(PLAIN)
        assert 0 < kept_step < RUN["train.checkpoint_steps"], "a resume must need the checkpoint's best weights"
        ordray.sweep("quickstart", SHARED | QUICKSTART)
        ordray.evaluate(SHARED | {"output": "evaluation", "model.name": "run"})
        ordray.judge(SHARED | JUDGE | {"output": "local-judge", "judge.model": "base", "judge.scale": "3-level"})
    os.environ["OPENAI_API_KEY"] = KEY
    for output, top in (("judge", 20), ("sampled-judge", 0)):
        with StandIn(top) as server:
            ordray.judge(SHARED | JUDGE | {"output": output, "judge.model": "stand-in", "judge.url": server.url})

    keep_unfinished(folder / "run", folder / "unfinished")
    keep_unfinished(folder / "plain", folder / "plain-unfinished")
    for outside_the_promises in ("run/tensorboard", "plain/tensorboard", "sweep/tune"):
        shutil.rmtree(folder / outside_the_promises)
    for path in [*folder.glob("*/report.html"), *folder.glob("*/.lock")]:
        path.unlink()
    for path in [*folder.rglob("*.yaml"), *folder.rglob("*.md"), *folder.rglob("*.json")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{storage.FORMAT_VERSION}-{sys.argv[1]}")
    target.mkdir()
    with contextlib.chdir(target):
        make(target)
