"""Columns whose meaning the file does not give are listed and asked about, never guessed."""

import re
from pathlib import Path

import pytest

from ordray.cli import main
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
PAIR = "prompt,response_a,response_b"


def test_the_error_lists_each_column_with_a_sample_and_assigns_none(capsys):
    assert main(["inspect", f"data.path={CASES / 'bad-guess.csv'}"]) == 2
    error = capsys.readouterr().err
    header, first, *_ = (CASES / "bad-guess.csv").read_text().splitlines()
    for name, cell in zip(header.split(","), first.split(","), strict=True):
        assert f"  {name}: {cell!r}\n" in error
    keys = dict(re.findall(r"data\.columns\.(\w+)=(\w+)", error))
    assert keys.keys() >= {"prompt", "response_a", "response_b", "label", "chosen", "rejected", "responses"}
    assert set(keys.values()) == {"NAME"}


def test_nested_values_are_listed_by_the_names_that_read_them(read_path):
    with pytest.raises(UserError) as error:
        read_path(CASES / "best-and-losers.json")
    assert "  conversation_input: [{" in str(error.value)
    assert "  bon_best.answer: 'A wren sings here.'" in str(error.value)
    assert "  loser_list.answer: ['A cod swims here.', 'A bat hangs here.']" in str(error.value)


def test_a_sample_is_the_first_filled_cell_and_an_empty_column_is_listed_too(read_file):
    with pytest.raises(UserError, match="  late: 'z'\n  never: ''\n"):
        read_file("old,late,never\nx,,\ny,z,\n")


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("ann,bob", "A,B"),
        ("label_key,label_human", "1,0"),
        ("rater_1_safe,rater_1_helpful", "A,B"),
        ("annotator_choice,seconds", "A,4"),
    ],
)
def test_columns_of_labels_are_raters_only_if_the_user_says_so(read_file, names, cells):
    content = f"{PAIR},{names}\nQ,x,y,{cells}\n"
    first = names.split(",")[0]
    with pytest.raises(UserError, match=f"may have labels in {first}"):
        read_file(content)
    assert read_file(content, rater_columns=[first], label_range=[1, 0]).votes == [(0, first, 1)]
    assert read_file(content, columns={"label": first}, label_range=[1, 0]).labels == [1]
    unlabelled = read_file(content, columns={"label": None}).pairs
    assert (unlabelled.given, unlabelled.votes) == (None, None)


def test_a_votes_file_is_asked_about_by_its_own_keys(read_file, write_file):
    with pytest.raises(UserError, match=r"data\.vote_columns\.label=NAME"):
        read_file(f"id,{PAIR}\n1,Q,x,y\n", votes=write_file("crowd.csv", "id,key,person\n1,A,B\n"))


@pytest.mark.parametrize(("name", "cell"), [("answer_key", "B"), ("rater_majority", "0")])
def test_a_key_beside_numbered_raters_is_no_rater_and_is_named(read_file, name, cell):
    found = read_file(f"{PAIR},rater_1,rater_2,{name}\nQ,x,y,A,tie,{cell}\n")
    assert found.votes == [(0, "rater_1", 1), (0, "rater_2", 0.5)]
    assert f"The labels in {name} are not read" in found.pairs.reading["warnings"][0]


def test_numbered_raters_beside_a_label_are_named_and_can_be_read(read_file):
    text = f"{PAIR},rater_1,rater_2,label\nQ,x,y,A,tie,A\n"
    assert "The labels in rater_1, rater_2 are not read" in read_file(text).pairs.reading["warnings"][0]
    found = read_file(text, rater_columns=["rater_1", "rater_2"])
    assert (found.votes, found.pairs.reading["warnings"]) == ([(0, "rater_1", 1), (0, "rater_2", 0.5)], [])


def test_pairs_with_only_a_display_order_and_a_judge_s_details_are_unlabelled(read_file):
    pairs = read_file(f"{PAIR},shown_first,judge_id\nQ,x,y,left,7\n").pairs
    assert (len(pairs), pairs.given, pairs.votes) == (1, None, None)
