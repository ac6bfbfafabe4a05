"""The one training loop: for reward models and policies, on any number of ranks, under either launcher."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from ordray import chance, storage
from ordray.errors import RunError
from ordray.metrics.quality import METRICS, fit_calibration, measure
from ordray.models import export, losses
from ordray.models.source import FACTS
from ordray.training import checkpoints
from ordray.training.group import device, prepare, summed
from ordray.training.job import Job, Outcome, Report
from ordray.training.learners import HeadLearner, Learner, MicroBatch, ModelLearner
from ordray.training.schedule import Schedule

_CHECKPOINT_SECONDS = 600
_NEWS_SECONDS = 30
_FIXED_PAIRS = 128
_SCORED_AT_ONCE = 4096


def train(job: Job, frozen: np.ndarray | None, threads: int, report: Report) -> Outcome:
    """Every rank calls this. `frozen` has each sequence's features, or for DPO its reference log-probability."""
    prepare(threads)
    is_head = job.config.model.tuning == "head"
    with contextlib.ExitStack() as cleanup:
        try:
            learner: Learner = HeadLearner(job, frozen) if is_head and frozen is not None else ModelLearner(job)
            cleanup.callback(learner.engine.destroy)
            rank_0_reports = report if dist.get_rank() == 0 else lambda _: None
            return Loop(job, learner, None if is_head else frozen, rank_0_reports).run()
        except torch.OutOfMemoryError:
            raise RunError(
                "The GPU ran out of memory. Lower train.token_budget, or set train.gradient_checkpointing, "
                "train.zero_stage=3 or train.offload; the run then resumes."
            ) from None


