from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_votes import blank_pairs, simulated_crowd, turned, votes_of

from ordray.errors import UserError
from ordray.labels.votes import aggregate, without_raters

quick = settings(derandomize=True, deadline=None, max_examples=8)

AGGREGATES = ("mean", "single", "majority", "unanimous", "dawid-skene")


def small_crowd(seed):
    votes, truth = simulated_crowd(["honest"] * 4 + ["first"], pairs=30, each=4, levels=6, swap=0.4, seed=seed)
    gold = np.where(np.arange(30) < 3, truth, np.nan)
    return votes, blank_pairs(30, flipped=np.arange(30) % 3 == 0, gold=gold)


@pytest.mark.parametrize(
    ("how", "values", "share"),
    [
        ("mean", [1, 1, 0.5, 0], 0.625),
        ("mean", [0.1, 0.1, 0.1], 0.1),
        ("mean", [0.1, 0.9, 0.3, 0.7, 1 - 0.8, 0.8], 0.5),
        ("majority", [1, 1, 0.5, 0], 1),
        ("majority", [1, 1, 0, 0], 0.5),
        ("majority", [1, 1, 0.5, 0.5], 0.5),
        ("majority", [1, 0.8], 0.8),
        ("majority", [0.25, 1, 0.25, 0.75], 0.25),
        ("unanimous", [0.8, 0.8], 0.8),
        ("unanimous", [1, 1, 0.5], np.nan),
        ("single", [0.2], 0.2),
    ],
)
def test_the_share_of_a_pair_with_these_votes_and_of_one_without(how, values, share):
    votes = votes_of([1] * len(values), values)
    np.testing.assert_array_equal(aggregate(votes, blank_pairs(2), how, seed=0), [np.nan, share])


def test_single_picks_each_vote_equally_often():
    votes = votes_of(np.repeat(np.arange(4000), 4), np.tile([1, 0, 1, 0.5], 4000))
    shares = aggregate(votes, blank_pairs(4000), "single", seed=3)
    assert [(shares == value).mean() for value in (0, 0.5, 1)] == pytest.approx([0.25, 0.25, 0.5], abs=0.025)


@pytest.mark.parametrize("how", AGGREGATES)
@quick
@given(seed=st.integers(0, 999))
def test_the_order_of_votes_and_of_pairs_changes_no_bit(how, seed):
    (votes, pairs), random = small_crowd(seed), np.random.default_rng(seed)
    order, shuffled = random.permutation(len(pairs)), votes.where(random.permutation(len(votes)))
    shuffled = replace(shuffled, pair=np.argsort(order)[shuffled.pair])
    reordered = replace(pairs, key=pairs.key[order], flipped=pairs.flipped[order], gold=pairs.gold[order])
    expected = aggregate(votes, pairs, how, seed=seed)[order]
    np.testing.assert_array_equal(aggregate(shuffled, reordered, how, seed=seed), expected)


@pytest.mark.parametrize("how", AGGREGATES)
@quick
@given(seed=st.integers(0, 999))
def test_swapping_a_and_b_mirrors_the_share(how, seed):
    (votes, pairs), which = small_crowd(seed), np.random.default_rng(seed).random(30) < 0.5
    shares = aggregate(votes, pairs, how, seed=seed)
    swapped = aggregate(*turned(votes, pairs, which), how, seed=seed)
    np.testing.assert_allclose(swapped, np.where(which, 1 - shares, shares), atol=1e-12)


@pytest.mark.parametrize("how", AGGREGATES)
def test_no_votes_give_no_shares(how):
    assert np.isnan(aggregate(votes_of([], []), blank_pairs(2), how, seed=0)).all()


def test_excluded_raters_lose_their_votes_and_unknown_ones_are_refused():
    votes = votes_of([0, 0, 0], [1, 0, 0.5], [0, 1, -1])
    assert without_raters(votes, ["rater-0001"]).value.tolist() == [1, 0.5]
    assert len(without_raters(votes, [])) == 3
    with pytest.raises(UserError, match="Did you mean rater-0001"):
        without_raters(votes, ["rater0001"])
    with pytest.raises(UserError, match="name no raters"):
        without_raters(votes_of([0], [1]), ["someone"])
