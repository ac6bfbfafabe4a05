"""Scores from a learner's outputs: unchanged for a reward model, and relative to the reference for a policy."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ordray.cache.outputs import FrozenOutputs
from ordray.errors import RunError
from ordray.models.scoring_model import response_tokens
from ordray.training.group import all_reduce_sum
from ordray.training.job import Job
from ordray.training.learners import Learner
from ordray.training.progress import Report

_SEQUENCES_PER_CHUNK = 4096


class Scores:
    """The map from a learner's outputs to scores. `reference` has the cached log-probabilities for DPO, else None."""

    def __init__(self, job: Job, learner: Learner, reference: FrozenOutputs | None, report: Report) -> None:
        self._job = job
        self._learner = learner
        self.tokens = response_tokens(job.sequences.start, job.sequences.length)
        self._reference = None if reference is None else self._reference_logprobs(reference, report)

    def __call__(self, outputs: Tensor, sequences: np.ndarray) -> Tensor:
        """Return the scores of `sequences`: a reward model's `outputs` as they are, or a policy's implicit rewards."""
        if self._reference is None:
            return outputs
        loss = self._job.config.loss
        on_host = np.stack([self._reference[sequences], self.tokens[sequences]])
        reference, tokens = torch.from_numpy(on_host).to(outputs, non_blocking=True)
        rewards = loss.beta * (outputs - reference)
        if loss.is_by_token:
            return rewards / tokens
        return rewards

    @torch.no_grad()
    def outputs(self, sequences: np.ndarray, step: int) -> np.ndarray:
        """Return the model's output for each of these distinct sequences, each computed on exactly one rank.

        All ranks must call it. `step` is only for the error that is raised if an output is not finite.
        """
        learner = self._learner
        learner.engine.eval()
        outputs = torch.zeros(len(sequences), device=learner.device)
        for chunk, budget in self._chunks(sequences):
            # `plan` deals out rows of sequences, usually pairs. Here a row has one sequence, so there is only side 0.
            for batch in learner.plan(sequences[chunk, None], budget):
                outputs[chunk[batch.rows]] = learner.outputs(batch)[batch.sides[:, 0]]
        learner.engine.train()
        all_reduce_sum(outputs)  # in place: each rank has left zeros for the other ranks' sequences
        if not outputs.isfinite().all():
            raise RunError(f"Scores are not finite after step {step}. Lower train.lr, or use train.precision=fp32.")
        return outputs.cpu().numpy().astype(float)

    def _chunks(self, sequences: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Yield positions in `sequences` that are planned together, with the token budget of their micro-batches.

        The budget was measured for training. A text that is longer than training reads gets a micro-batch of its own.
        """
        job = self._job
        by_prompt = job.sequences.prompt[sequences].argsort(kind="stable")  # neighbours can share a prompt's work
        is_long = job.sequences.length[sequences[by_prompt]] > job.source.limit(job.config.data.max_length)
        for positions, budget in ((by_prompt[~is_long], self._learner.budget), (by_prompt[is_long], 1)):
            for begin in range(0, len(positions), _SEQUENCES_PER_CHUNK):
                yield positions[begin : begin + _SEQUENCES_PER_CHUNK], budget

    def _reference_logprobs(self, reference: FrozenOutputs, report: Report) -> np.ndarray:
        """Return the reference's log-probabilities, recomputed here if the cached ones would round differently.

        In bf16 two compute paths differ by half a nat, which a policy would take for its own change. Only a policy that
        starts as its reference can recompute them.
        """
        job = self._job
        arithmetic = self._learner.arithmetic
        assert job.reference is not None
        starts_as_reference = (job.reference.revision, job.reference.layers) == (job.source.revision, job.source.layers)
        if job.config.train.precision == "fp32" or not starts_as_reference or reference.arithmetic == {arithmetic}:
            return reference.values
        report(f"The cached reference is from another path; computing it on this one ({arithmetic})")
        return self.outputs(np.arange(len(job.sequences)), 0).astype(np.float32)
