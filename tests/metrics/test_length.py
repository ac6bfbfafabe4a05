import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit

from ordray.metrics.length import baseline_margins, fit_length_model, length_bias, log_ratio
from ordray.metrics.quality import Accuracy, Targets


@pytest.mark.parametrize("weight", [1.5, -0.7])
def test_the_length_model_is_the_logistic_regression(weight):
    random = np.random.default_rng(0)
    ratio = log_ratio(*random.integers(1, 900, (2, 500)))
    label = random.random(500) < expit(weight * ratio)
    expected = minimize_scalar(lambda w: np.logaddexp(0, np.where(label, -w, w) * ratio).sum()).x
    assert fit_length_model(ratio, Targets.of_shares(label)) == pytest.approx(expected, abs=1e-5)


def test_baselines_compare_unsigned_lengths():
    margins = baseline_margins(log_ratio(np.array([9, 2, 4], np.uint32), np.array([4, 5, 4], np.uint32)), weight=3)
    expected = {"coin flip": [0, 0, 0], "longer wins": [1, -1, 0], "shorter wins": [-1, 1, 0]}
    assert margins.pop("length model") == pytest.approx(3 * np.log([2, 0.5, 1]))
    assert {name: margin.tolist() for name, margin in margins.items()} == expected


def test_a_model_of_length_alone_is_wrong_wherever_the_shorter_won():
    ratio = np.array([1.0, -2, 3, -1, 0, 2])
    found = length_bias(ratio, 2 * ratio, Targets.of_shares(np.array([1, 0, 0.8, 1, 1, 0.5])))
    assert (found.longer_won, found.shorter_won) == (Accuracy(pairs=3, accuracy=1), Accuracy(pairs=1, accuracy=0))
    assert found.correlation == pytest.approx(1) and 0 < found.target_correlation < 0.5
