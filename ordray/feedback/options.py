"""The options that raters chose from, recovered from the values of their votes."""

import numpy as np

from ordray.pairs.schema import Votes

MOST_OPTIONS = 11
"""Votes with more distinct values than this are taken to be continuous."""


def as_shown(votes: Votes) -> np.ndarray:
    """Each vote as its rater cast it: 1 says that the response shown first is better."""
    return rounded(np.where(votes.swapped, 1 - votes.value, votes.value))


def mirrored(levels: np.ndarray) -> np.ndarray:
    """The levels and their mirror images, sorted."""
    return np.union1d(levels, rounded(1 - levels))


def rounded(values: np.ndarray) -> np.ndarray:
    """The values without rounding error, so that 1 - 0.8 and 0.2 are one option."""
    return np.round(values.astype(float), 12)
