"""Files in the shapes of real ones that are easy to misread. Their text is made up."""

from pathlib import Path

import pytest

import ordray
from ordray import storage
from ordray.data.schema.columns.label_words import meaning
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
HEADER = "prompt;response_a;response_b"


@pytest.mark.parametrize(
    ("name", "settings", "votes"),
    [
        ("label-studio-relabelled.json", {}, [(0, "1", 1), (1, "1", 0)]),
        ("label-studio-choices.json", {}, [(0, "1", 1), (0, "2", 0.5), (1, "1", 0)]),
        ("label-studio-two-questions.json", {"question": "overall"}, [(0, "1", 1), (0, "2", 1)]),
        ("rater-weight.csv", {}, [(0, "rater_1", 0), (0, "rater_2", 0)]),
        ("vote-lists.jsonl", {}, [(0, "w1", 1), (0, "w2", 1), (0, "w3", 0.5), (1, "w1", 0), (1, "w3", 0)]),
        ("evaluator-id.csv", {}, [(0, "e1", 1), (0, "e2", 0.5)]),
    ],
)
def test_votes(read_path, name, settings, votes):
    found = read_path(CASES / name, **settings)
    assert found.votes == votes and found.pairs.given is None


@pytest.mark.parametrize(
    ("name", "settings", "labels"),
    [
        ("chosen-score-beside-sides.csv", {}, [0, 0]),
        ("criteria-columns.csv", {"columns": {"label": "overall"}}, [1, 0]),
        ("overall-preference-1-2.csv", {"label_map": {"1": 1, "2": 0}}, [1, 0]),
        ("alpacaeval-weighted.jsonl", {}, [0.98, 0.03, 0.5, 1]),
        ("text-parts-value.jsonl", {}, [1, 1]),
        ("openai-dpo.jsonl", {}, [1, 1]),
        ("swift.jsonl", {}, [1, 1]),
        ("lists-by-subset.json", {"label_range": [1, 0]}, [1, 1]),
        ("response-0-1.jsonl", {}, [1, 0]),
        ("gold-is-text.csv", {}, [1]),
        ("from_json.csv", {}, [1]),
    ],
)
def test_the_labels_that_are_trained_on(tmp_path, name, settings, labels):
    ordray.label({"data": {"path": CASES / name, **settings}, "output": tmp_path})
    assert storage.read_table(f"{tmp_path}/labels.parquet")["label"].to_pylist() == pytest.approx(labels)


@pytest.mark.parametrize(
    "name", ["openai-dpo.jsonl", "text-parts-value.jsonl", "response-0-1.jsonl", "lists-by-subset.json"]
)
def test_the_first_pair_has_its_texts_on_their_sides(read_path, name):
    assert read_path(CASES / name, label_range=[1, 0]).texts[0] == ("Name a bird.", "A wren.", "A cod.")


def test_a_conversation_that_ends_in_the_chosen_response(read_path):
    expected = [("Be brief.|Name a bird.", "A wren.", "A cod."), ("Name a fish.", "A cod.", "A wren.")]
    assert read_path(CASES / "swift.jsonl").texts == expected


def test_lists_under_names_are_subsets_or_splits(read_path, read_file):
    assert read_path(CASES / "lists-by-subset.json", label_range=[1, 0]).pairs.subset.tolist() == ["birds", "fish"]
    text = (CASES / "lists-by-subset.json").read_text().replace('"birds"', '"train"').replace('"fish"', '"test"')
    assert read_file(text, "splits.json", label_range=[1, 0]).pairs.split.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("label-studio-two-questions.json", {}, r"several questions \(overall, shorter\).*data\.question=NAME"),
        ("label-studio-two-questions.json", {"question": "overal"}, "Did you mean overall"),
        ("criteria-columns.csv", {}, r"(?s)labels in shorter, more_formal, overall.*data\.columns\.label=NAME"),
        ("overall-preference-1-2.csv", {}, r"data\.label_map='\{1: \?, 2: \?\}'"),
        ("thousands.csv", {}, r"line 2: score_a is '1,250', which may be 1250 or 1\.250"),
        ("no-header.txt", {}, "has no header"),
    ],
)
def test_what_cannot_be_known_is_asked(read_path, name, settings, message):
    with pytest.raises(UserError, match=message):
        read_path(CASES / name, **settings)


def test_a_comma_is_a_decimal_one_if_another_score_shows_it(read_file):
    assert read_file(f"{HEADER};score_a;score_b\np;a;b;1,250;0,5\n").pairs.score_a.tolist() == [1.25]


def test_lists_of_raters_and_votes_must_be_equally_long(read_file):
    with pytest.raises(UserError, match="line 1: it has 2 votes for 1 raters"):
        read_file([{"prompt": "p", "response_a": "x", "response_b": "y", "rater": ["w"], "vote": ["A", "B"]}])


@pytest.mark.parametrize("sign", ["!=", ">=", "<=", "=>", "<>", "/=", "≥"])
def test_a_comparison_that_leaves_the_winner_open_is_unknown(sign):
    assert meaning(f"A {sign} B") is None and (meaning("A == B"), meaning("A >> B")) == (0.5, 1)


def test_a_rater_who_votes_twice_on_a_pair_is_noted(read_path):
    notes = read_path(CASES / "same-rater-twice.csv").pairs.reading["notes"]
    assert any("ann voted 3 times on p1" in note for note in notes)
