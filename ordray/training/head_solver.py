"""Fitting a linear head with an L2 penalty to convergence, in place of the training loop."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ordray.config import Config
from ordray.errors import RunError
from ordray.metrics.quality import fit_calibration, metric_values
from ordray.models.files.head import initial_head, inverse_std
from ordray.training.criterion import Criterion
from ordray.training.job import Job, Outcome
from ordray.training.losses import cross_entropy
from ordray.training.progress import Learned, Report, Speed

PENALTIES = tuple(10 ** (half_decades / 2) for half_decades in range(10, -1, -1))
"""The penalties that `auto` tries, from 100,000 down to 1. Each fit starts from the one before."""
_MAX_ITERATIONS = 500
_COVARIANCE_PAIRS = 20_000


class HeadSolver:
    """Minimises a loss summed over pairs, plus penalty / 2 times the squared weights of standardised features.

    L-BFGS works in the coordinates in which the curvature of a logistic loss is about the same in all directions, so
    it takes tens of iterations however strongly the features are correlated.
    """

    def __init__(self, features: np.ndarray, pairs: np.ndarray) -> None:
        """`features` has shape (sequences, size), and `pairs` holds indices into it, shape (pairs, 2)."""
        sequences, sides = np.unique(pairs, return_inverse=True)
        self._sides = torch.from_numpy(sides.reshape(-1, 2))
        self._scale = inverse_std(features[sequences])
        self._features = torch.from_numpy(features[sequences]).mul_(self._scale)
        self._mean = self._features.mean(0)
        self._features -= self._mean  # a large mean would cost the margins their precision
        sample = self._sides[:: 1 + len(pairs) // _COVARIANCE_PAIRS]
        differences = (self._features[sample[:, 0]] - self._features[sample[:, 1]]).double()
        curvature, self._directions = torch.linalg.eigh(differences.T @ differences * len(pairs) / len(sample) / 4)
        self._curvature = curvature.clamp(min=0)
        self._weight = torch.zeros_like(curvature)
        self.iterations = 0

    def solve(
        self, summed_loss: Callable[[Tensor], Tensor], penalty: float, others: Iterable[nn.Parameter] = ()
    ) -> Tensor:
        """Minimise `summed_loss` plus an L2 penalty. Returns the weights for unstandardised features, shape (size,).

        `summed_loss` takes the pairs' scores, shape (pairs, 2). Its own parameters, `others`, are fitted too.
        """
        # `_directions` and `_curvature` are the eigenvectors and eigenvalues of the loss's approximate Hessian. L-BFGS
        # moves `whitened`, in which that Hessian becomes the identity, and starts from the last call's solution.
        step_size = (self._curvature + penalty).rsqrt()
        whitened = nn.Parameter(self._weight @ self._directions / step_size)
        parameters = [whitened, *others]
        optimizer = torch.optim.LBFGS(
            parameters,
            max_iter=_MAX_ITERATIONS,
            tolerance_grad=1e-4,
            tolerance_change=1e-7,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            weight = self._directions @ (whitened * step_size)
            centred_scores = (self._features @ weight.float()).double()  # the features are stored without their mean
            scores = centred_scores + self._mean.double() @ weight
            loss = summed_loss(scores[self._sides]) + penalty / 2 * weight.square().sum()
            loss.backward()
            self.iterations += 1
            return loss

        optimizer.step(objective)
        self._weight = self._directions @ (whitened.detach() * step_size)
        return self._weight.float() * self._scale


def held_out_margins(
    features: np.ndarray, pairs: np.ndarray, labels: np.ndarray, weights: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Return each pair's margin under a head fitted on the other folds, shape (penalties, pairs)."""
    margins = np.empty((len(PENALTIES), len(pairs)))
    for number in np.unique(fold):
        held_out = fold == number
        solver = HeadSolver(features, pairs[~held_out])
        label = torch.from_numpy(labels[~held_out])
        weight = torch.from_numpy(weights[~held_out] / weights.mean())
        summed_loss = functools.partial(_summed_cross_entropy, label, weight)
        differences = features[pairs[held_out, 0]] - features[pairs[held_out, 1]]
        margins[:, held_out] = [differences @ solver.solve(summed_loss, penalty).numpy() for penalty in PENALTIES]
    return margins


