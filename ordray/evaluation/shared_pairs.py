"""Choosing the models that can be compared, and lining up their predictions on the test pairs that they share."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray.metrics.paired import FEWEST_GROUPS


class Obstacle(Enum):
    """Why a model cannot be compared with the others."""

    TRAINED_ON_ALL = auto()
    OTHER_TEXTS = auto()
    """It has the first model's ids for other pairs."""
    TOO_FEW_SHARED = auto()


@dataclass(frozen=True)
class SharedPairs:
    """Models are known by their index among all that were given."""

    models: list[int]
    """Those that can be compared, in order."""
    passed_over: dict[int, Obstacle]
    pairs: pa.Table
    """The first of those models' predictions of the shared pairs. All use its order of A and B."""
    margins: np.ndarray
    """Each of those models' margin for each pair, shape (models, pairs)."""
    targets: np.ndarray
    """Each one's own targets, of the same shape."""


class _Matched(NamedTuple):
    """One model's margin and target for each of the first model's pairs; NaN for those that it lacks."""

    margin: np.ndarray
    target: np.ndarray


def without_trained_pairs(test: pa.Table) -> pa.Table:
    """Drop the pairs whose prompts the model trained on. Only `evaluate.trained_on=keep` and old folders have any."""
    if "trained_on" not in test.column_names:
        return test
    return test.filter(~pc.field("trained_on"))


def share(tests: list[pa.Table]) -> SharedPairs:
    """Return the largest set of models that share test pairs, of several such the earliest, with their predictions."""
    tests = [without_trained_pairs(test).sort_by("id") for test in tests]
    largest = _shared_with(0, tests)
    for first in range(1, len(tests)):
        if first not in largest.models:
            largest = max(largest, _shared_with(first, tests), key=lambda shared: len(shared.models))
    return largest


def _shared_with(first: int, tests: list[pa.Table]) -> SharedPairs:
    """Take each model in turn beside the `first`, unless it would leave too few pairs to compare the rest on."""
    pairs = tests[first]
    groups = pairs["group"].to_numpy()
    matches = {first: _Matched(pairs["margin"].to_numpy(), pairs["target"].to_numpy())}
    passed_over = {}
    is_shared = np.ones(len(pairs), bool)
    for model, test in enumerate(tests):
        if model == first:
            continue
        matched = _matched(pairs, test)
        if matched is None:
            passed_over[model] = Obstacle.OTHER_TEXTS
            continue
        remaining = is_shared & ~np.isnan(matched.margin)
        spoils_a_verdict = len(set(groups[remaining])) < FEWEST_GROUPS <= len(set(groups[is_shared]))
        if not remaining.any() or (spoils_a_verdict and len(matches) > 1):
            passed_over[model] = Obstacle.TOO_FEW_SHARED
            continue
        matches[model] = matched
        is_shared = remaining
    passed_over |= {model: Obstacle.TRAINED_ON_ALL for model, test in enumerate(tests) if not len(test)}
    return SharedPairs(
        models=list(matches),
        passed_over=passed_over,
        pairs=pairs.filter(is_shared),
        margins=np.array([matched.margin[is_shared] for matched in matches.values()]),
        targets=np.array([matched.target[is_shared] for matched in matches.values()]),
    )


def _matched(first: pa.Table, other: pa.Table) -> _Matched | None:
    """Return `other`'s predictions in the rows and the A/B order of `first`; None if an id has other texts there."""
    first_ids = first["id"].to_numpy()
    other_ids = other["id"].to_numpy()
    if ("source" in first.column_names) != ("source" in other.column_names):
        first_ids = _ids_within_sources(first)
        other_ids = _ids_within_sources(other)
    _, rows, other_rows = np.intersect1d(first_ids, other_ids, return_indices=True)
    other = other.take(other_rows)
    sign = _swap_signs(first.take(rows), other)
    if sign is None:
        return None
    matched = _Matched(margin=np.full(len(first), np.nan), target=np.full(len(first), np.nan))
    matched.margin[rows] = sign * other["margin"].to_numpy()
    matched.target[rows] = 0.5 + sign * (other["target"].to_numpy() - 0.5)
    return matched


def _ids_within_sources(test: pa.Table) -> np.ndarray:
    """Return the ids without the prefix of their source, as `data.path` gives them, unless that makes two alike."""
    ids = test["id"].to_numpy()
    if "source" not in test.column_names:
        return ids
    bare = np.array([name.partition("/")[2] for name in ids], object)
    _, index, count = np.unique(bare, return_inverse=True, return_counts=True)
    return np.where(count[index] == 1, bare, ids)


def _swap_signs(first: pa.Table, other: pa.Table) -> np.ndarray | None:
    """Return 1 for each pair that `other` lists as `first` does, and -1 where it has A and B swapped.

    Sides are matched by their lengths. Return None if a pair matches neither way.
    """

    def equal(first_column: str, other_column: str) -> np.ndarray:
        return first[first_column].to_numpy() == other[other_column].to_numpy()

    fits_as_listed = equal("length_a", "length_a") & equal("length_b", "length_b")
    fits_swapped = equal("length_a", "length_b") & equal("length_b", "length_a")
    if not (fits_as_listed | fits_swapped).all():
        return None

    is_swapped = ~fits_as_listed
    # Lengths cannot show a swap where A and B are equally long, but a target of 1 - the first's can. That may also be
    # a changed label, so it counts as a swap only if the lengths show that some other pair is swapped.
    if is_swapped.any():
        target = first["target"].to_numpy()
        other_target = other["target"].to_numpy()
        is_mirrored = np.isclose(target, 1 - other_target) & ~np.isclose(target, other_target)
        is_swapped |= fits_swapped & is_mirrored
    return np.where(is_swapped, -1, 1)
