"""Whole commands, from the start of the process to its end."""

import contextlib
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import trl_process
from against_trl import Row
from setting import Setting, data_settings, peak_memory
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

_WORDS = [f"w{index:03d}" for index in range(1000)]
_AUDITED_PAIRS = 200_000


def timed(command: str, settings: dict[str, Any]) -> tuple[float, int]:
    """Seconds, and the driver's peak memory."""
    words = [
        f"{key}={value if isinstance(value, str | Path) else json.dumps(value)}" for key, value in settings.items()
    ]
    began, memory = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "ordray", command, *words], stdout=sys.stderr) as driver:
        while driver.poll() is None:
            with contextlib.suppress(IndexError):  # it has just ended
                memory = peak_memory(driver.pid)
            time.sleep(0.1)
    if driver.returncode:
        raise RuntimeError(f"ordray {command} ended with status {driver.returncode}")
    return time.perf_counter() - began, memory


def sweep(setting: Setting) -> Iterator[Row]:
    settings = data_settings("ukpconvarg1") | {"cache": setting.folder, "train.batch_size": 128, "model.tuning": "head"}
    settings |= {"model.name": "sentence-transformers/all-MiniLM-L6-v2"}
    timed("sweep", settings | {"output": setting.folder / "warm", "sweep.seeds": 1})
    settings |= {"sweep.seeds": 20, "sweep.space.train.lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
    runs = []
    for repeat in range(setting.repeats):
        seconds, _ = timed("sweep", settings | {"output": (output := setting.folder / f"sweep-{repeat}")})
        with open(output / "trials.csv") as file:
            runs.append((seconds, sum(float(row["seconds"]) for row in csv.DictReader(file))))
    seconds, in_steps = np.median(runs, axis=0)
    # A trial runs on each core; the fixed cost is all of their time that is spent in no training step.
    fixed = (min(100, len(os.sched_getaffinity(0))) * seconds - in_steps) / 100
    yield (
        "100 head trials on ukpconvarg1, features cached",
        f"{seconds:.0f} s; {fixed:.2f} s of one core",
    )


def _beside_trl(setting: Setting, command: str, steps: int, *seeds: int, **settings: Any) -> str:
    """Whole processes, with an empty cache, on a tiny model and 320 pairs."""
    model, random, path = _tiny_model(setting.folder / "tiny"), np.random.default_rng(0), setting.folder / "few.jsonl"
    rows = (
        {name: " ".join(random.choice(_WORDS, 40)) for name in ("prompt", "chosen", "rejected")} for _ in range(320)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    settings |= {
        "data.path": path,
        "model.name": model,
        "train.max_steps": steps,
        "train.epochs": steps,
        "train.evaluations": 0,
    }
    runs = []
    for _ in range(setting.repeats):
        folder = Path(tempfile.mkdtemp(dir=setting.folder))
        ours, began = timed(command, settings | {"output": folder / "out", "cache": folder})[0], time.perf_counter()
        words = [sys.executable, trl_process.__file__, model, path, steps, folder / "trl", *seeds]
        subprocess.run(list(map(str, words)), stdout=sys.stderr, check=True)
        runs.append((ours, time.perf_counter() - began))
    return "{:.1f} s against {:.1f} s".format(*np.median(runs, axis=0))


def start(setting: Setting) -> Iterator[Row]:
    yield "a whole `ordray train` of two steps on a tiny model, against TRL's process", _beside_trl(setting, "train", 2)


def trials(setting: Setting) -> Iterator[Row]:
    space = {"sweep.seeds": 5, "sweep.space.train.lr": list(trl_process.RATES)}
    yield (
        "a sweep of 20 such runs of 50 steps, against Ray Tune around TRL",
        _beside_trl(setting, "sweep", 50, 5, **space),
    )


def demo(setting: Setting) -> Iterator[Row]:
    folders = (Path(tempfile.mkdtemp(dir=setting.folder)) for _ in range(setting.repeats))
    seconds = [timed("demo", {"output": folder / "out", "cache": folder})[0] for folder in folders]
    yield "`ordray demo`, with an empty cache", f"{np.median(seconds):.0f} s"


def audit(setting: Setting) -> Iterator[Row]:
    """A row for each vote of 20,000 simulated raters: five on each pair, with its texts and two of 50 systems."""
    random, pair = np.random.default_rng(0), np.repeat(np.arange(_AUDITED_PAIRS), 5)
    systems, strength = random.integers(50, size=(2, _AUDITED_PAIRS))[:, pair], random.normal(size=50)
    is_a = random.logistic(size=len(pair)) < strength[systems[0]] - strength[systems[1]]
    with open(path := setting.folder / "votes.csv", "w") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "response_a", "response_b", "model_a", "model_b", "rater", "vote"])
        for number, a, b, rater, vote in zip(
            pair, *systems, random.integers(20_000, size=len(pair)), is_a, strict=True
        ):
            texts = (f"{' '.join(_WORDS[start : start + 12])} {number}" for start in (number // 4 % 900, a, 50 + b))
            writer.writerow([*texts, a, b, rater, "BA"[int(vote)]])
    settings = {"data.path": path, "cache": setting.folder}
    runs = [timed("audit", settings | {"output": setting.folder / f"audit-{each}"}) for each in range(setting.repeats)]
    seconds, memory = np.median(runs, axis=0)
    yield (
        f"an audit of a million votes, a CSV of {path.stat().st_size / 1e6:.0f} MB",
        f"{seconds:.0f} s, {memory / 1e9:.2f} GB",
    )


def scale(setting: Setting) -> Iterator[Row]:
    model, results = _tiny_model(setting.folder / "tiny"), []
    for pairs in (80_000, 800_000):
        folder = setting.folder / f"scale-{pairs}"
        settings = {
            "data.path": _long_pairs(folder, pairs),
            "cache": folder,
            "output": folder / "out",
            "model.name": model,
        }
        settings |= {
            "data.validation": 64,
            "data.test": 64,
            "labels.scale": "5-level",
            "train.max_steps": 3,
            "train.evaluations": 0,
        }
        results.append(timed("train", settings))
        shutil.rmtree(folder)
    (small, small_memory), (large, large_memory) = results
    yield (
        "80,000 then 800,000 pairs of 1,000 tokens a side",
        f"{large / small:.1f}× ({small:.0f} s, {large:.0f} s)",
    )
    yield (
        "the same, the driver's peak memory",
        f"{small_memory / 1e9:.2f} GB, {large_memory / 1e9:.2f} GB",
    )


def _tiny_model(folder: Path) -> Path:
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(["?", "</s>", *_WORDS])}, "?"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>").save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(_WORDS) + 2, **sizes)).save_pretrained(folder)
    return folder


def _long_pairs(folder: Path, pairs: int) -> Path:
    """Random words, a token each: a prompt of 200 and responses of 800, all distinct."""
    rng, words = np.random.default_rng(0), np.array([f"{word} " for word in _WORDS], "S5")

    def texts(length: int) -> pa.Array:
        return pa.array(words[rng.integers(len(words), size=(2000, length))].view(f"S{5 * length}")[:, 0]).cast(
            pa.string()
        )

    folder.mkdir()
    schema = pa.schema(
        [*((name, pa.string()) for name in ("prompt", "response_a", "response_b")), ("label", pa.float64())]
    )
    with pq.ParquetWriter(folder / "pairs.parquet", schema) as writer:
        for _ in range(pairs // 2000):
            writer.write_table(pa.table([texts(200), texts(800), texts(800), rng.random(2000)], schema=schema))
    return folder / "pairs.parquet"
