import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from simulated_votes import blank_pairs, simulated_crowd, turned, votes_of

from ordray.documents import to_json
from ordray.evaluation.audit.options import option_check
from ordray.evaluation.audit.raters import rater_table


def by_rater(votes, pairs):
    rows = json.loads(json.dumps(to_json(rater_table(votes, pairs)), allow_nan=False))
    return sorted(rows, key=lambda row: row["rater"])


def test_a_row_holds_the_counts_of_a_worked_example():
    mine, theirs = [1, 1, 0, 0.5, 0, 1], [1, 0.8, 1, 0, 0]
    votes = votes_of([*range(6), *range(5)], mine + theirs, [0] * 6 + [1] * 5)
    wilson = binomtest(3, 4).proportion_ci(method="wilson")
    assert by_rater(votes, blank_pairs(6))[0] == {
        "rater": "rater-0000",
        "votes": 6,
        "compared": 4,
        "agreement": 0.75,
        "low": pytest.approx(wilson.low),
        "high": pytest.approx(wilson.high),
        "side_bias": pytest.approx((3 - 2) / 5),
        "tie_rate": pytest.approx(1 / 6),
        "confusion": "2 0 1 | 0 0 0 | 0 1 1",
        "verdict": "too few votes",
        "model_labelled": False,
    }


def test_planted_spammers_and_reversed_raters_are_found():
    votes, _ = simulated_crowd(["honest"] * 12 + ["spammer", "first", "reversed"], pairs=600, each=6, swap=0.5)
    rows = by_rater(votes, blank_pairs(600))
    assert [row["verdict"] for row in rows] == ["ok"] * 12 + ["no better than chance", "side-biased", "reversed"]
    assert rows[13]["side_bias"] == 1


def test_a_rater_who_takes_the_first_side_half_of_the_time_is_found():
    (votes, _), random = simulated_crowd(["honest"] * 10, pairs=600, swap=0.5), np.random.default_rng(0)
    lapses = (votes.rater == 9) & (random.random(len(votes)) < 0.5)
    rows = by_rater(replace(votes, value=np.where(lapses, ~votes.swapped, votes.value)), blank_pairs(600))
    assert [row["verdict"] for row in rows] == ["ok"] * 9 + ["side-biased"]


@pytest.mark.parametrize("share_for_a", [0.5, 0.85])
def test_of_thousands_of_honest_raters_with_few_votes_none_is_accused(share_for_a):
    random, pair = np.random.default_rng(0), np.repeat(np.arange(16_000), 5)
    value = (random.random(16_000) < share_for_a)[pair] ^ (random.random(len(pair)) < 0.22)
    rows = rater_table(votes_of(pair, value, random.integers(2000, size=len(pair))), blank_pairs(16_000))
    assert {row.verdict for row in rows} == {"ok", "too few votes"}


def test_one_reversed_rater_does_not_hide_two_honest_ones():
    random, pair = np.random.default_rng(0), np.repeat(np.arange(500), 3)
    rater = np.tile(np.arange(3), 500)
    value = (random.random(500) < 0.5)[pair] ^ (random.random(1500) < 0.2) ^ (rater == 2)
    rows = by_rater(votes_of(pair, value, rater), blank_pairs(500))
    assert [row["verdict"] for row in rows] == ["ok", "ok", "reversed"]


def test_a_rater_who_only_ties_is_no_better_than_chance():
    votes = votes_of([*range(40)] * 2, [0.5] * 40 + [1] * 40, [0] * 40 + [1] * 40)
    row = by_rater(votes, blank_pairs(40))[0]
    assert (row["agreement"], row["tie_rate"], row["verdict"]) == (None, 1, "no better than chance")


def test_repeat_votes_neither_agree_with_themselves_nor_add_evidence():
    row = by_rater(votes_of([0] * 51, [1] * 50 + [0], [0] * 50 + [1]), blank_pairs(1))[0]
    assert (row["votes"], row["compared"], row["agreement"], row["verdict"]) == (50, 1, 0, "too few votes")


def test_the_side_on_which_a_file_lists_a_pair_changes_nothing():
    (votes, _), pairs = simulated_crowd(["honest"] * 5 + ["first"], levels=6, swap=0.3), blank_pairs(400)
    other_votes, other_pairs = turned(votes, pairs, np.arange(400) % 2 == 0)
    assert rater_table(other_votes, other_pairs) == rater_table(votes, pairs)
    assert option_check(other_votes) == option_check(votes)


def test_unnamed_or_lone_raters_give_what_can_be_known():
    assert rater_table(votes_of([0, 0], [1, 0]), blank_pairs(1)) == []
    assert rater_table(votes_of([], []), blank_pairs(1)) == option_check(votes_of([], [])) == []
    assert [row.others_prefer_a for row in option_check(votes_of([0, 0, 1], [1, 0, 0.5]))] == [1, None, 0]


def test_the_option_check_recovers_the_rule_of_succession():
    # With shares uniform on [0, 1], after one vote for A the chance of another is 2/3.
    random, pair = np.random.default_rng(0), np.repeat(np.arange(3000), 4)
    for_b, for_a = option_check(votes_of(pair, random.random(len(pair)) < random.random(3000)[pair]))
    assert for_b.low < 1 / 3 < for_b.high < for_b.low + 0.05
    assert for_a.low < 2 / 3 < for_a.high < for_a.low + 0.05
    assert for_a.votes + for_b.votes == len(pair)


def test_continuous_votes_are_checked_in_tenths():
    rows = option_check(votes_of(np.arange(500) // 5, np.random.default_rng(0).random(500)))
    assert [row.value for row in rows] == [tenth / 10 for tenth in range(11)]
