import re
from pathlib import Path

import pytest

from ordray.config import load_config
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.label_words import meaning
from ordray.errors import UserError


def labelled(*labels):
    return [{"response_a": f"x{index}", "response_b": "y", "label": label} for index, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("value", "spellings"),
    [
        (1, ["A", " a ", "Left", "first", "model_a", "Response 1", "responseA", "A is much better", "A>B", "better"]),
        (1, ["B is worse", "A is better than B", "100%", 1, 1.0, "1,0", True, "Ａ"]),
        (0.75, ["slightly better", "A-is-slightly-better", "A is a bit better", "75 %", "0,75", 0.75, "7.5e-1"]),
        (0.5, ["Tie", "tie (bothbad)", "both_bad", "about the same", "equal", "A=B", "No preference", "Equally good"]),
        (0.25, ["slightly worse", "B slightly better", "Response 2 is somewhat better"]),
        (0, ["b", "RIGHT", "second", "B>>A", "A is worse than B", "worse", 0, "FALSE"]),
        (None, ["", " ", None, "NA", "n/a", float("nan")]),
    ],
)
def test_usual_spellings(value, spellings):
    assert [LabelReader(LabelRules())(spelling) for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize("word", ["A is not better", "A or B", "better than A", "yes", "slightly", "gpt-a", "2", "(1)"])
def test_other_words_are_not_guessed(word):
    assert meaning(word) is None


@pytest.mark.parametrize("bad_rows", ["error", "skip"])
def test_codes_stop_the_reading_with_the_line_to_add(read_file, bad_rows):
    with pytest.raises(UserError, match=re.escape("data.label_map='{0: ?, 1: ?, 2: ?, 3: ?}'")):
        read_file(labelled(1, 2, 0, 3), bad_rows=bad_rows)


def test_the_offered_line_works_once_filled_in(read_file):
    rows = labelled("can't say", "yes: A", 2, "A")
    with pytest.raises(UserError) as error:
        read_file(rows[:2], label_map={"2": 0})
    offered = re.search(r"data.label_map='(.*)', and", str(error.value))[1]
    label_map = load_config(None, [f"data.label_map={offered.replace('?', '0.5')}"]).data.label_map
    assert read_file(rows, label_map=label_map).labels == [0.5, 0.5, 0, 1]


def test_among_other_codes_zero_must_be_mapped_too(read_file):
    with pytest.raises(UserError, match=re.escape("{1: 1, 2: 0, 0: ?}")):
        read_file(labelled(1, 2, 0), label_map={"1": 1, "2": 0})


def test_a_label_map_comes_first_and_ignores_case(read_file):
    found = read_file(labelled(0, "1.0", 2, "SKIP"), label_map={"0": 1, "1": 0, "2": 0.5, "skip": None})
    assert (found.labels, len(found.pairs), found.pairs.reading["zero_one"]) == ([1, 0, 0.5], 4, False)


def test_zero_and_one_alone_are_flagged_with_their_direction(read_file):
    reading = read_file(labelled(0, 1)).pairs.reading
    assert reading["zero_one"]
    assert "1 as A is better and 0 as B is better" in reading["labels"]
    assert not read_file(labelled(0, 0.5, 1)).pairs.reading["zero_one"]


@pytest.mark.parametrize("label", [1.5, -0.25, "120%"])
def test_a_label_outside_the_range_is_a_bad_row(read_file, label):
    with pytest.raises(UserError, match=r"line 2: the label .* is outside \[0, 1\]"):
        read_file(labelled(1, label))


@pytest.mark.parametrize(
    "words",
    [
        ["A is much better", "A is better"],
        ["strongly prefer A", "B"],
        ["A>>B", "A>B"],
        ["B is clearly better", "B is much better"],
        ["A is slightly better", "A is somewhat better"],
        ["best", "better"],
    ],
)
def test_two_grades_never_become_one_unless_the_user_says_so(read_file, words):
    for ordered in (words, words[::-1]):
        with pytest.raises(UserError, match=r"equally strong\. Add data\.label_map"):
            read_file(labelled("tie", *ordered), bad_rows="skip")
    assert read_file(labelled(*words), label_map=dict.fromkeys(words, 1)).labels == [1, 1]


@pytest.mark.parametrize("top", ["A is much better", "A is hugely better"])
def test_mapping_one_grade_onto_another_is_asked_about(read_file, top):
    with pytest.raises(UserError, match=re.escape(f"""{{"{top.lower()}": 1, "a is better": ?}}""")):
        read_file(labelled(top, "A is better"), label_map={top: 1})


def test_other_wordings_of_one_grade_and_a_plain_gold_answer_are_no_second_grade(read_file):
    assert read_file(labelled("A", "model_a", "A wins", "B>A", "slight A", "B slightly better", "both bad")).labels
    rows = [row | {"gold": "A"} for row in labelled("A is much better", "A is slightly better", "B is much better")]
    found = read_file(rows)
    assert (found.labels, found.pairs.gold.tolist()) == ([1, 0.75, 0], [1, 1, 1])


def test_grades_are_compared_over_raters_and_over_files_with_the_same_columns(read_file, read_path, write_file):
    with pytest.raises(UserError, match="equally strong"):
        read_file("response_a,response_b,rater_1,rater_2\nx,y,A is much better,A is better\n")
    write_file("parts/one.jsonl", labelled("A is much better"))
    other = write_file("parts/other.jsonl", labelled("A is better"))
    with pytest.raises(UserError, match="equally strong"):
        read_path(Path(other).parent)


def test_buckets_of_two_grades_are_no_tie(read_file):
    result = [{"from_name": "rank", "value": {"ranker": {"much better": ["1"], "better": ["2"]}}}]
    items = [{"id": "1", "body": "x"}, {"id": "2", "body": "y"}]
    task = {"id": 1, "data": {"prompt": "Q", "items": items}, "annotations": [{"completed_by": 1, "result": result}]}
    with pytest.raises(UserError, match="equally strong"):
        read_file([task])
