"""What the benchmarks share: the data, the model, and how a measurement is taken."""

import multiprocessing
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from ordray import hashing
from ordray.cache.corpus import read_corpus
from ordray.cache.tokens import tokenize
from ordray.config import load_config
from ordray.config.resolved import ResolvedConfig, resolve
from ordray.data.messages import from_turns
from ordray.metrics.quality import Targets
from ordray.models.files.lookup import find_model
from ordray.outputs.folder import with_folders
from ordray.training.job import Job

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH = 2048
PAIRS_A_STEP = 16


def data_settings(name: str) -> dict[str, Any]:
    folder = Path(os.environ["ORDRAY_DATA"], name)
    return {"data.path": str(folder)}


@dataclass(frozen=True)
class Setting:
    folder: Path
    device: str
    threads: int
    layers: int
    pairs: int
    repeats: int
    fused: bool = False
    """Whether to time both trainers with their compiled or fused kernels too."""

    @property
    def precision(self) -> str:
        return "bf16" if self.device == "cuda" else "fp32"

    def model(self, kind: str) -> str:
        """SmolLM2 cut to its first layers, as a `reward` model or a `dpo` policy."""
        folder = self.folder / f"{kind}-{self.layers}"
        if not folder.exists():
            tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<empty_output>")
            loader = AutoModelForCausalLM if kind == "dpo" else AutoModelForSequenceClassification
            options = {"num_hidden_layers": self.layers, "num_labels": 1, "pad_token_id": tokenizer.pad_token_id}
            torch.manual_seed(0)
            loader.from_pretrained(MODEL, dtype=torch.float32, **options).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return str(folder)

    def job(self, data: str, kind: str, count: int, system: str = "", **more: Any) -> tuple[Job, list[dict[str, Any]]]:
        """A job on the first pairs by hash that fit uncut and are no ties, on hard labels; and those pairs for TRL."""
        settings = {"model.name": self.model(kind), "model.kind": kind, "train.batch_size": PAIRS_A_STEP}
        settings |= {"train.epochs": 1, "train.evaluations": 0, "train.precision": self.precision}
        if system:
            rows = datasets.Dataset.from_json(str(next(Path(data_settings(data)["data.path"]).glob("*.jsonl*"))))
            rows.add_column("system", [system] * len(rows)).to_parquet(path := self.folder / f"{data}.parquet")
            settings["data.path"] = str(path)
        config = with_folders(load_config(data_settings(data) | settings, {"train": more}), "train")
        return self._job(resolve(config, self.device == "cuda"), count)

    def _job(self, config: ResolvedConfig, count: int) -> tuple[Job, list[dict[str, Any]]]:
        corpus, source = read_corpus(config.data, str(self.folder)), find_model(config.model.name, "model.name")
        tokens, pairs = tokenize([corpus], source, MAX_LENGTH, str(self.folder)), corpus.pairs
        share, sides = Targets.of_votes(pairs.votes or pairs.given, len(pairs)).share, tokens.sides[0]
        usable = np.flatnonzero(~tokens.changes.cut & (share != 0.5) & (sides[:, 0] != sides[:, 1]))
        if pairs.is_ranking:  # whole ones, without ties
            groups, sizes = np.unique(pairs.group[usable], return_counts=True)
            rows = np.flatnonzero(np.isin(pairs.group, groups[sizes == 6][: count // 6]))
        else:  # by their responses, so that a system prompt does not change which they are
            rows = np.sort(
                usable[hashing.uniform(pairs.length_a + (pairs.length_b << 20), 0, "")[usable].argsort()[:count]]
            )
        labels = share[rows].round()
        texts = [
            {part: from_turns(turns)[0] for part, turns in row.items()}
            for table in corpus.texts(rows)
            for row in table.drop_columns("id").to_pylist()
        ]
        for_trl = [
            {"prompt": row["prompt"], "chosen": row[f"response_{won}"], "rejected": row[f"response_{lost}"]}
            for row, (won, lost) in zip(texts, ("ab" if label else "ba" for label in labels), strict=True)
        ]
        nothing = Targets.of_shares(labels[:0])
        arrays = sides[rows], pairs.key[rows], labels[None], np.ones(len(rows)), sides[:0], nothing, sides[rows[0], :1]
        checkpoints = str(self.folder / "checkpoints")
        reference = source if config.model.kind == "dpo" else None
        return Job(config, source, tokens.sequences, *arrays, checkpoints, None, reference, pairs.is_ranking), for_trl

    def alternately(
        self, rivals: dict[str, tuple[Callable[..., dict[str, float]], ...]]
    ) -> dict[str, dict[str, float]]:
        """Each rival is a function and its arguments. They take turns, each run in a new process; these are medians."""
        runs = [{name: self.alone(*rival) for name, rival in rivals.items()} for _ in range(self.repeats)]
        return {
            name: {key: statistics.median(run[name][key] for run in runs) for key in runs[0][name]} for name in rivals
        }

    def alone(self, measure: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(_measured, self, measure, *arguments).result()

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


def _measured(setting: Setting, measure: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    os.dup2(2, 1)  # stdout is for the table
    torch.set_num_threads(setting.threads)
    result = measure(setting, *arguments)
    return result | {"memory": torch.cuda.max_memory_allocated() if setting.device == "cuda" else peak_memory("self")}


def peak_memory(process: int | str) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
