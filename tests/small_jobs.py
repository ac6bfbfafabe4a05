"""Jobs for the training loop that need no Ray, and one rank's part in them."""

import contextlib
import os
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import tiny

from ordray import hashing
from ordray.cache.outputs import FrozenOutputs
from ordray.config import load_config
from ordray.config.resolved import resolve
from ordray.data.tokens.shards import read_shards, write_shard
from ordray.metrics.quality import Targets
from ordray.models.files.lookup import find_model
from ordray.models.inference import Frozen
from ordray.models.process import is_in_process_group
from ordray.outputs.folder import with_folders
from ordray.training.group import leave_group, start_rank
from ordray.training.job import Job
from ordray.training.progress import Began
from ordray.training.schedule import Schedule

ROLES = {"prompt": "user", "response_a": "assistant", "response_b": "assistant"}


def make_job(folder, model, settings, rows=None, has_gpus=False):
    """Trains on all of the pairs; by default 21, so that the last step of an epoch has one."""
    rows = rows or tiny.rows(7)
    base = {"model.name": model, "train.batch_size": 10, "train.lr": 1e-3, "train.evaluations": 2}
    config, source = (
        resolve(with_folders(load_config(base, settings), "train"), has_gpus),
        find_model(model, "model.name"),
    )
    source = source.trained_as(config.model.kind)
    texts = pa.table({part: [[{"role": role, "content": row[part]}] for row in rows] for part, role in ROLES.items()})
    write_shard(shard := f"{folder}/{hashing.digest(rows)}.arrow", texts, source.pair_tokenizer(config.data.max_length))
    sequences, sides, _ = read_shards([shard])
    labels = np.array([row["label"] for row in rows])
    return Job(
        config=config,
        source=source,
        sequences=sequences,
        train=sides,
        keys=sequences.key[sides].sum(1),  # the same for a pair whose sides are swapped
        labels=labels[None],
        weights=np.ones(len(rows)),
        validation=sides,
        validation_targets=Targets.of_shares(labels),
        to_score=np.arange(len(sequences)),
        checkpoints=f"{folder}/checkpoints",
        export_to=f"{folder}/model",
        reference=source if config.model.kind == "dpo" else None,
    )


def run(job, *conditions, frozen=None):
    """The outcome, and the lines that were reported. Each condition is a function of `conditions` and its arguments."""
    from ordray.training.worker import train_on_rank

    told = []
    with contextlib.ExitStack() as stack:
        if not is_in_process_group():  # a group that is left behind would send a later test's `train` to a cluster
            stack.enter_context(patch.dict(os.environ))  # and its rank would make TRL look for others
            stack.callback(leave_group)
        device = start_rank(1, on_gpu=bool(job.config.train.gpus))
        frozen = frozen or frozen_outputs(job, device)
        for condition, *arguments in conditions:
            stack.enter_context(condition(*arguments))
        outcome = train_on_rank(job, frozen, device, told.append)
    return outcome, [str(line) for line in told if isinstance(line, str | Began)]


def frozen_outputs(job, device):
    model = job.config.model
    if not (output := "logprob" if model.kind == "dpo" else job.source.features if model.tuning == "head" else None):
        return None
    frozen = Frozen(job.source, output, job.config.train.precision, int(job.sequences.length.max()), str(device))
    return FrozenOutputs(frozen(everything(job)), frozenset([frozen.scorer.arithmetic]))


def everything(job):
    return job.sequences.tokens(range(len(job.sequences)))


def margins(job, scores):
    return scores[job.train[:, 0]] - scores[job.train[:, 1]]


def schedule(job):
    return Schedule(
        job.config.train, job.config.seed, job.keys, job.sequences.prompt[job.train[:, 0]], job.are_rankings
    )
