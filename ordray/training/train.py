"""One run on one rank: load the model, run the loop, free the device and export."""

import functools
import gc
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from ordray.cache.outputs import FrozenOutputs
from ordray.errors import RunError
from ordray.models import export, stored
from ordray.training.job import Job, Outcome
from ordray.training.learners import HeadLearner, Learner, ModelLearner
from ordray.training.loop import Loop
from ordray.training.progress import Report
from ordray.training.recovery import stopping
from ordray.training.recovery.restart import NeedsSmallerBudget, out_of_memory

_VERIFIED = 6


def train(job: Job, frozen: FrozenOutputs | None, device: torch.device, report: Report) -> Outcome:
    """Every rank calls this. `frozen` has each sequence's features, or for DPO its reference log-probability."""
    is_first = dist.get_rank() == 0
    _exempt_from_collection("the imports")
    _free_engines(job)  # one that failed is held by its traceback until after its own call has ended
    outcome, outputs, weights = _fit(job, frozen, device, report if is_first else lambda _: None)
    _free_engines(job)
    _exempt_from_collection("what the first run imported")
    if job.export_to and is_first:
        _export(job, job.export_to, weights, outputs, device)
    return outcome


def _fit(
    job: Job, frozen: FrozenOutputs | None, device: torch.device, report: Report
) -> tuple[Outcome, np.ndarray, dict[str, Tensor]]:
    """Also the model's outputs for the sequences to score, and the weights to export."""
    is_head = job.config.model.tuning == "head"
    try:
        learner: Learner = HeadLearner(job, frozen.values, device) if is_head and frozen else ModelLearner(job, device)
    except torch.OutOfMemoryError:
        raise out_of_memory() from None
    try:
        if learner.new_weights:
            report(f"The head is new, and starts at random: {', '.join(learner.new_weights)}")
        if is_head and job.source.is_scorer and not job.source.continues_head:
            report(f"The head starts at zero, and not from that of {job.source.name}")
        with stopping.listening(job.config.output) as asked:
            outcome, outputs = Loop(job, learner, None if is_head else frozen, report, asked.is_set).run()
        return outcome, outputs, learner.weights() if job.export_to else {}
    except torch.OutOfMemoryError:
        raise NeedsSmallerBudget(learner.smaller_budget()) from None
    finally:
        learner.engine.destroy()


def _free_engines(job: Job) -> None:
    """An engine is full of cycles, so that a reused process would keep 14 bytes a weight from each trial."""
    if job.config.model.tuning != "head":  # whose few weights can wait for Python's own collections
        gc.collect()
        torch.cuda.empty_cache()


@functools.cache
def _exempt_from_collection(what: str) -> None:
    """Once for each `what`. A collection that walks through all of transformers takes longer than a small trial."""
    gc.freeze()


def _export(job: Job, folder: str, weights: dict[str, Tensor], outputs: np.ndarray, device: torch.device) -> None:
    shortest = job.sequences.length[job.to_score].argsort()[:_VERIFIED]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            export.write_model(Path(scratch), job.source, job.reference, job.config, weights)
        except (OSError, SafetensorError) as error:
            raise RunError(f"Cannot export to {scratch}: {error}. Set TMPDIR to a folder with room.") from None
        export.verify(
            Path(scratch), job.config, job.sequences.tokens(job.to_score[shortest]), outputs[shortest], device
        )
        stored.install(scratch, folder)
