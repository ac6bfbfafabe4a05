"""Stable hashes, and random draws made of them, which depend neither on row order nor on the number of workers."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np


def key_of(content: str | bytes) -> int:
    """Return a 64-bit hash that is the same in every process and version."""
    if isinstance(content, str):
        content = content.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def keys_of(names: Iterable[str]) -> np.ndarray:
    """Return the 64-bit hash of each name, as an array of uint64."""
    return np.fromiter(map(key_of, names), np.uint64)


def is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return `np.isin(keys, sorted_keys)`, without sorting `sorted_keys` again. They must not be empty."""
    places = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)  # where each key would stand
    return sorted_keys[places] == keys


def digest(*parts: Any) -> str:
    """Return a stable hash, as 16 hex digits, of any values that JSON can hold."""
    return f"{key_of(json.dumps(parts, sort_keys=True)):016x}"


def uniform(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Return a pseudo-random number in [0, 1) for each 64-bit key. Another seed or purpose gives independent ones."""
    stream = np.uint64(key_of(f"{purpose}/{seed}"))
    bits = _mix(_mix(np.asarray(keys, np.uint64)) ^ stream)
    return (bits >> np.uint64(11)) / 2.0**53  # the top 53 bits, as many as a float64 holds


def _mix(bits: np.ndarray) -> np.ndarray:
    """Scramble 64-bit integers with the SplitMix64 output function."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
