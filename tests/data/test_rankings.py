import itertools
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ordray
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
TEXTS = ["A wren.", "A bat.", "A cod."]
BIRD = {"prompt": "Name a bird."}
WIDE = BIRD | {f"answer_{letter}": text for letter, text in zip("abc", TEXTS, strict=True)}


def verdicts(found):
    return {(*texts[1:], label) for texts, label in zip(found.texts, found.labels, strict=True)}


@pytest.mark.parametrize(
    "rows",
    [
        [BIRD | {"responses": TEXTS, "ranks": [2, 1, 2]}],
        [BIRD | {"generations": TEXTS, "ratings": ["3", 4.5, 3]}],
        [BIRD | {"responses": str(TEXTS), "scores": "[-1, 0, -1]"}],
        [BIRD | {"answers": [{"text": text, "rank": rank} for text, rank in zip(TEXTS, (1, 0, 1), strict=True)]}],
        [WIDE | {"rank_a": 2, "rank_b": 1, "rank_c": 2}],
        [WIDE | {"score_a": 2, "score_b": 5, "score_c": 2, "answer_d": "", "score_d": ""}],
        [WIDE | {"ranking": "B > A = C"}],
        [WIDE | {"ranks": [2, 1, 2]}],
        [
            BIRD | {"id": text, "response": text, "rating": rating}
            for text, rating in zip(TEXTS, (1, 2, 1), strict=True)
        ],
        [BIRD | {"completion": text, "label": text == "A bat."} for text in TEXTS],
    ],
)
def test_every_form_of_a_ranking_gives_the_same_pairs(read_file, rows):
    found = read_file(rows)
    assert verdicts(found) == {("A wren.", "A bat.", 0), ("A wren.", "A cod.", 0.5), ("A bat.", "A cod.", 1)}
    assert found.pairs.weight == pytest.approx([1 / 3] * 3) and len(set(found.pairs.group)) == 1
    assert np.isnan(found.pairs.given_margin).all() and not found.pairs.reading["warnings"]


def test_a_list_is_no_ranking_until_the_user_says_so(read_path):
    path = CASES / "list-of-responses.jsonl"
    with pytest.raises(UserError, match=r"data\.list_order=best-first"):
        read_path(path)
    assert verdicts(read_path(path, list_order="best-first")) == {
        (*pair, 1) for pair in itertools.combinations(TEXTS, 2)
    }
    assert read_path(path, list_order="unordered").pairs.given is None


@pytest.mark.parametrize(("cells", "options"), [({}, {"list_order": "unordered"}), ({"ranks": [None, 1, None, 2]}, {})])
def test_a_list_may_hold_two_empty_responses_that_nobody_ranked(read_file, cells, options):
    found = read_file([BIRD | {"responses": ["", "A wren.", "", "A bat."]} | cells], **options)
    assert {frozenset(texts[1:]) for texts in found.texts} >= {frozenset(["", "A wren."]), frozenset(TEXTS[:2])}


def test_a_column_that_may_be_ranks_or_an_order_is_not_guessed(read_file):
    rows = [BIRD | {"responses": TEXTS, "ranking": [2, 0, 1]}]
    with pytest.raises(UserError, match=r"data\.columns\.ranks=NAME"):
        read_file(rows)
    assert read_file(rows, columns={"ranks": "ranking"}).labels == [0, 0, 1]


def test_nemo_rl_s_lowest_rank_wins(read_path):
    assert verdicts(read_path(CASES / "ranked-completions.jsonl")) == {("A cod.", "A wren.", 0)}


