import numpy as np
import pytest
import torch
from scipy.special import expit

from ordray.training.head_solver import PENALTIES, HeadSolver, held_out_margins
from ordray.training.losses import cross_entropy


def correlated_problem(seed, size=40, count=300):
    """Features with a large mean, very unequal scales and strong correlations, as a language model's have."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(size, size)) * np.logspace(0, -3, size)[:, None]
    features = (rng.normal(size=(2 * count, size)) @ mixing * np.logspace(-2, 2, size) + 5).astype(np.float32)
    pairs, standard = np.arange(2 * count).reshape(-1, 2), features / features.std(0, dtype=float)
    differences = standard[pairs[:, 0]] - standard[pairs[:, 1]]
    return features, pairs, differences, expit(differences @ rng.normal(size=size) / 4 + rng.normal(size=count))


@pytest.mark.parametrize("seed", range(3))
def test_the_solution_is_that_of_newtons_method_at_every_penalty(seed):
    features, pairs, differences, labels = correlated_problem(seed)
    solver, expected = HeadSolver(features, pairs), np.zeros(features.shape[1])
    for penalty in PENALTIES:
        found = solver.solve(lambda s: cross_entropy(s[:, 0] - s[:, 1], torch.from_numpy(labels)).sum(), penalty)
        for _ in range(20):
            share = expit(differences @ expected)
            hessian = differences.T * share * (1 - share) @ differences + penalty * np.eye(len(expected))
            expected -= np.linalg.solve(hessian, differences.T @ (share - labels) + penalty * expected)
        margins = (features[pairs[:, 0]] - features[pairs[:, 1]]) @ found.numpy()
        assert margins == pytest.approx(differences @ expected, abs=5e-3)


def test_a_folds_own_labels_do_not_reach_its_margins():
    features, pairs, _, labels = correlated_problem(0)
    fold, weights = np.arange(len(pairs)) % 3, np.ones(len(pairs))
    before, after = (
        held_out_margins(features, pairs, y, weights, fold) for y in (labels, np.where(fold == 0, 1 - labels, labels))
    )
    assert np.array_equal(before[:, fold == 0], after[:, fold == 0]) and not np.allclose(before, after)
