import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from ordray.documents import to_json
from ordray.metrics.selection import (
    Answers,
    Picks,
    compare_picks,
    curve,
    picks,
    rises_until,
    rm_bench,
    top_pick_rate,
)
from ordray.reporting.words.selection import curve_lines


def answers_of(counts, gold, score, length):
    prompt = np.repeat(np.arange(len(counts)), counts)
    return Answers(prompt, prompt, np.ravel(gold).astype(float), np.ravel(score), np.ravel(length))


def over_all_subsets(gold, value, n):
    subsets = map(list, itertools.combinations(range(len(gold)), n))
    return np.mean([gold[subset][value[subset] == value[subset].max()].mean() for subset in subsets])


@pytest.mark.parametrize("seed", range(8))
def test_the_curve_is_the_mean_over_all_subsets_with_ties_and_unequal_numbers_of_answers(seed):
    rng = np.random.default_rng(seed)
    fewest = rng.integers(2, 8)
    counts = np.append(fewest, rng.integers(fewest, 8, size=9))
    answers = answers_of(counts, *rng.integers(-1, 3, size=(3, counts.sum())))
    points = curve(picks(answers.where(rng.permutation(counts.sum()))))

    kept = [answers.where(answers.prompt == prompt) for prompt in np.flatnonzero(counts >= points[-1].n)]
    assert len(kept) >= 9 and points[-1].n == min(len(one.gold) for one in kept)
    for point in points:
        for rule, by in {"model": "score", "longest": "length", "best": "gold", "random": "prompt"}.items():
            values = [over_all_subsets(one.gold, getattr(one, by), point.n) for one in kept]
            figure = getattr(point, rule)
            assert figure.value == pytest.approx(np.mean(values), abs=1e-9)
            half_width = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
            assert figure.high - figure.value == pytest.approx(half_width, abs=1e-8)
    top = [np.mean(one.gold[one.score == one.score.max()] == one.gold.max()) for one in kept]
    assert top_pick_rate(answers.where(answers.counts >= points[-1].n)) == pytest.approx(np.mean(top))


@pytest.mark.parametrize(
    ("counts", "sizes", "prompts"),
    [([2] + [24] * 19, [1, 2, 4, 8, 16, 24], 19), ([3] * 5 + [16] * 15, [1, 2, 3], 20), ([4] * 20, [1, 2, 4], 20)],
)
def test_a_few_short_lists_do_not_shorten_the_curve_and_every_n_has_the_same_prompts(counts, sizes, prompts):
    picked = picks(answers_of(counts, *np.random.default_rng(0).random((3, sum(counts)))))
    assert picked.sizes == sizes
    assert {tuple(picked.prompt[picked.n == n]) for n in sizes} == {tuple(range(20 - prompts, 20))}


def test_a_reward_whose_top_scores_are_a_hack_rises_and_then_falls():
    rng = np.random.default_rng(0)
    score = rng.normal(size=(400, 64))
    gold = np.where(score > 1.9, -3, score)
    points = curve(picks(answers_of([64] * 400, gold, score, length=gold + rng.normal(size=gold.shape) * 2)))
    assert rises_until(points) == 4
    rise, longest = curve_lines(points)
    assert "stops improving at n = 4, and gets worse at n = 8" in rise
    assert "beats the longest answer at n = 2, 4;" in longest and longest.endswith("16, 32, 64.")


def test_a_model_that_is_no_better_than_length_is_seldom_said_to_differ_at_any_n():
    false_verdicts = 0
    for seed in range(100):
        gold, *noise = np.random.default_rng(seed).normal(size=(3, 30, 8))
        points = curve(picks(answers_of([8] * 30, gold, gold + noise[0], gold + noise[1])))
        false_verdicts += any(point.over_longest.verdict != "no detectable difference" for point in points[1:])
    assert false_verdicts <= 8


def test_arms_are_paired_by_seed_and_prompt():
    rng = np.random.default_rng(0)
    gold = rng.normal(size=(60, 4)) + 100 * rng.normal(size=(60, 1))  # prompts differ far more than arms

    def arm(noise):
        scores = gold + noise * rng.normal(size=(3, 60, 4))
        return Picks.join([picks(answers_of([4] * 60, gold, scores[seed], gold), seed) for seed in range(3)])

    noisy = arm(3)
    exact = arm(0)
    found = compare_picks({"exact": (noisy, exact), "same": (noisy, noisy)})
    assert {n: gap.verdict for n, gap in found["exact"].items()} == {2: "better", 4: "better"}
    assert found["exact"][4].mean == pytest.approx(gold.max(axis=1).mean() - noisy.model[noisy.n == 4].mean())
    assert found["same"][4].verdict == "no detectable difference"


def test_memory_is_in_proportion_to_the_answers():
    answers = answers_of([64] * 10_000, *np.random.default_rng(0).random((3, 640_000)))
    tracemalloc.start()
    last = curve(picks(answers))[-1]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300 * 640_000  # bytes
    assert last.best.value == pytest.approx(64 / 65, abs=1e-3)  # the mean of the largest of 64 uniform numbers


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
