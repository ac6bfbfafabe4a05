"""The whole training loss: the chosen objective, with the terms that can be added to any objective."""

from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ordray.training.group import all_reduce_sum
from ordray.training.job import Job
from ordray.training.objectives import OBJECTIVES
from ordray.training.progress import Learned

_ADAGRAD_LR = 0.5
"""Adagrad's steps shrink with the evidence on each parameter: a rater may have five votes or five thousand."""


class Criterion(nn.Module):
    """Computes each pair's loss from its scores, and trains the few parameters that the loss itself has."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        self._job = job
        self._center = job.config.loss.center
        self.pair_loss = OBJECTIVES[job.config.loss.name].build(job)
        self.length_weight: nn.Parameter | None = None
        if job.config.loss.length_control:
            self.length_weight = nn.Parameter(torch.zeros(()))
        self._weights = list(self.to(device).parameters())
        self._squared_gradients = [torch.ones_like(weight) for weight in self._weights]

    def forward(self, scores: Tensor, label: Tensor, rows: np.ndarray) -> Tensor:
        """Return the loss of the training pairs at `rows`, shape (pairs,), from their scores, shape (pairs, 2)."""
        loss = self.pair_loss(self.margins(scores, self._job.length_ratio, rows), label, rows)
        if self._center:
            loss = loss + self._center * scores.sum(1).square()
        return loss

    def margins(self, scores: Tensor, length_ratio: np.ndarray | None, rows: np.ndarray | slice) -> Tensor:
        """Return A's score minus B's, plus the learned effect of their lengths under `loss.length_control`."""
        margin = scores[:, 0] - scores[:, 1]
        if self.length_weight is None or length_ratio is None:
            return margin
        return margin + self.length_weight.to(margin) * torch.from_numpy(length_ratio[rows]).to(margin)

    def update(self, global_pairs: int, lr_factor: float) -> None:
        """Take an Adagrad step on the loss's own parameters. All ranks must call it."""
        penalty = self.pair_loss.penalty()
        if penalty is not None:
            (penalty / len(self._job.train)).backward()
        for weight, squares in zip(self._weights, self._squared_gradients, strict=True):
            local = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradient = all_reduce_sum(local) * global_pairs / dist.get_world_size()  # of the pairs' summed loss
            weight.data -= lr_factor * _ADAGRAD_LR * gradient / squares.add_(gradient.square()).sqrt()
        self.zero_grad()

    def state(self) -> list[object]:
        """Return the parameters and Adagrad's sums as JSON values, for a checkpoint."""
        return [tensor.tolist() for tensor in (*self._weights, *self._squared_gradients)]

    def restore(self, state: list[object]) -> None:
        for tensor, values in zip((*self._weights, *self._squared_gradients), state, strict=True):
            tensor.data.copy_(torch.tensor(values))

    def learned(self) -> Learned:
        """Return the loss's trained parameters, as reported under `learned` in metrics.json."""
        learned = self.pair_loss.learned()
        if self.length_weight is not None:
            return replace(learned, length_weight=self.length_weight.item())
        return learned
