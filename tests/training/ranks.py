"""The loop on groups of processes that stay up between tests, and a plain torch loop to hold it to."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import tiny
import torch

from ordray.config import load_config
from ordray.config.rules import resolve
from ordray.metrics.quality import Targets
from ordray.models.inference import Frozen
from ordray.models.loading import load_trainable
from ordray.models.source import find_model
from ordray.stages.encode import encode
from ordray.stages.texts import read_corpus
from ordray.training.group import meet
from ordray.training.job import Job
from ordray.training.schedule import Schedule


class Interrupted(Exception):
    pass


class Ranks:
    def __init__(self, count, folder):
        context = multiprocessing.get_context("spawn")
        self.pools = [
            ProcessPoolExecutor(1, context, meet, (rank, count, None, str(folder / "store"))) for rank in range(count)
        ]

    def train(self, job, interrupt_at=None):
        """The outcome, and the news that was reported."""
        futures = [pool.submit(_train, job, interrupt_at) for pool in self.pools]
        return [future.result(timeout=200) for future in reversed(futures)][-1]

    def close(self):
        for pool in self.pools:
            pool.shutdown(cancel_futures=True)


def _train(job, interrupt_at):
    from ordray.training.loop import train

    class Labels(np.ndarray):
        """Fails on every rank when the labels of one step are asked for."""

        def __getitem__(self, index):
            if np.array_equal(index[1], schedule(job).pairs(interrupt_at)) and index[0] == schedule(job).epoch(
                interrupt_at
            ):
                raise Interrupted
            return np.asarray(self)[index]

    if interrupt_at is not None:
        object.__setattr__(job, "labels", job.labels.view(Labels))
    model, news = job.config.model, []
    output = "logprob" if model.kind == "dpo" else "features" if model.tuning == "head" else None
    frozen = output and Frozen(job.source, output, job.config.train.precision, 256)(everything(job))
    return train(job, frozen, 1, news.append), news


def make_job(folder, model, settings, rows=None):
    """Trains on all of the pairs; by default 21, so that the last step of an epoch has one."""
    folder.mkdir(exist_ok=True)
    rows = rows or tiny.rows(7)
    base = {"data.path": tiny.write(folder / "pairs.jsonl", rows), "model.name": model, "train.batch_size": 10}
    config = resolve(load_config(base | {"train.lr": 1e-3, "train.evaluations": 2}, settings), has_gpus=False)
    corpus, source = read_corpus(config.data, str(folder / "cache")), find_model(model, "model.name")
    encoding, labels = encode([corpus], source, 256, str(folder / "cache")), np.array([row["label"] for row in rows])
    sides, wanted = encoding.sides[0], np.arange(len(encoding.sequences))
    both_epochs = np.stack([labels, labels])
    return Job(
        config,
        source,
        encoding.sequences,
        sides,
        corpus.pairs.key,
        both_epochs,
        sides,
        Targets.of_shares(labels),
        wanted,
        str(folder),
        True,
        source if config.model.kind == "dpo" else None,
    )


def everything(job):
    return job.sequences.tokens(range(len(job.sequences)))


def schedule(job):
    return Schedule(job.config.train, job.config.seed, job.keys, job.sequences.prompt[job.train[:, 0]])


def plain_loop(job):
    """Only the first weights and the pairs of each step are ordray's."""
    settings, steps = job.config.train, schedule(job).steps
    model = load_trainable(job.source, job.config.model, "fp32", job.config.seed)[0].eval()
    sequences, output = everything(job), "logprob" if job.config.model.kind == "dpo" else "score"
    with torch.no_grad():
        reference = [tiny.plain_output(model, tokens, output) for tokens in sequences]

    def score(index):
        value = tiny.plain_output(model, sequences[index], output)
        return job.config.loss.beta * (value - reference[index]) if output == "logprob" else value

    warmup = math.ceil(settings.warmup_ratio * steps)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=settings.weight_decay)
    for step in range(steps):
        rows = schedule(job).pairs(step)
        margins = torch.stack([score(a) - score(b) for a, b in job.train[rows]])
        torch.nn.functional.binary_cross_entropy_with_logits(
            margins, torch.tensor(job.labels[0, rows]).float()
        ).backward()
        torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm)
        factor = (
            (step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        )
        optimizer.param_groups[0]["lr"] = settings.lr * factor
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return model, np.array([score(index).item() for index in range(len(sequences))])
