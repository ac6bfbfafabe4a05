"""Store what this version writes, for later ones to open: `PYTHONPATH=tests python tests/stored/make.py`.

Run it once for each new format version. A folder that is there already must never change.
"""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import tiny

import ordray
from ordray import storage
from ordray.cluster.connect import connect

SHARED = {"data.path": "pairs.jsonl", "data.test": 0.25, "data.validation": 0.25, "model.name": "base"}
SHARED |= {"cache": "cache", "train.batch_size": 8}
RUN = {"output": "run", "train.lr": 1e-2, "train.checkpoint_steps": 5}
SWEEP = {"output": "sweep", "model.tuning": "head", "oracle.model": "run"}
SWEEP |= {"sweep.arms": {"binary": {"labels.scale": "binary"}, "soft": {}}, "sweep.seeds": 2}
SWEEP |= {"sweep.search": "optuna", "sweep.samples": 2, "sweep.space.train.lr": {"loguniform": [1e-3, 1e-1]}}


def make(folder):
    tiny.SIZES.update(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    tiny.save(folder / "base", "llama")
    votes = [
        {name: row[name] for name in ("prompt", "response_a", "response_b")} | {"rater": rater, "vote": vote}
        for row in tiny.rows(32)
        for rater, vote in (("simulated-1", row["label"]), ("simulated-2", round(row["label"])))
    ]
    tiny.write(folder / "pairs.jsonl", votes)
    with connect(ordray.Config()):
        with mock.patch.object(storage, "remove_files"):  # a finished run deletes its checkpoints
            ordray.train(SHARED | RUN)
        ordray.sweep(SHARED | SWEEP)
    first = min(folder.glob("run/checkpoints/step-*"))
    shutil.copytree(first, folder / "unfinished/checkpoints" / first.name)
    for name in ("config.yaml", "run.json"):
        shutil.copy(folder / "run" / name, folder / "unfinished")
    for outside_the_promises in ("run/checkpoints", "sweep/tune"):
        shutil.rmtree(folder / outside_the_promises)
    for path in [*folder.glob("*/report.html"), *folder.glob("*/.lock")]:
        path.unlink()
    for path in [*folder.glob("*/config.yaml"), *folder.glob("*/model/README.md")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{storage.FORMAT_VERSION}")
    target.mkdir()
    with contextlib.chdir(target):
        make(target)