@pytest.mark.parametrize("seed", range(5))
def test_random_rankings_as_lists_and_as_shuffled_rows(read_file, seed):
    rng = random.Random(seed)
    ranks = {f"q{index}": [rng.randint(1, 4) for _ in range(rng.randint(2, 7))] for index in range(12)}
    lists = [{"prompt": name, "responses": list(range(len(each))), "ranks": each} for name, each in ranks.items()]
    rows = [
        {"prompt": name, "response": place, "rank": rank} for name in ranks for place, rank in enumerate(ranks[name])
    ]
    for found in (read_file(lists), read_file(rng.sample(rows, len(rows)))):
        assert len(found.pairs) == sum(len(each) * (len(each) - 1) // 2 for each in ranks.values())
        for (name, a, b), label in zip(found.texts, found.labels, strict=True):
            assert label == (1 + np.sign(ranks[name][int(b)] - ranks[name][int(a)])) / 2
        assert pd.Series(found.pairs.weight).groupby(found.pairs.group).sum().tolist() == pytest.approx([1] * 12)


def test_raters_rankings_are_votes_on_the_same_pairs(read_file):
    rows = [
        BIRD | {"id": "q", "rater": "ann", "responses": TEXTS[:2]},
        BIRD | {"id": "q", "rater": "bob", "responses": TEXTS[1::-1]},
    ]
    assert read_file(rows, list_order="best-first").votes == [(0, "ann", 1), (0, "bob", 0)]
    together = BIRD | {"responses": TEXTS[:2], "rater": ["ann", "bob"], "ranks": [[1, 2], [2, 1]]}
    assert read_file([together]).votes == [(0, "ann", 1), (0, "bob", 0)]
    apart = [
        BIRD | {"rater": who, "response": text, "rating": rating}
        for who, text, rating in [
            ("ann", "A wren.", 5),
            ("bob", "A wren.", 1),
            ("ann", "A bat.", 4),
            ("bob", "A bat.", 2),
        ]
    ]
    assert read_file(apart).votes == [(0, "ann", 1), (0, "bob", 0)]


def test_rows_of_two_rankings_of_one_prompt_are_not_compared(read_file):
    rows = [BIRD | {"id": place // 2, "response": f"r{place}", "rank": place % 2} for place in range(4)]
    assert verdicts(read_file(rows)) == {("r0", "r1", 1), ("r2", "r3", 1)}


def test_what_makes_no_labelled_pair_is_counted(read_file):
    found = read_file([BIRD | {"responses": TEXTS, "ratings": [2, "N/A", 1]}])
    assert found.labels == [1] and "Pairs with no label or vote: 2." in found.pairs.reading["notes"]
    rows = [{"prompt": prompt, "response": text, "rating": 1} for prompt, text in zip("aab", TEXTS, strict=True)]
    assert read_file(rows).pairs.reading["notes"][0].endswith("make no pair: 1.")
    with pytest.raises(UserError, match="line 3: a rating is 'good'"):
        read_file([*rows[:2], rows[0] | {"rating": "good"}])


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"responses": TEXTS, "ranks": [1, 2]}, r"3 responses, but its ranks are \['1', '2'\]"),
        ({"responses": [], "ranks": []}, "0 responses, where 1 to 100 belong"),
        ({"responses": list(range(101)), "ranks": [1] * 101}, "101 responses, where 1 to 100 belong"),
    ],
)
def test_a_faulty_ranking_is_a_bad_row(read_file, row, fault):
    with pytest.raises(UserError, match=f"line 2: it has {fault}"):
        read_file([BIRD | {"responses": TEXTS, "ranks": [1, 2, 3]}, BIRD | row])


def test_whole_conversations_that_begin_alike_stay_in_one_group(read_file):
    sides = [
        [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]
        for texts in ("abcd", "abce", "afcg")
    ]
    assert len(set(read_file([{"id": 1, "responses": sides, "ranks": [1, 2, 3]}]).pairs.group)) == 1


def test_weights_are_read_only_if_named_or_written_by_ordray(read_file, read_path, write_file, tmp_path):
    rows = [BIRD | {"chosen": "A wren.", "rejected": text, "weight": weight} for text, weight in (("x", 2), ("y", 0.5))]
    unnamed = read_file(rows).pairs
    assert unnamed.weight.tolist() == [1, 1] and "data.columns.weight" in unnamed.reading["notes"][0]
    assert read_file(rows, columns={"weight": "weight"}).pairs.weight.tolist() == [2, 0.5]
    with pytest.raises(UserError, match="line 1: weight is '-1', where a number above 0 belongs"):
        read_file([rows[0] | {"weight": -1}], columns={"weight": "weight"})
    ranked = write_file("ranked.jsonl", [BIRD | {"responses": TEXTS, "ranks": [1, 2, 3]}])
    ordray.label({"data.path": ranked, "output": tmp_path / "out"})
    again = read_path(tmp_path / "out/labels.parquet").pairs
    assert again.weight == pytest.approx([1 / 3] * 3) and again.is_ranking and not unnamed.is_ranking