def _summed_cross_entropy(label: Tensor, weight: Tensor, scores: Tensor) -> Tensor:
    return (weight * cross_entropy(scores[:, 0] - scores[:, 1], label)).sum()


class _Fit(NamedTuple):
    validation_loss: float
    head: Tensor
    learned: Learned


def solve_head(job: Job, features: np.ndarray, report: Report) -> tuple[Outcome, Tensor]:
    """Fit a linear head on `features` under each L2 penalty. Returns the outcome and head that are best on validation.

    `features` has shape (sequences, size), and the head (1, size). What is solved for and penalised is the change to
    the first head, which is a reward model's own if the job continues from it.
    """
    if not np.isfinite(features).all():
        raise RunError(f"The features of {job.source.name} are not finite. Use train.precision=fp32.")
    began = time.monotonic()
    all_features = torch.from_numpy(features)
    first_head, bias = initial_head(job.source, job.config.train.precision, features.shape[1])
    first_scores = (all_features @ first_head[0] + bias).double()[job.train]
    criterion = Criterion(job, torch.device("cpu")).double()
    summed_loss = functools.partial(_summed_loss, job, criterion, first_scores)
    solver = HeadSolver(features, job.train)

    fits = []
    for penalty in _penalties(job.config):
        iterations_before = solver.iterations
        change = solver.solve(summed_loss, penalty, criterion.parameters())
        head = first_head + change
        if solver.iterations - iterations_before >= _MAX_ITERATIONS:
            report(f"At a penalty of {penalty:.3g} the head had not converged after {_MAX_ITERATIONS} iterations")
        validation_loss = _validation_loss(job, criterion, all_features[job.validation] @ head[0])
        fits.append(_Fit(validation_loss, head, replace(criterion.learned(), head_penalty=penalty)))
    best = min(fits, key=lambda fit: fit.validation_loss)

    speed = _speed(solver.iterations, len(job.train), seconds=time.monotonic() - began)
    scores = all_features[job.to_score] @ best.head[0] + bias
    outcome = Outcome(scores.double().numpy(), curve=[], speed=speed, step=solver.iterations, learned=best.learned)
    return outcome, best.head


def _penalties(config: Config) -> Sequence[float]:
    if isinstance(config.model.head_penalty, float):
        return [config.model.head_penalty]
    return PENALTIES


def _summed_loss(job: Job, criterion: Criterion, first_scores: Tensor, changes: Tensor) -> Tensor:
    """Sum the training pairs' loss at the scores `first_scores + changes`, averaged over the epochs' labels."""
    rows = np.arange(len(job.train))
    losses = [criterion(first_scores + changes, labels, rows) for labels in torch.tensor(job.labels).double()]
    total = (torch.from_numpy(job.weights) * torch.stack(losses).mean(0)).sum()
    prior = criterion.pair_loss.penalty()
    if prior is None:
        return total
    return total + prior


def _validation_loss(job: Job, criterion: Criterion, scores: Tensor) -> float:
    """Return the cross-entropy of the validation pairs' scores, shape (pairs, 2)."""
    margins = criterion.margins(scores, job.validation_length_ratio, slice(None)).detach().numpy()
    targets = job.validation_targets
    values = metric_values(margins, targets, fit_calibration(margins, targets))
    if job.config.loss.name == "cross-entropy":  # only then are the margins log-odds as they stand
        return values["cross_entropy"] or 0.0
    return values["calibrated_cross_entropy"] or 0.0


def _speed(iterations: int, pairs: int, seconds: float) -> Speed:
    return Speed(
        path="cached features",
        token_budget=None,
        steps=iterations,
        seconds=seconds,
        tokens=0,
        pairs_per_second=iterations * pairs / seconds,
        tokens_per_second=0.0,
        padding=0.0,
    )
