"""Pairs without texts, and simulated raters, for the tests of labels."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ordray.data.types import Pairs, Votes
from ordray.hashing import key_of


def blank_pairs(count, **fields):
    ids, nothing = np.arange(count).astype(str), np.full(count, np.nan)
    keys = np.array([key_of(name) for name in ids], np.uint64)
    no, zeros = np.zeros(count, bool), np.zeros(count, int)
    pairs = Pairs(
        ids,
        keys,
        no,
        ids,
        no,
        no,
        np.full(count, ""),
        no,
        zeros,
        zeros,
        nothing,
        nothing,
        nothing,
        np.ones(count),
        np.full(count, ""),
        np.full(count, ""),
        None,
        None,
        False,
        "",
        "",
        {},
    )
    return replace(pairs, **fields)


def votes_of(pair, value, rater=None, swapped=None):
    rater = np.full(len(pair), -1) if rater is None else np.asarray(rater)
    swapped = np.zeros(len(pair), bool) if swapped is None else np.asarray(swapped)
    names = tuple(f"rater-{index:04}" for index in range(rater.max(initial=-1) + 1))
    return Votes(np.asarray(pair, int), np.asarray(value, float), rater, swapped, names)


def simulated_crowd(kinds, *, pairs=400, each=5, levels=3, swap=0.0, seed=0):
    """Votes and true levels. A rater is `honest` (right 3 times in 4 or more), `spammer`, `reversed` or `first`."""
    random = np.random.default_rng(seed)
    truth = random.integers(levels, size=pairs)
    pair = np.repeat(np.arange(pairs), each)
    rater, swapped = random.integers(len(kinds), size=len(pair)), random.random(len(pair)) < swap
    noise, top, kind = random.integers(levels, size=len(pair)), levels - 1, np.array(kinds)[rater]
    honest = np.where(random.random(len(pair)) < 0.75, truth[pair], noise)
    habits = {"spammer": noise, "reversed": top - honest, "first": np.where(swapped, 0, top)}
    answer = np.select([kind == name for name in habits], list(habits.values()), honest)
    return votes_of(pair, answer / top, rater, swapped), truth / top


def turned(votes, pairs, which):
    """The same judgements, from a file that lists the pairs in the mask `which` with A and B swapped."""
    turn = which[votes.pair]
    return (
        replace(votes, value=np.where(turn, 1 - votes.value, votes.value), swapped=votes.swapped ^ turn),
        replace(pairs, flipped=pairs.flipped ^ which, gold=np.where(which, 1 - pairs.gold, pairs.gold)),
    )


def real_data(name):
    if "ORDRAY_DATA" not in os.environ:
        pytest.skip("set ORDRAY_DATA to the folder of real data sets")
    return Path(os.environ["ORDRAY_DATA"]) / name
