"""The types of an entry in `OBJECTIVES`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from ordray.config import Config
from ordray.labels.votes import LevelVotes
from ordray.training.job import Job
from ordray.training.progress import Learned


class PairLoss(nn.Module):
    """A loss for each pair. Its parameters, if it has any, are trained, checkpointed and kept whole on every rank."""

    def __init__(self, loss_function: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self._loss_function = loss_function

    def forward(self, margin: Tensor, label: Tensor, rows: np.ndarray) -> Tensor:
        """Return each pair's loss, shape (pairs,). `rows` are the pairs' indices in the training set."""
        assert self._loss_function is not None, "a subclass overrides this"
        return self._loss_function(margin, label)

    def penalty(self) -> Tensor | None:
        """Return a prior on the parameters, which is added once to the loss summed over the whole training set."""
        return None

    def learned(self) -> Learned:
        """Return what to report of the parameters, under `learned` in metrics.json."""
        return Learned()


class Objective(NamedTuple):
    """A loss, and its demands on the labels. Each check raises `UserError`, before any model is loaded."""

    build: Callable[[Job], PairLoss]
    ignores_ties: bool = False
    """True if a tie costs nothing, so that ties are left out of the training set."""
    check_config: Callable[[Config], None] = lambda config: None
    check_labels: Callable[[np.ndarray], None] = lambda labels: None
    check_votes: Callable[[LevelVotes], None] | None = None
    """The check of a loss that models each vote. Only such a loss is given `Job.votes`."""


def on_labels(loss: Callable[..., Tensor], **keys: str) -> Callable[[Job], PairLoss]:
    """Wrap a function of margins and labels. `keys` name the config's `loss` key for each of its other arguments."""
    return lambda job: PairLoss(
        functools.partial(loss, **{argument: getattr(job.config.loss, key) for argument, key in keys.items()})
    )
