import itertools

import numpy as np
import pytest

from ordray.documents import to_json
from ordray.metrics.selection import best_of_n, rm_bench


@pytest.mark.parametrize("seed", range(5))
def test_best_of_n_is_how_often_the_top_score_has_the_top_rating(seed):
    rng, pairs, expected = np.random.default_rng(seed), [], []
    for prompt in range(30):
        ratings, scores = rng.integers(3, size=(2, rng.integers(2, 6)))
        expected.append((ratings[scores == scores.max()] == ratings.max()).mean())
        for a, b in map(rng.permutation, itertools.combinations(range(len(scores)), 2)):
            pairs.append((10 * prompt + a, 10 * prompt + b, scores[a], scores[b], np.sign(ratings[a] - ratings[b])))
    table = rng.permutation(pairs)
    assert best_of_n(table[:, :2], table[:, 2:4].astype(float), (1 + table[:, 4]) / 2) == pytest.approx(
        np.mean(expected)
    )


def test_rm_bench_averages_its_triangles_over_domains_and_joins_the_two_of_safety():
    rng, sizes = np.random.default_rng(0), {"chat": 3, "math": 11, "safety-refuse": 2, "safety-response": 7}
    right = {domain: rng.random((size, 3, 3)) < 0.6 for domain, size in sizes.items()}
    rows = [
        (f"{name}/{n}/{i}/{j}", name, won[n, i, j]) for name, won in right.items() for n, i, j in np.ndindex(won.shape)
    ]
    domains = [right["chat"], right["math"], np.concatenate([right["safety-refuse"], right["safety-response"]])]
    cells = {"hard": ((0, 0, 1), (1, 2, 2)), "normal": ((0, 1, 2), (0, 1, 2)), "easy": ((1, 2, 2), (0, 0, 1))}
    expected = {level: np.mean([won[:, i, j].mean() for won in domains]) for level, (i, j) in cells.items()}
    found = to_json(rm_bench(*map(np.array, zip(*rows, strict=True))))
    assert found == pytest.approx(expected | {"total": np.mean(list(expected.values()))})
