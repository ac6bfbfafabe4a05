import itertools
import json

import numpy as np
import pytest
from scipy.stats import rankdata

from ordray import load_config
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.evaluation.held_out import people_targets
from ordray.evaluation.selection import measure_selection, picks_by_set, picks_table
from ordray.metrics.selection import curve

PROMPTS = 10


def measured(tmp_path, *files):
    """The selection of a model that prefers short answers, with each prompt's picks, and the number of pairs."""
    paths = [tmp_path / f"{number}.jsonl" for number in range(len(files))]
    for path, rows in zip(paths, files, strict=True):
        path.write_text("\n".join(map(json.dumps, rows)))
    config = load_config(None, {"data.path": list(map(str, paths))})
    pairs = read_pairs(config.data, options=ReadOptions(few_pairs=True))
    scores = -np.stack([pairs.length_a, pairs.length_b], axis=1).astype(float)
    share = people_targets(pairs).share
    return *measure_selection(pairs, np.arange(len(pairs)), scores, share), len(pairs)


def lists(column, values, first=0):
    """A row for each prompt, whose answers grow longer."""
    return [
        {"prompt": f"p{number}", "responses": ["x" * (1 + place) for place in range(len(row))], column: row.tolist()}
        for number, row in enumerate(values, first)
    ]


@pytest.mark.parametrize("answers", [2, 5, 16, 17, 64])
@pytest.mark.parametrize("column", ["ratings", "ranks"])
def test_ratings_and_scaled_ranks_reach_the_curve_through_a_bounded_number_of_pairs(tmp_path, column, answers):
    values = np.random.default_rng(answers).integers(1, 6, size=(PROMPTS, answers))
    gold = values if column == "ratings" else (rankdata(-values, axis=1) - 1) / (answers - 1)
    found, picked, pairs = measured(tmp_path, lists(column, values))

    assert pairs <= 120 * PROMPTS and (answers > 16 or pairs == PROMPTS * answers * (answers - 1) / 2)
    of_two = np.mean([gold[:, shorter] for shorter, _ in itertools.combinations(range(answers), 2)])
    assert found.selection[1].model.value == pytest.approx(of_two)
    last = found.selection[-1]
    assert (last.n, found.ranked.prompts, found.ranked.gold) == (answers, PROMPTS, column[:-1])
    expected = [gold[:, 0].mean(), gold[:, -1].mean(), gold.mean(), gold.max(axis=1).mean()]
    assert [rule.value for rule in (last.model, last.longest, last.random, last.best)] == pytest.approx(expected)
    assert found.best_of_n == pytest.approx((gold[:, 0] == gold.max(axis=1)).mean())
    assert curve(picks_by_set(picks_table({"": picked}), seed=0)[""]) == found.selection


def test_ratings_beside_ranks_become_ranks_and_plain_pairs_are_no_rankings(tmp_path):
    ratings = lists("ratings", np.tile([70, 90, 70, 10], (PROMPTS, 1)))
    ranks = lists("ranks", np.tile([2, 1, 2, 4], (PROMPTS, 1)), first=PROMPTS)
    plain = [{"prompt": f"q{number}", "chosen": "a", "rejected": "bb"} for number in range(30)]
    found, _, _ = measured(tmp_path, ratings, ranks, plain)
    last = found.selection[-1]
    assert (found.ranked.gold, found.ranked.prompts, last.n) == ("rank", 2 * PROMPTS, 4)
    assert (last.model.value, last.longest.value, last.best.value) == pytest.approx((0.5, 0, 1))
