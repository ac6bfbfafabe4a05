"""The one training loop: for reward models and DPO policies, on any number of ranks, under any launcher."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ordray import hashing
from ordray.cache.outputs import FrozenOutputs
from ordray.documents import from_json, to_json
from ordray.errors import RunError
from ordray.metrics.quality import fit_calibration, metric_values
from ordray.training import dpo
from ordray.training import engine as engines
from ordray.training.criterion import Criterion
from ordray.training.group import all_gather, all_reduce_named
from ordray.training.job import Job, Outcome
from ordray.training.learners import Learner, MicroBatch
from ordray.training.progress import (
    Began,
    CurvePoint,
    Evaluated,
    Progress,
    Report,
    Speed,
    Stepped,
    Work,
    best_point,
    is_out_of_patience,
)
from ordray.training.recovery import checkpoints
from ordray.training.recovery.stopping import Stopped
from ordray.training.schedule import Schedule
from ordray.training.scores import Scores

_REPORT_SECONDS = 1
_CURVE_TRAINING_PAIRS = 128
_MOST_SKIPPED_IN_A_ROW = 3


class Step(NamedTuple):
    """The plan of one optimizer step."""

    number: int
    """The step's index, from 0."""
    rows: np.ndarray
    """The global batch, as indices of training pairs."""
    budget: int
    """The most tokens in a micro-batch."""
    batches: list[MicroBatch]
    """This rank's micro-batches."""


