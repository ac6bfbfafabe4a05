"""The loop on groups of processes that stay up between tests, and a plain torch loop to hold it to."""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, wait

import numpy as np
import psutil
import tiny
import torch
from small_jobs import everything, run, schedule

from ordray.models.files.weights import load_trainable
from ordray.training.group import join


class Ranks:
    def __init__(self, count, folder):
        context = multiprocessing.get_context("spawn")
        self.pools = [
            ProcessPoolExecutor(1, context, join, (rank, count, None, str(folder / "store"))) for rank in range(count)
        ]
        ids = [pool.submit(os.getpid) for pool in self.pools]
        self.processes = [psutil.Process(each.result()) for each in ids]

    def each(self, function, *arguments, seconds=400, **options):
        """What the function gives on each rank."""
        futures = [pool.submit(function, *arguments, **options) for pool in self.pools]
        wait(futures, timeout=seconds)
        return [future.result(timeout=0) for future in futures]

    def train(self, job, *conditions, **options):
        """The first rank's outcome, and the lines that it reported."""
        return self.each(run, job, *conditions, **options)[0]

    def close(self):
        for pool in self.pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for process in self.processes:  # which may be waiting for a rank that failed
            process.kill()


def plain_loop(job, skipped=()):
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
        if step + 1 in skipped:
            continue
        rows = schedule(job).pairs(step)
        margins = torch.stack([score(a) - score(b) for a, b in job.train[rows]])
        torch.nn.functional.binary_cross_entropy_with_logits(
            margins, torch.tensor(job.labels[0, rows]).float(), torch.tensor(job.weights[rows]).float()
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
