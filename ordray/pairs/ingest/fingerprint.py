"""A hash of pairs and their judgements that does not depend on the order of the rows."""

import numpy as np

from ordray import hashing
from ordray.pairs.schema import Votes


def fingerprint(arrays: dict[str, np.ndarray], given: Votes | None, votes: Votes | None, extra: int) -> str:
    """Which side of a pair is A depends on the row that came first, so all is hashed with the sides sorted."""
    key, flipped = arrays["key"], arrays["flipped"]
    a, b, gold = arrays["score_a"], arrays["score_b"], arrays["gold"]
    names = [hashing.keys_of(arrays[column]) for column in ("group", "subset")]
    numbers = [np.where(flipped, b, a), np.where(flipped, a, b), np.where(flipped, 1 - gold, gold)]
    parts = [extra, _sum_of_hashes(key, arrays["content"], arrays["split"], *names, *map(_bits, numbers))]
    for judgements in (given, votes):
        if judgements is None:
            parts.append(0)
            continue
        flip = flipped[judgements.pair]
        value = _bits(np.where(flip, 1 - judgements.value, judgements.value))
        rater = hashing.keys_of([*judgements.raters, ""])[judgements.rater]
        parts.append(_sum_of_hashes(key[judgements.pair], value, rater, flip ^ judgements.swapped))
    if (arrays["weight"] != 1).any():
        parts.append(_sum_of_hashes(key, _bits(arrays["weight"])))
    if len(arrays["part"]):
        parts.append(_sum_of_hashes(key, arrays["part"]))
    return hashing.digest(*parts)


def _bits(numbers: np.ndarray) -> np.ndarray:
    """Rounded, since 1 - (1 - x) is not always x."""
    return np.where(np.isnan(numbers), np.inf, numbers.round(12) + 0.0).view(np.uint64)


def _sum_of_hashes(*columns: np.ndarray) -> int:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashing.uniform(hashes ^ column.astype(np.uint64), 0, "fingerprint") * 2.0**53).astype(np.uint64)
    return int(hashes.sum())
