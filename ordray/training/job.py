"""What the loop is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordray.config import Config
from ordray.metrics.quality import Targets
from ordray.models.source import ModelSource
from ordray.pairs.sequences import Sequences

Report = Callable[[dict[str, Any] | str], None]
"""Is told each point of the curve, and news for the user."""


@dataclass(frozen=True)
class Job:
    """A pair is a row of two indices into `sequences`: its sides A and B."""

    config: Config
    """With no `auto` left in `train`."""
    source: ModelSource
    sequences: Sequences
    train: np.ndarray
    keys: np.ndarray
    """Of the training pairs."""
    labels: np.ndarray
    """A row for each epoch, or one row for all."""
    watched: np.ndarray
    """The validation pairs of the learning curve."""
    watched_targets: Targets
    wanted: np.ndarray
    """The sequences to score at the end."""
    folder: str
    """For checkpoints and the model."""
    export: bool
    reference: ModelSource | None = None
    """Of a DPO policy."""


@dataclass(frozen=True)
class FrozenOutputs:
    """A frozen model's value, or row of features, for each of a job's sequences."""

    values: np.ndarray
    arithmetic: frozenset[str]
    """Of the scorers that made them."""


@dataclass(frozen=True)
class Outcome:
    scores: np.ndarray
    """Of the wanted sequences."""
    curve: list[dict[str, Any]]
    speed: dict[str, Any]
