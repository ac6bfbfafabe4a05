"""The fingerprint of all that was read, by which a run knows its data again."""

import numpy as np

from ordray import hashing
from ordray.data.types import Votes


def fingerprint(arrays: dict[str, np.ndarray], given: Votes | None, votes: Votes | None, sides_as_listed: int) -> str:
    """Return a hash of the pairs' `arrays`, `given` labels and `votes` that does not depend on the order of the rows.

    Which side of a pair is A depends on the row that came first, so everything is hashed with the sides sorted by their
    texts. `sides_as_listed` is a checksum of which side each row calls A, so that swapping a row's sides still shows.
    """
    key = arrays["key"]  # the hash of each pair's id
    flipped = arrays["flipped"]  # true where A sorts after B
    pairs_hash = _sum_of_hashes(
        key,
        arrays["content"],
        arrays["split"],
        hashing.keys_of(arrays["group"]),
        hashing.keys_of(arrays["subset"]),
        _bits(np.where(flipped, arrays["score_b"], arrays["score_a"])),
        _bits(np.where(flipped, arrays["score_a"], arrays["score_b"])),
        _bits(np.where(flipped, 1 - arrays["gold"], arrays["gold"])),  # the known answer, as P(A is better)
    )
    hashes = [sides_as_listed, pairs_hash, _hash_of_votes(given, key, flipped), _hash_of_votes(votes, key, flipped)]
    if (arrays["weight"] != 1).any():
        hashes.append(_sum_of_hashes(key, _bits(arrays["weight"])))
    if (arrays["source_weight"] != 1).any():
        hashes.append(_sum_of_hashes(key, _bits(arrays["source_weight"])))
    if len(arrays["part"]):  # empty unless the pairs have different kinds of label
        hashes.append(_sum_of_hashes(key, arrays["part"]))
    return hashing.digest(*hashes)


def _hash_of_votes(votes: Votes | None, pair_key: np.ndarray, pair_flipped: np.ndarray) -> int:
    """Hash each vote's pair, value, rater and the order that it was cast in, with the pair's sides sorted."""
    if votes is None:
        return 0
    flipped = pair_flipped[votes.pair]
    value = _bits(np.where(flipped, 1 - votes.value, votes.value))
    rater = hashing.keys_of([*votes.raters, ""])[votes.rater]  # -1 picks the empty name
    return _sum_of_hashes(pair_key[votes.pair], value, rater, flipped ^ votes.swapped)


def _bits(numbers: np.ndarray) -> np.ndarray:
    """Return the floats' bits as uint64 for hashing, after rounding, since 1 - (1 - x) is not always x."""
    return np.where(np.isnan(numbers), np.inf, numbers.round(12) + 0.0).view(np.uint64)


def _sum_of_hashes(*columns: np.ndarray) -> int:
    """Hash each row of these columns, and return the sum, which does not depend on the order of the rows."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashing.uniform(hashes ^ column.astype(np.uint64), 0, "fingerprint") * 2.0**53).astype(np.uint64)
    return int(hashes.sum())