class Loop:
    def __init__(self, job: Job, learner: Learner, reference: np.ndarray | None, report: Report) -> None:
        self.job, self.learner, self.reference, self.report = job, learner, reference, report
        self.loss = losses.configured(job.config.loss)
        self.schedule = Schedule(job.config.train, job.config.seed, job.keys, job.sequences.prompt[job.train[:, 0]])
        self.checkpoints = f"{job.folder}/checkpoints"
        self.curve: list[dict[str, Any]] = []
        self.work = dict.fromkeys(("seconds", "pairs", "tokens", "padding"), 0.0)

    def run(self) -> Outcome:
        steps, every = self.schedule.steps, self.job.config.train.checkpoint_steps
        evaluations = self.schedule.evaluations()
        first = self.resume()
        if first == 0 and evaluations:
            self.evaluate(0)
        self.report(f"Training on {len(self.job.train):,} pairs for {steps:,} steps; path: {self.learner.path}")
        saved = told = began = time.monotonic()
        for step, rows, batches in self.planned(first):
            loss, overdue = self.step(step, rows, batches, overdue=time.monotonic() - saved > _CHECKPOINT_SECONDS)
            self.work["seconds"] += time.monotonic() - began
            if step + 1 in evaluations:
                self.evaluate(step + 1)
            if (step + 1) % every == 0 if every else overdue:
                progress = {"curve": self.curve, "work": self.work}
                checkpoints.save(self.learner.engine, self.checkpoints, step + 1, progress)
                saved = time.monotonic()
            if (began := time.monotonic()) - told > _NEWS_SECONDS:
                self.report(
                    f"Step {step + 1:,} of {steps:,}: loss {loss:.4f}, {self.speed()['pairs_per_second']:.1f} pairs/s"
                )
                told = began
        outputs = self.outputs(self.job.wanted, steps)
        if self.job.export:
            self.export(outputs)
        return Outcome(self.scores(torch.from_numpy(outputs), self.job.wanted).numpy(), self.curve, self.speed())

    def planned(self, first: int) -> Iterator[tuple[int, np.ndarray, list[MicroBatch]]]:
        """Each step with its pairs and this rank's micro-batches. Beside a GPU, a thread plans one step ahead."""

        def plan(step: int) -> tuple[int, np.ndarray, list[MicroBatch]]:
            rows = self.schedule.pairs(step)
            return step, rows, self.learner.plan(self.job.train[rows])

        steps = range(first, self.schedule.steps)
        if not torch.cuda.is_available() or not steps:
            yield from map(plan, steps)
            return
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device(),)) as planner:
            ahead = planner.submit(plan, first)
            for step in steps[1:]:
                ready, ahead = ahead.result(), planner.submit(plan, step)
                yield ready
            yield ahead.result()

    def step(self, step: int, rows: np.ndarray, batches: list[MicroBatch], overdue: bool) -> tuple[float, bool]:
        """The step's mean loss, and whether any rank is overdue for a checkpoint."""
        labels = self.job.labels[self.schedule.epoch(step) % len(self.job.labels), rows]
        local_loss = torch.zeros((), device=device())
        for batch in batches:
            scores = self.scores(self.learner.outputs(batch), batch.sequences)
            sides = batch.sides.to(scores.device, non_blocking=True)
            label = torch.from_numpy(labels[batch.rows]).to(scores, non_blocking=True)
            loss = self.loss(scores[sides[:, 0]] - scores[sides[:, 1]], label).sum() / len(rows)
            # DeepSpeed averages over ranks, and the loss is to be summed over them.
            self.learner.engine.backward(loss * dist.get_world_size(), scale_wrt_gas=False)
            local_loss += loss.detach()
        local = [sum(batch.tokens for batch in batches), sum(batch.padding for batch in batches), overdue]
        totals = torch.cat([local_loss[None], local_loss.new_tensor(local)])
        global_loss, tokens, padding, any_overdue = summed(totals).tolist()  # the step's only wait for the device
        if not math.isfinite(global_loss):
            raise RunError(
                f"The loss is {global_loss} at step {step + 1}. Lower train.lr, or use train.precision=fp32."
            )
        self.update(self.schedule.rate(step))
        for name, amount in (("pairs", len(rows)), ("tokens", tokens), ("padding", padding)):
            self.work[name] += amount
        return global_loss, bool(any_overdue)

    def update(self, rate: float) -> None:
        for group in self.learner.engine.optimizer.param_groups:
            group["lr"] = rate
        self.learner.engine.step()

    def scores(self, outputs: Tensor, sequences: np.ndarray) -> Tensor:
        if self.reference is None:
            return outputs
        reference = torch.from_numpy(self.reference[sequences]).to(outputs, non_blocking=True)
        return self.job.config.loss.beta * (outputs - reference)

    @torch.no_grad()
    def outputs(self, sequences: np.ndarray, step: int) -> np.ndarray:
        """The model's output for each of these distinct sequences, each computed on exactly one rank."""
        self.learner.engine.eval()
        outputs = torch.zeros(len(sequences), device=device())
        for begin in range(0, len(sequences), _SCORED_AT_ONCE):
            for batch in self.learner.plan(sequences[begin : begin + _SCORED_AT_ONCE, None]):
                outputs[begin + batch.rows] = self.learner.outputs(batch)[batch.sides[:, 0]]
        self.learner.engine.train()
        if not summed(outputs).isfinite().all():
            raise RunError(f"Scores are not finite after step {step}. Lower train.lr, or use train.precision=fp32.")
        return outputs.cpu().numpy().astype(float)

    def evaluate(self, step: int) -> None:
        """Add a point to the curve: the loss on a fixed set of training pairs, and the validation metrics."""
        job = self.job
        fixed = chance.uniform(job.keys, job.config.seed, "fixed pairs").argsort()[:_FIXED_PAIRS]
        sequences, sides = np.unique(np.concatenate([job.train[fixed], job.watched]), return_inverse=True)
        scores = self.scores(torch.from_numpy(self.outputs(sequences, step)), sequences)[sides.reshape(-1, 2)]
        trained, watched = (scores[:, 0] - scores[:, 1]).split([len(fixed), len(job.watched)])
        metrics = measure(watched.numpy(), job.watched_targets, fit_calibration(watched.numpy(), job.watched_targets))
        loss = self.loss(trained, torch.from_numpy(job.labels[0, fixed])).mean().item()
        self.curve.append({"step": step, "train_loss": loss} | {name: metrics[name] for name in METRICS})
        self.report(self.curve[-1] | {"steps": self.schedule.steps})

    def resume(self) -> int:
        """The first step to take."""
        self.learner.engine.train()
        path, damaged = checkpoints.latest(self.checkpoints)
        for other in damaged:
            self.report(f"The checkpoint {other} is damaged; going back to an earlier step")
        if path is None:
            return 0
        for batch in self.learner.plan(self.job.train[:1]):  # a step of no size, after which the optimizer has a state
            self.learner.engine.backward(0 * self.learner.outputs(batch).sum(), scale_wrt_gas=False)
        self.update(0.0)
        step, progress = checkpoints.restore(self.learner.engine, path)
        self.curve, self.work = progress["curve"], progress["work"]
        self.report(f"Resuming after step {step:,}")
        return step

    def speed(self) -> dict[str, Any]:
        seconds, pairs, tokens, padding = self.work.values()
        return {
            "path": self.learner.path,
            "steps": self.schedule.steps,
            "seconds": seconds,
            "tokens": int(tokens),
            "pairs_per_second": pairs / seconds,
            "tokens_per_second": tokens / seconds,
            "padding": padding / tokens if tokens else 0.0,
        }

    def export(self, outputs: np.ndarray) -> None:
        job, weights = self.job, self.learner.weights()
        if dist.get_rank() == 0:
            shortest = job.sequences.length[job.wanted].argsort()[:6]
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    export.write_model(Path(scratch), job.source, job.reference, job.config, weights)
                except (OSError, SafetensorError) as error:
                    raise RunError(f"Cannot export to {scratch}: {error}. Set TMPDIR to a folder with room.") from None
                export.verify(Path(scratch), job.config, job.sequences.tokens(job.wanted[shortest]), outputs[shortest])
                storage.copy_folder(scratch, f"{job.folder}/model", last=FACTS)
