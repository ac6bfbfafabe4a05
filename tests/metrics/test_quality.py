import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from ordray.data.types import Votes
from ordray.documents import to_json
from ordray.metrics.quality import METRICS, Targets, fit_calibration, measure, reliability, terms


def cross_entropy(margin, share):
    return -np.mean(share * np.log(expit(margin)) + (1 - share) * np.log(expit(-margin)))


def noisy(count=200):
    random = np.random.default_rng(0)
    margin = random.normal(size=count)
    return margin, expit(margin + random.normal(size=count))


def test_metrics_equal_their_formulas():
    margin, share = noisy()
    confidence, right = expit(np.abs(margin)), np.where(margin > 0, share, 1 - share)
    bins = np.split(np.argsort(confidence), 10)
    assert to_json(measure(margin, Targets.of_shares(share), 0.7)) == pytest.approx(
        {
            "pairs": 200,
            "accuracy": np.mean((margin > 0) == (share > 0.5)),
            "cross_entropy": cross_entropy(margin, share),
            "calibrated_cross_entropy": cross_entropy(0.7 * margin, share),
            "brier": np.mean((expit(margin) - share) ** 2),
            "ece": np.mean([abs(confidence[held].mean() - right[held].mean()) for held in bins]),
        }
    )
    assert to_json(reliability(margin, Targets.of_shares(share))) == [
        pytest.approx({"predicted": confidence[held].mean(), "observed": right[held].mean(), "pairs": 20})
        for held in bins
    ]


def test_accuracy_counts_decisive_votes_and_a_zero_margin_earns_half():
    pair, value = np.array([0, 0, 0, 0, 1, 1, 2]), np.array([1, 0.8, 0, 0.5, 0, 0, 0.5])
    targets = Targets.of_votes(Votes(pair, value, np.full(7, -1), np.zeros(7, bool)), 4)
    np.testing.assert_allclose(targets.share, [0.575, 0, 0.5, np.nan])
    result = to_json(measure(np.array([1.0, 0, -1, 5]), targets, 1))
    assert (result["pairs"], result["accuracy"]) == (3, (2 + 1) / 5)
    assert result["cross_entropy"] == pytest.approx(cross_entropy(np.array([1, 0, -1]), targets.share[:3]))


def test_a_metric_without_weight_is_none():
    assert to_json(measure(np.ones(2), Targets.of_shares(np.full(2, 0.5)), 1))["accuracy"] is None
    nothing = Targets.of_shares(np.zeros(0))
    assert to_json(measure(np.zeros(0), nothing, 1)) == {"pairs": 0} | dict.fromkeys(METRICS)
    assert (fit_calibration(np.zeros(0), nothing), reliability(np.zeros(0), nothing)) == (0, [])


def test_equal_margins_share_a_bin():
    targets = Targets.of_shares(np.repeat([1.0, 0], [75, 25]))
    assert to_json(measure(np.full(100, logit(0.75)), targets, 1))["ece"] == pytest.approx(0)


def test_margins_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="shape"):
        to_json(measure(np.ones((3, 1)), Targets.of_shares(np.ones(3)), 1))


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.tuples(st.sampled_from([0, 0.1, -0.1, 1, -2, 900]), st.integers(0, 4), st.booleans()), min_size=1))
def test_row_order_and_sides_change_nothing(rows):
    margin, quarters, swap = map(np.array, zip(*rows, strict=True))
    targets, mirror = Targets.of_shares(quarters / 4), Targets.of_shares(np.where(swap, 4 - quarters, quarters) / 4)
    other = np.where(swap, -margin, margin)[::-1], mirror[::-1]
    factor = fit_calibration(margin, targets)
    result = json.loads(json.dumps(to_json(measure(margin, targets, factor)), allow_nan=False))
    assert fit_calibration(*other) == factor
    assert to_json(measure(*other, factor)) == pytest.approx(result)
    assert result["calibrated_cross_entropy"] <= np.log(2) + 1e-12
    for metric, (numerator, weight) in terms(margin, targets, factor).items():
        assert numerator.sum() == pytest.approx((result[metric] or 0) * weight.sum())


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_calibration_finds_the_optimum_at_any_scale(size):
    margin, share = noisy()
    best = minimize_scalar(lambda factor: cross_entropy(factor * margin, share)).x
    assert fit_calibration(size * margin, Targets.of_shares(share)) * size == pytest.approx(best, rel=1e-5)


def test_calibration_is_zero_for_reversed_margins_and_finite_for_perfect_ones():
    margin = np.tile([1.0, -1], 4)
    targets = Targets.of_shares((margin > 0).astype(float))
    assert fit_calibration(-margin, targets) == fit_calibration(0 * margin, targets) == 0
    assert expit(fit_calibration(margin, targets)) == pytest.approx((8 + 1) / (8 + 2))


def test_a_pair_with_a_weight_counts_as_that_many_copies():
    rng = np.random.default_rng(0)
    margin, targets, copies = rng.normal(size=40), Targets.of_shares(rng.random(40)), rng.integers(1, 4, 40)
    margin += 3 * (targets.share - 0.5)
    rows, weighted = np.repeat(np.arange(40), copies), targets.weighted(copies / 7)
    assert fit_calibration(margin, weighted) == pytest.approx(fit_calibration(margin[rows], targets[rows]))
    found, expected = to_json(measure(margin, weighted, 0.7)), to_json(measure(margin[rows], targets[rows], 0.7))
    for metric in ("accuracy", "cross_entropy", "calibrated_cross_entropy", "brier"):
        assert found[metric] == pytest.approx(expected[metric])