class Loop:
    """One rank's part in a run. Every rank calls the same methods in the same order, as most hold collectives."""

    def __init__(
        self, job: Job, learner: Learner, reference: FrozenOutputs | None, report: Report, must_stop: Callable[[], bool]
    ) -> None:
        self.job = job
        self.learner = learner
        self.report = report
        self.must_stop = must_stop
        self.criterion = Criterion(job, learner.device)
        self.scores = Scores(job, learner, reference, report)
        prompts = job.sequences.prompt[job.train[:, 0]]
        self.schedule = Schedule(job.config.train, job.config.seed, job.keys, prompts, job.are_rankings)
        self.clock = checkpoints.Clock()
        self.metric_names = ["loss"]
        if job.config.model.kind == "dpo":
            self.metric_names += dpo.METRICS
        self.curve: list[CurvePoint] = []
        self.work = Work(seconds=0.0, pairs=0.0, tokens=0.0, padding=0.0)
        self.best_weights: dict[str, Tensor] = {}
        """This rank's shard of the model's weights at the best step."""
        self.best_criterion: list[object] = []
        """The state of the loss's own parameters at the best step."""
        self.skipped: list[int] = []
        """The steps, counted from 1, whose gradient was not finite."""
        self.unreported: list[tuple[int, dict[str, float]]] = []
        """The number and metrics of each step that is still to be sent to the driver."""

    def run(self) -> tuple[Outcome, np.ndarray]:
        """Train from the last checkpoint to the end. Returns the outcome and the model's outputs for `job.to_score`."""
        config = self.job.config
        evaluations = self.schedule.evaluations()  # the numbers of steps after which to evaluate
        done = self.resume()
        if done == 0 and evaluations:
            self.evaluate(0)
        self.report(Began(len(self.job.train), self.schedule.steps, self.learner.compute_path))
        if is_out_of_patience(self.curve, config):  # early stopping had already ended the run at its checkpoint
            return self.finish(done)

        last_report = step_began = time.monotonic()
        for step in self.planned_steps(done):
            totals, grad_norm = self.train_step(step)
            done = step.number + 1
            self.record_step(step, totals, grad_norm, seconds=time.monotonic() - step_began)
            is_last = done == self.schedule.steps
            if done in evaluations or is_last or time.monotonic() - last_report > _REPORT_SECONDS:
                self.report_steps()
                last_report = time.monotonic()
            if done in evaluations:
                self.evaluate(done)
            self.checkpoint_if_due(done, totals)
            if done in evaluations and is_out_of_patience(self.curve, config):
                break
            step_began = time.monotonic()
        return self.finish(done)

    def train_step(self, step: Step) -> tuple[dict[str, float], float]:
        """Run one optimizer step. Returns its totals over all ranks, and the gradient norm before clipping."""
        totals = self.accumulate_gradients(step)
        while totals["out_of_memory"]:
            self.shrink_micro_batches(step)
            totals = self.accumulate_gradients(step)
        if not math.isfinite(totals["loss"]):
            raise RunError(
                f"The loss is {totals['loss']} at step {step.number + 1}. Lower train.lr, or use train.precision=fp32."
            )

        settings = self.job.config.train
        lr = self.schedule.lr(step.number)
        grad_norm = engines.update(self.learner.engine, lr, settings.max_grad_norm)
        if math.isfinite(grad_norm):
            self.criterion.update(len(step.rows), lr_factor=lr / settings.lr)  # the loss's own parameters
        else:
            self.skip(step.number + 1)
        return totals, grad_norm

    def accumulate_gradients(self, step: Step) -> dict[str, float]:
        """Run this rank's micro-batches forward and backward. Returns the metrics and counts, summed over all ranks."""
        if step.budget != self.learner.budget:  # it was planned before memory ran out
            step = self.plan(step.number, step.rows, self.learner.budget)
        epoch = self.schedule.epoch(step.number)
        # `job.labels` has shape (epochs, pairs), or (1, pairs) if every epoch has the same labels.
        labels = self.job.labels[epoch % len(self.job.labels), step.rows]

        local_metrics = torch.zeros(len(self.metric_names), device=self.learner.device)
        completed = 0
        for batch in step.batches:
            metrics = self.forward_backward(batch, step.rows, labels)
            if metrics is None:
                break
            local_metrics += metrics
            completed += 1
        for _ in step.batches[completed:]:  # memory ran out, but the other ranks count on this one's collectives
            self.learner.idle()

        local_counts = {  # the flags are summed too, so that every rank acts on one that any rank raised
            "tokens": sum(batch.tokens for batch in step.batches),
            "padding": sum(batch.padding for batch in step.batches),
            "out_of_memory": completed < len(step.batches),
            "checkpoint_overdue": self.clock.overdue,
            "asked_to_stop": self.must_stop(),
        }
        return all_reduce_named(local_counts, self.metric_names, local_metrics)  # waits for the device

    def skip(self, step: int) -> None:
        """Record a step whose gradient was not finite. Raise RunError after several in a row, or if all steps were."""
        self.criterion.zero_grad()
        self.skipped.append(step)
        in_a_row = min(_MOST_SKIPPED_IN_A_ROW, self.schedule.steps)
        first = step - in_a_row + 1
        if self.skipped[-in_a_row:] == list(range(first, step + 1)):
            raise RunError(
                f"The gradient is not finite in any step from {first:,} to {step:,}. "
                "Lower train.lr, or use train.precision=fp32."
            )
        self.report(f"Skipping step {step:,}, whose gradient is not finite")

    def forward_backward(self, batch: MicroBatch, step_rows: np.ndarray, step_labels: np.ndarray) -> Tensor | None:
        """Add a micro-batch's part to the step's gradient. Returns its part of the metrics.

        Returns None if memory ran out outside a collective, where this rank can still keep in step with the others.
        """
        engine = self.learner.engine
        may_be_in_collective = engine.zero_optimization_stage() == 3  # ZeRO-3 gathers weights in the forward pass
        try:
            loss, metrics = self.micro_batch_loss(batch, step_rows, step_labels)
            may_be_in_collective = engine.zero_optimization_stage() >= 2  # these reduce gradients in the backward pass
            # DeepSpeed averages over ranks, and the loss is to be summed over them.
            engine.backward(loss * dist.get_world_size(), scale_wrt_gas=False)
        except torch.OutOfMemoryError:
            if may_be_in_collective:
                raise
            return None
        return metrics

    def micro_batch_loss(
        self, batch: MicroBatch, step_rows: np.ndarray, step_labels: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return a micro-batch's part of the step's mean loss, and its part of each of `metric_names`.

        `step_rows` are the step's pairs over all ranks, as rows of the training set. `batch.rows` indexes into them.
        """
        training_rows = step_rows[batch.rows]
        outputs = self.learner.outputs(batch)  # (sequences,): scores, or a policy's log-probabilities
        sides = batch.sides.to(outputs.device, non_blocking=True)  # (pairs, 2): the sequences of A and B
        scores = self.scores(outputs, batch.sequences)[sides]
        # Stacked, so that one copy takes both to the device.
        on_host = torch.from_numpy(np.stack([step_labels[batch.rows], self.job.weights[training_rows]]))
        label, weight = on_host.to(scores, non_blocking=True)  # each (pairs,)

        loss = (weight * self.criterion(scores, label, training_rows)).sum() / len(step_rows)
        if self.job.config.model.kind != "dpo":
            return loss, loss.detach()[None]  # the loss is the only metric

        sft_weight = self.job.config.loss.sft_weight
        if sft_weight:  # the mean negative log-likelihood of the step's preferred tokens
            response_lengths = self.scores.tokens[self.job.train[step_rows]]  # (step's pairs, 2)
            step_tokens = dpo.preferred_tokens(response_lengths, step_labels, self.job.weights[step_rows])
            loss = loss - sft_weight * dpo.preferred_logprob(outputs[sides], label, weight) / step_tokens
        dpo_metrics = dpo.metric_sums(scores, outputs[sides], label) / len(step_rows)
        return loss, torch.cat([loss[None], dpo_metrics]).detach()

    def shrink_micro_batches(self, step: Step) -> None:
        """Drop the gradients of a step in which some rank ran out of memory, and lower the token budget on all."""
        engines.drop_gradients(self.learner.engine)
        self.criterion.zero_grad()
        self.learner.budget = budget = max(all_gather(self.learner.smaller_budget()))
        self.report(f"Out of memory in step {step.number + 1:,}; taking it again with a budget of {budget:,} tokens")

    def plan(self, number: int, rows: np.ndarray, budget: int) -> Step:
        """Split this rank's part of the global batch `rows` into micro-batches of about `budget` tokens at most."""
        return Step(number, rows, budget, self.learner.plan(self.job.train[rows], budget))

    def planned_steps(self, first: int) -> Iterator[Step]:
        """Yield the steps from `first` on. Beside a GPU, a thread collates the next step while this one runs."""
        steps = ((number, self.schedule.pairs(number)) for number in range(first, self.schedule.steps))
        if self.learner.device.type == "cpu":
            yield from (self.plan(*step, self.learner.budget) for step in steps)
            return
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(self.learner.device,)) as planner:
            plans = (planner.submit(self.plan, *step, self.learner.budget) for step in steps)
            upcoming = next(plans, None)
            while upcoming:
                ready = upcoming.result()
                upcoming = next(plans, None)  # which starts the thread on it
                yield ready

    def record_step(self, step: Step, totals: dict[str, float], grad_norm: float, seconds: float) -> None:
        """Count the step's work, and hold its metrics for the next report."""
        self.work["seconds"] += seconds
        self.work["pairs"] += len(step.rows)
        self.work["tokens"] += totals["tokens"]
        self.work["padding"] += totals["padding"]
        values = {"lr": self.schedule.lr(step.number), "grad_norm": grad_norm}
        values |= {"pairs_per_second": len(step.rows) / seconds, "tokens_per_second": totals["tokens"] / seconds}
        self.unreported.append((step.number + 1, values | {name: totals[name] for name in self.metric_names}))

    def report_steps(self) -> None:
        """Send the metrics of the steps since the last report to the driver."""
        points = [
            (step, {f"train/{name}": value for name, value in values.items() if math.isfinite(value)})
            for step, values in self.unreported
        ]
        self.report(Stepped(points, self.schedule.steps))
        self.unreported = []

    @torch.no_grad()
    def evaluate(self, step: int) -> None:
        """Add a point to the learning curve: the loss on a fixed set of training pairs, and the validation metrics."""
        job = self.job
        targets = self.job.validation_targets
        draws = hashing.uniform(job.keys, job.config.seed, "fixed pairs")  # the same at every point of the curve
        fixed = draws.argsort()[:_CURVE_TRAINING_PAIRS]
        pairs = np.concatenate([job.train[fixed], job.validation])  # (pairs, 2): the sequences of A and B

        # Pairs may share a sequence, so score each distinct one once, and then look up the two scores of each pair.
        sequences, positions = np.unique(pairs, return_inverse=True)
        outputs = torch.from_numpy(self.scores.outputs(sequences, step))
        sequence_scores = self.scores(outputs, sequences)
        pair_scores = sequence_scores[positions.reshape(-1, 2)]
        training_scores, validation_scores = pair_scores.split([len(fixed), len(job.validation)])

        margins = self.criterion.margins(validation_scores, job.validation_length_ratio, rows=slice(None)).numpy()
        metrics = metric_values(margins, targets, fit_calibration(margins, targets))
        first_epoch_labels = torch.from_numpy(job.labels[0, fixed])
        pair_losses = self.criterion(training_scores, first_epoch_labels, fixed).numpy()
        loss = float(np.average(pair_losses, weights=job.weights[fixed]))
        self.curve.append(CurvePoint(step=step, train_loss=loss, **metrics))

        self.report(Evaluated(self.curve[-1], self.schedule.steps))
        if job.config.train.keep == "best":
            self.remember_if_best()

    def remember_if_best(self) -> None:
        """Copy the weights to the host if the curve's newest point is its best."""
        if best_point(self.curve, self.job.config) == len(self.curve) - 1:
            self.best_weights.clear()  # so that the host never holds two copies
            self.best_weights.update(checkpoints.local_shard(self.learner.engine, ("weight",)))
            self.best_criterion = self.criterion.state()

    def checkpoint_if_due(self, done: int, totals: dict[str, float]) -> None:
        """Save a checkpoint after `done` steps if one is due. If a stop was asked for, save one and raise `Stopped`."""
        every = self.job.config.train.checkpoint_steps
        if every:
            is_due = done % every == 0
        else:  # go by time: `totals` counts the ranks whose clocks say so
            is_due = totals["checkpoint_overdue"] > 0
        if is_due or totals["asked_to_stop"]:
            progress = Progress(curve=to_json(self.curve), work=self.work, skipped=self.skipped)
            progress |= {"objective": self.criterion.state(), "best_objective": self.best_criterion}
            with self.clock.saving():
                checkpoints.save(self.learner.engine, self.job.checkpoints, done, progress, self.best_weights)
        if totals["asked_to_stop"]:
            self.report(f"Saved a checkpoint after step {done:,}")
            all_gather(None)  # a barrier, since the first rank to end takes the others with it
            raise Stopped

    def resume(self) -> int:
        """Restore the newest whole checkpoint, if there is one. Returns the number of steps that are done."""
        path, damaged = checkpoints.latest(self.job.checkpoints)
        for other in damaged:
            self.report(f"The checkpoint {other} is damaged; going back to an earlier step")
        if path is None:
            return 0
        step, progress, self.best_weights = checkpoints.restore(self.learner.engine, path)
        self.curve = [from_json(CurvePoint, point) for point in progress["curve"]]
        self.work = progress["work"]
        self.criterion.restore(progress.get("objective", []))
        self.best_criterion = progress.get("best_objective", [])
        self.skipped = progress.get("skipped", [])
        self.report(f"Resuming after step {step:,}")
        return step

    def finish(self, done: int) -> tuple[Outcome, np.ndarray]:
        """Go back to the step that `train.keep` asks for, and score `job.to_score` with it."""
        kept = done
        if done < self.schedule.steps:
            self.report(f"Stopping after step {done:,}: the curve has had no new best for train.patience points")
        if self.job.config.train.keep == "best":
            kept = self.curve[best_point(self.curve, self.job.config)].step
            self.report(f"Keeping step {kept:,}, the best by {self.job.config.sweep.metric}")
            checkpoints.load_shards(self.learner.engine, self.best_weights)
            self.criterion.restore(self.best_criterion)
        outputs = self.scores.outputs(self.job.to_score, kept)
        scores = self.scores(torch.from_numpy(outputs), self.job.to_score).numpy()
        return Outcome(scores, self.curve, self.speed(done), kept, self.criterion.learned()), outputs

    def speed(self, steps: int) -> Speed:
        """Return the run's throughput, and the fraction of its tokens that were padding."""
        seconds = self.work["seconds"]
        tokens = self.work["tokens"]
        return Speed(
            path=self.learner.compute_path,
            token_budget=self.learner.budget or None,
            steps=steps,
            seconds=seconds,
            tokens=int(tokens),
            pairs_per_second=self.work["pairs"] / seconds,
            tokens_per_second=tokens / seconds,
            padding=self.work["padding"] / tokens if tokens else 0.0,
            skipped_steps=self.skipped or None,
        )
