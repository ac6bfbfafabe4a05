"""The input and the result of the training loop."""

from dataclasses import dataclass

import numpy as np

from ordray.config.resolved import ResolvedConfig
from ordray.data.tokens.shards import Sequences
from ordray.labels.votes import LevelVotes
from ordray.metrics.quality import Targets
from ordray.models.files.source import ModelSource
from ordray.training.progress import CurvePoint, Learned, Speed


@dataclass(frozen=True)
class Job:
    """Everything that the loop needs for one run. A pair is two indices into `sequences`: responses A and B."""

    config: ResolvedConfig
    source: ModelSource
    sequences: Sequences
    train: np.ndarray
    """The training pairs, shape (pairs, 2)."""
    keys: np.ndarray
    """The hash of each training pair's id, shape (pairs,)."""
    labels: np.ndarray
    """The training labels, shape (epochs, pairs), or (1, pairs) if all epochs use the same."""
    weights: np.ndarray
    """The weight of each training pair in the loss, shape (pairs,), with a mean of 1."""
    validation: np.ndarray
    """The validation pairs on which the learning curve is measured, shape (pairs, 2)."""
    validation_targets: Targets
    to_score: np.ndarray
    """The indices of the sequences that the trained model scores for `Outcome.scores`."""
    checkpoints: str
    """The folder that holds the run's checkpoints."""
    export_to: str | None
    reference: ModelSource | None = None
    """The reference model of a DPO policy."""
    are_rankings: bool = False
    """True if the pairs of one prompt share responses, and so should stay in one step."""
    votes: LevelVotes | None = None
    """The individual votes on the training pairs, given only to a loss that models them."""
    length_ratio: np.ndarray | None = None
    """The log ratio of A's length to B's in each training pair, shape (pairs,), for `loss.length_control`."""
    validation_length_ratio: np.ndarray | None = None

    @property
    def level_votes(self) -> LevelVotes:
        """The votes, typed as present, for an objective that is always given them."""
        assert self.votes is not None
        return self.votes


@dataclass(frozen=True)
class Outcome:
    scores: np.ndarray
    """The score of each sequence in the job's `to_score`."""
    curve: list[CurvePoint]
    speed: Speed
    step: int
    """The step whose weights were kept."""
    learned: Learned
