"""One run on one rank: load the model, run the loop, free the device and export.

DeepSpeed and transformers are imported where they are used: they take seconds, and a solved head needs neither.
"""

import functools
import gc
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from ordray.cache.outputs import FrozenOutputs
from ordray.errors import RunError, UserError
from ordray.models.files import stored
from ordray.training.head_solver import solve_head
from ordray.training.job import Job, Outcome
from ordray.training.progress import Event, Report
from ordray.training.recovery import stopping
from ordray.training.recovery.retries import NeedsSmallerBudget, out_of_memory

if TYPE_CHECKING:
    from ordray.training.learners import Learner

_VERIFIED_SEQUENCES = 6
"""The number of sequences on which the exported model is checked against the trained one."""


def train_on_rank(job: Job, frozen: FrozenOutputs | None, device: torch.device, report: Report) -> Outcome:
    """Load the model, train it and, on rank 0, export it. All ranks must call it.

    `frozen` has each sequence's features for head tuning, or its reference log-probability for DPO.
    """
    if dist.get_rank() != 0:
        report = _ignore
    elif job.export_to:
        from ordray.models.files.export.model import stored_precision
        from ordray.models.files.export.readiness import require_room

        require_room(job.source, stored_precision(job.config), job.export_to)
    discards_own_head = job.source.is_scorer and not job.source.continues_head
    if job.config.model.tuning == "head" and discards_own_head:
        report(f"The head starts at zero, and not from that of {job.source.name}")
    if job.config.model.solves_head and frozen:
        outcome, head = solve_head(job, frozen.values, report)
        outputs = outcome.scores
        weights = {"head": head}
    else:
        outcome, outputs, weights = _run_loop(job, frozen, device, report)
    if job.export_to and dist.get_rank() == 0:
        _export(job, job.export_to, weights, outputs, device)
    return outcome


def _ignore(event: Event) -> None:
    """Report nothing. Rank 0 speaks for all."""


def _start_learner(job: Job, frozen: FrozenOutputs | None, device: torch.device) -> "Learner":
    from ordray.training.learners import HeadLearner, ModelLearner

    try:
        if job.config.model.tuning == "head" and frozen:
            return HeadLearner(job, frozen.values, device)
        return ModelLearner(job, device)
    except torch.OutOfMemoryError:
        raise out_of_memory() from None


def _run_loop(
    job: Job, frozen: FrozenOutputs | None, device: torch.device, report: Report
) -> tuple[Outcome, np.ndarray, dict[str, Tensor]]:
    """Train with DeepSpeed and free the device. Returns the outcome, the outputs for `job.to_score` and the weights."""
    from ordray.training.loop import Loop

    _exempt_from_collection("the imports")  # gc.freeze, once in a process for each label, keeps collections fast
    _free_engines(job)  # a failed run's traceback keeps its engine alive until after that run has returned
    learner = _start_learner(job, frozen, device)
    reference = None if job.config.model.tuning == "head" else frozen  # a head's frozen outputs are its features
    try:
        if learner.new_weights:
            report(f"The head is new, and starts at random: {', '.join(learner.new_weights)}")
        with stopping.listening(job.config.output) as asked_to_stop:
            outcome, outputs = Loop(job, learner, reference, report, asked_to_stop.is_set).run()
        weights = learner.weights() if job.export_to else {}
    except torch.OutOfMemoryError:
        raise NeedsSmallerBudget(learner.smaller_budget()) from None
    finally:
        learner.engine.destroy()
    del learner  # the export needs the device's memory
    _free_engines(job)
    _exempt_from_collection("what the first run imported")
    return outcome, outputs, weights


def _free_engines(job: Job) -> None:
    """Free the DeepSpeed engines that are no longer in use.

    An engine is full of reference cycles, so a reused process would otherwise keep 14 bytes per weight from each trial.
    """
    if job.config.model.tuning != "head":  # a head's few weights can wait for Python's own collections
        gc.collect()
        torch.cuda.empty_cache()


@functools.cache
def _exempt_from_collection(what: str) -> None:
    """Hide all objects that exist now from the garbage collector, only once for each value of `what`.

    A collection that walks through all of transformers takes longer than a small trial.
    """
    gc.collect()  # garbage that is frozen is never freed, and it may hold an oracle's weights
    gc.freeze()


def _export(job: Job, folder: str, weights: dict[str, Tensor], outputs: np.ndarray, device: torch.device) -> None:
    """Write the model to a temporary folder, check that it reproduces `outputs`, and install it in `folder`.

    `outputs` are the trained model's for the sequences `job.to_score`, of which only the shortest few are checked. A
    model that fails the check is installed beside `folder`, so that its weights are not lost.
    """
    from ordray.models.files.export.check import verify
    from ordray.models.files.export.model import write_model

    shortest = job.sequences.length[job.to_score].argsort()[:_VERIFIED_SEQUENCES]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            write_model(Path(scratch), job.source, job.reference, job.config, weights, home=folder)
            stored.copy_training_record(f"{job.checkpoints}/{stored.TRAINED}", scratch)
        except (OSError, SafetensorError) as error:
            raise RunError(f"Cannot export to {scratch}: {error}. Set TMPDIR to a folder with room.") from None
        sequences = job.sequences.tokens(job.to_score[shortest])
        try:
            verify(Path(scratch), job.config, sequences, outputs[shortest], device)
        except (RunError, UserError, torch.OutOfMemoryError) as error:
            stored.install(scratch, f"{folder}-unverified", written_for=folder)
            raise RunError(f"The export failed its check, and is kept in {folder}-unverified. {error}") from None
        stored.install(scratch, folder, written_for=folder)