def test_raters_votes_come_before_ratings_of_the_two_sides(read_file):
    row = BIRD | {"response_a": "A cod.", "response_b": "A wren.", "rating_a": 5, "rating_b": 1}
    assert read_file([row]).labels == [1]
    assert read_file([row | {"rater_1": "B"}]).votes == [(0, "rater_1", 0)]


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ([BIRD | {"answers": TEXTS, "generations": TEXTS, "scores": [1, 2, 3]}], r"data\.columns\.responses=NAME"),
        ([BIRD | {"responses": [{"text": text, "ratings": [4, 5]} for text in TEXTS[:2]]}], "one number"),
        ([BIRD | {"responses": TEXTS[:2], "ratings": [[4, 5], [1, 2]]}], "no list of their raters"),
        ([BIRD | {"responses": TEXTS, "ranks": [1, 2, -1]}], "leave it empty"),
        ([BIRD | {"responses": TEXTS[:2], "scores": ["1,250", 980]}], "may be 1250 or 1.250"),
        ([BIRD | {"response": "a", "rank": 1}, {"prompt": "", "response": "b", "rank": 2}], "line 2: it has no prompt"),
        ([BIRD | {"responses": ["a", None], "ranks": [1, 2]}], "a response is null"),
        ([{"plot": "x", "response": text, "rating": 1} for text in TEXTS], r"data\.columns\.prompt="),
    ],
)
def test_rankings_that_could_be_misread_stop_the_reading(read_file, rows, advice):
    with pytest.raises(UserError, match=advice):
        read_file(rows)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("column", "sign"), [("rating", 1), ("rank", -1)])
def test_rows_that_judge_one_text_again_are_averaged(read_file, seed, column, sign):
    rng = random.Random(seed)
    rows = [BIRD | {"response": rng.choice("abcde"), column: rng.choice([1, 2, 3, None])} for _ in range(120)]
    means = pd.DataFrame(rows).groupby("response")[column].mean()
    found = read_file(rows)
    assert len(found.labels) == 10 and found.pairs.weight == pytest.approx([0.1] * 10)
    for a, b, label in verdicts(found):
        assert label == (1 + sign * np.sign(means[a] - means[b])) / 2
    assert "are averaged: 115." in found.pairs.reading["notes"][0]


def test_a_rater_who_rates_a_text_twice_votes_once_and_an_equal_mean_ties(read_file):
    rated = [("x", 0.1), ("x", 0.2), ("y", 0.15), ("y", 0.15)]
    rows = [BIRD | {"rater": "ann", "response": text, "rating": rating} for text, rating in rated]
    assert read_file(rows).votes == [(0, "ann", 0.5)]


def test_a_null_response_in_a_row_of_its_own_spoils_no_other(read_file):
    rows = [BIRD | {"response": text, "rating": rating} for rating, text in enumerate(["x", None, ""])]
    found = read_file(rows, bad_rows="skip")
    assert verdicts(found) == {("x", "", 0)} and found.pairs.counts["bad_row"] == 1


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_prompt_and_a_rater_may_be_the_number_zero(read_path, tmp_path, suffix):
    table = pd.read_csv(CASES / "rated-twice.tsv", sep="\t")
    path = tmp_path / f"rated.{suffix}"
    save = {"parquet": table.to_parquet, "xlsx": table.to_excel}[suffix]
    save(path, index=False)
    found = read_path(path, columns={"prompt": "ref_id", "ratings": "human_score", "rater": "worker_id_anon"})
    assert found.votes == [(0, "0", 1), (1, "0", 1), (2, "0", 1), (0, "1", 0), (3, "0", 0.5)]
