"""Training sets with a chosen share of ties. Picking by label makes the labels biased."""

from bisect import bisect_left

import numpy as np

from ordray import hashing
from ordray.errors import UserError


def largest_size(labels: np.ndarray, ratio: float) -> int:
    """The most pairs that can be picked so that `ratio` of them, to the nearest pair, are ties."""
    ties, others = (len(kind) for kind in _ties_and_others(labels))
    if (ratio > 0 and not ties) or (ratio < 1 and not others):
        return 0

    def too_large(size: int) -> bool:
        return round(ratio * size) > ties or size - round(ratio * size) > others

    return bisect_left(range(ties + others + 1), True, key=too_large) - 1


def pick_tied(labels: np.ndarray, keys: np.ndarray, seed: int, ratio: float, size: int) -> np.ndarray:
    """Sorted indices of `size` pairs, `ratio` of them ties. For one seed, all ratios pick from the same two queues."""
    order = np.argsort(hashing.uniform(keys, seed, "tied ratio"), kind="stable")
    ties, others = _ties_and_others(labels[order])
    largest = largest_size(labels, ratio)
    if not 0 < size <= largest:
        fix = "Lower labels.train_size, or change labels.tied_ratio." if largest else "Change labels.tied_ratio."
        raise UserError(
            f"The training labels hold {len(ties)} ties and {len(others)} others, so with a tied ratio of {ratio:g} "
            f"the largest possible size is {largest}{f', not {size}' if size else ''}. {fix}"
        )
    tied = round(ratio * size)
    return np.sort(order[np.concatenate([ties[:tied], others[: size - tied]])])


def _ties_and_others(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.flatnonzero(labels == 0.5), np.flatnonzero((labels < 0.5) | (labels > 0.5))  # NaN is neither
