import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray.errors import UserError
from ordray.labels.scales import auto_temperature, nearest_labels, oracle_share, sample_labels, scale_levels

quick = settings(derandomize=True, deadline=None, max_examples=60)
shares = st.lists(st.integers(0, 1000).map(lambda n: n / 1000), min_size=1, max_size=30).map(np.array)
symmetric = st.sampled_from(["soft", "binary", "3-level", "5-level", [0, 1 / 3, 2 / 3, 1]])
MANY = 40_000


@pytest.mark.parametrize("scale", ["binary", "3-level", "5-level", [0, 0.3, 1]])
@pytest.mark.parametrize("share", [0.07, 0.5, 0.8])
@pytest.mark.parametrize("flipped", [False, True])
def test_sampled_labels_are_exact_levels_whose_mean_is_the_share(scale, share, flipped):
    labels = sample_labels(np.full(MANY, share), scale, flipped=np.full(MANY, flipped))
    assert set(labels) <= set(scale_levels(scale))
    assert labels.mean() == pytest.approx(share, abs=4 * 0.5 / np.sqrt(MANY))


def test_a_share_of_080_on_three_levels_is_1_three_times_in_five_and_otherwise_a_tie():
    labels = sample_labels([0.8] * MANY, "3-level")
    assert set(labels) == {0.5, 1}
    assert (labels == 1).mean() == pytest.approx(0.6, abs=0.01)


def test_the_mean_of_draws_has_the_binomial_variance():
    labels = sample_labels([0.3] * MANY, "binary", draws=4)
    assert set(labels) == {0, 0.25, 0.5, 0.75, 1}
    assert labels.var() == pytest.approx(0.3 * 0.7 / 4, rel=0.03)


@pytest.mark.parametrize("other", [{"seed": 1}, {"epoch": 1}])
def test_another_seed_or_epoch_draws_independently(other):
    first, second = sample_labels([0.5] * MANY, "binary"), sample_labels([0.5] * MANY, "binary", **other)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.01)


def test_scales_share_a_random_number_so_a_finer_label_never_contradicts_a_coarser_one():
    share = np.random.default_rng(0).random(2000)
    three, binary = sample_labels(share, "3-level"), sample_labels(share, "binary")
    assert (binary[three == 1] == 1).all()


@quick
@given(shares, symmetric, st.integers(0, 99), st.integers(1, 4))
def test_swapping_a_and_b_mirrors_the_label(share, scale, seed, draws):
    flipped = np.arange(len(share)) % 2 == 0
    labels = sample_labels(share, scale, flipped=flipped, seed=seed, draws=draws)
    mirror = sample_labels(1 - share, scale, flipped=~flipped, seed=seed, draws=draws)
    np.testing.assert_allclose(mirror, 1 - labels, atol=1e-12)
    np.testing.assert_array_equal(mirror == 0.5, labels == 0.5)
    np.testing.assert_allclose(nearest_labels(1 - share, scale), 1 - nearest_labels(share, scale), atol=1e-12)


@quick
@given(shares, symmetric, st.integers(0, 99))
def test_labels_do_not_depend_on_row_order_or_sharding(share, scale, seed):
    whole = sample_labels(share, scale, seed=seed)
    for shard in np.array_split(np.random.default_rng(seed).permutation(len(share)), 3):
        np.testing.assert_array_equal(sample_labels(share[shard], scale, keys=shard, seed=seed), whole[shard])


def test_nearest_sends_a_dead_heat_toward_a_tie():
    assert nearest_labels([0.1, 0.35, 0.65, 0.9, 0.91, 0.09], "5-level").tolist() == [0.2, 0.5, 0.5, 0.8, 1, 0]
    assert nearest_labels([0.49, 0.5, 0.51], "binary").tolist() == [0, 0.5, 1]
    assert nearest_labels([0, 1], [0.2, 0.8]).tolist() == [0.2, 0.8]


@pytest.mark.parametrize("label", [sample_labels, nearest_labels])
def test_shapes_and_missing_shares_are_kept(label):
    np.testing.assert_array_equal(label([[1, np.nan], [0, 0.5]], "3-level"), [[1, np.nan], [0, 0.5]])
    assert label(1, "binary") == 1
    assert label([], "binary").shape == (0,)


@pytest.mark.parametrize(
    ("share", "scale", "options", "message"),
    [
        ([0.1], [0.2, 0.8], {}, "0.1 has no unbiased label"),
        ([1.5], "soft", {}, "from 0 to 1"),
        ([0.5], "3level", {}, "Did you mean 3-level"),
        ([0.5], [0.5, 0.5], {}, "two different levels"),
        ([0.5], [1, 2, 3], {}, "from 0 to 1"),
        ([0.5], "binary", {"keys": [1, 2]}, "shape"),
        ([0.5], "binary", {"draws": 0}, "at least one draw"),
    ],
)
def test_mistakes_are_named(share, scale, options, message):
    with pytest.raises(UserError, match=message):
        sample_labels(share, scale, **options)


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_auto_temperature_makes_half_of_the_labels_ties(size):
    margin = size * np.append(np.random.default_rng(0).standard_cauchy(500), np.zeros(300))
    share = oracle_share(margin, auto_temperature(margin))
    assert (1 - np.abs(2 * share - 1)).mean() == pytest.approx(0.5)


def test_margins_of_one_size_get_the_temperature_at_which_the_share_is_three_quarters():
    assert auto_temperature([2, -2]) == pytest.approx(2 / np.log(3))


@pytest.mark.parametrize("margin", [[], [0, 0, 1, 2]])
def test_mostly_equal_scores_have_no_auto_temperature(margin):
    with pytest.raises(UserError, match=r"Set oracle\.temperature"):
        auto_temperature(margin)
