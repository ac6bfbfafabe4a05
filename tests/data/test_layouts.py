"""Each layout, with made-up text. The better response is always the one called `good`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ordray.errors import UserError


def chat(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]


def picked(rater, side, cancelled=False):
    result = [{"type": "pairwise", "value": {"selected": side}}] if side else []
    return {"completed_by": rater, "was_cancelled": cancelled, "result": result}


GOOD_FIRST, GOOD_SECOND = ("Q", "good", "bad"), ("Q", "bad", "good")
KAGGLE = {"prompt": '["Q"]', "response_a": '["bad"]', "response_b": '["good"]'}
CASES = [
    ("ordray", {"prompt": "Q", "response_a": "bad", "response_b": "good", "label": 0.2}, GOOD_SECOND, 0.2),
    ("ordray", {"Question": "Q", "Answer 1": "good", "Answer 2": "bad", "Winner": "Left"}, GOOD_FIRST, 1),
    ("trl", {"prompt": "Q", "chosen": "good", "rejected": "bad"}, GOOD_FIRST, 1),
    ("trl", {"prompt": "Q", "chosen": "good", "rejected": "bad", "label": "cooking"}, GOOD_FIRST, 1),
    ("trl", {"prompt": chat("Q"), "chosen": chat("Q", "good")[1:], "rejected": chat("Q", "bad")[1:]}, GOOD_FIRST, 1),
    ("trl", {"messages": chat("Q", "good"), "chosen": chat("Q", "good"), "rejected": chat("Q", "bad")}, GOOD_FIRST, 1),
    ("trl", {"instruction": "Q", "input": "R", "chosen": "good", "rejected": "bad"}, ("Q\nR", "good", "bad"), 1),
    ("trl", {"system": "S", "question": "Q", "chosen": "good", "rejected": "bad"}, ("S|Q", "good", "bad"), 1),
    ("trl-implicit", {"chosen": chat("Q", "good"), "rejected": chat("Q", "bad"), "source": "x"}, GOOD_FIRST, 1),
    ("trl-implicit", {"chosen": "good", "rejected": "bad"}, ("", "good", "bad"), 1),
    (
        "scored",
        {"prompt": "Q", "chosen": chat("Q", "good"), "rejected": chat("Q", "bad"), "score_chosen": 8.0},
        GOOD_FIRST,
        1,
    ),
    (
        "hh",
        {"chosen": "\n\nHuman: Q\n\nAssistant: good", "rejected": "\n\nHuman: Q\n\nAssistant: bad"},
        GOOD_FIRST,
        1,
    ),
    (
        "sharegpt",
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "good"},
            "rejected": {"from": "gpt", "value": "bad"},
        },
        GOOD_FIRST,
        1,
    ),
    (
        "helpsteer2",
        {"prompt": "Q", "response_1": "good", "response_2": "bad", "preference_strength": -3},
        GOOD_FIRST,
        1,
    ),
    (
        "helpsteer3",
        {"context": chat("Q"), "response1": "bad", "response2": "good", "overall_preference": 3},
        GOOD_SECOND,
        0,
    ),
    (
        "arena",
        {"conversation_a": chat("Q", "bad"), "conversation_b": chat("Q", "good"), "winner": "model_b"},
        GOOD_SECOND,
        0,
    ),
    ("arena-kaggle", {**KAGGLE, "winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}, GOOD_SECOND, 0),
    ("arena-kaggle", {**KAGGLE, "winner_model_a": 0, "winner_model_b": 0, "winner_tie": 1}, GOOD_SECOND, 0.5),
    ("rewardbench", {"id": 1, "subset": "hep-go", "prompt": "Q", "chosen": "good", "rejected": "bad"}, GOOD_FIRST, 1),
    (
        "rewardbench-2",
        {"id": "1", "subset": "Math", "prompt": "Q", "chosen": ["good"], "rejected": ["bad"]},
        GOOD_FIRST,
        1,
    ),
]


@pytest.mark.parametrize(("layout", "row", "texts", "label"), CASES, ids=[case[0] for case in CASES])
def test_a_layout_gives_its_texts_and_direction(read_file, read_path, tmp_path, layout, row, texts, label):
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "pairs.parquet")
    for found in (read_file([row]), read_path(tmp_path / "pairs.parquet")):
        assert (found.pairs.layout, found.texts, found.labels) == (layout, [texts], [label])
        assert [[role for role, _ in side] for side in found.turns[0][1:]] == [["assistant"], ["assistant"]]
        assert json.loads(json.dumps(found.pairs.reading))["example"]["label"] == label


@pytest.mark.parametrize("names", [("chosen_score", "rejected_score"), ("score_chosen", "score_rejected")])
def test_scores_come_with_their_sides(read_file, names):
    pairs = read_file([{"prompt": "Q", "chosen": "good", "rejected": "bad", names[0]: 7.5, names[1]: -2}]).pairs
    assert (pairs.score_a[0], pairs.score_b[0]) == (7.5, -2)


def test_transcripts_that_part_early_keep_their_later_turns(read_file):
    start = "\n\nHuman: Q\n\nAssistant: R\n\nHuman: S\n\nAssistant:"
    found = read_file([{"chosen": f"{start} good\n\nHuman: T\n\nAssistant: fine", "rejected": start}])
    assert found.turns == [
        (
            [("user", "Q"), ("assistant", "R"), ("user", "S")],
            [("assistant", "good"), ("user", "T"), ("assistant", "fine")],
            [("assistant", "")],
        )
    ]


def test_equal_conversations_keep_a_response_each(read_file):
    found = read_file([{"chosen": chat("Q", "same"), "rejected": chat("Q", "same")}])
    assert (found.texts, found.pairs.flipped.tolist()) == ([("Q", "same", "same")], [False])


def test_helpsteer2_has_labels_votes_turns_and_a_split(read_file):
    row = {
        "prompt": "Q\n<extra_id_1>Assistant\nR\n<extra_id_1>User\nS",
        "response_1": "good",
        "response_2": "bad",
        "preference_strength": -2,
        "split": "val",
        "all_preferences_unprocessed": [{"strength": -3}, {"strength": 0}, {"strength": -100}],
    }
    found = read_file([row])
    assert found.turns[0][0] == [("user", "Q"), ("assistant", "R"), ("user", "S")]
    assert (found.labels, found.votes) == ([5 / 6], [(0, None, 1), (0, None, 0.5)])
    assert found.pairs.split.tolist() == [1]


def test_helpsteer3_votes_have_no_raters(read_file):
    row = {"context": chat("Q"), "response1": "bad", "response2": "good", "overall_preference": 2}
    found = read_file([{**row, "individual_preference": [{"score": 3}, {"score": 1}]}])
    assert (found.labels, found.votes) == ([1 / 6], [(0, None, 0), (0, None, 1 / 3)])


def test_arena_conversations_may_differ_from_the_first_answer_on(read_file):
    a, b = chat("Q", "one", "S", "two"), chat("Q", "uno", "S", "dos")
    winners = ["model_a", "tie", "tie (bothbad)", "both_bad"]
    found = read_file([{"conversation_a": a, "conversation_b": b, "winner": winner} for winner in winners])
    assert (found.texts, found.labels) == ([("Q", "one|S|two", "uno|S|dos")], [1, 0.5, 0.5, 0.5])


def test_kaggle_lists_are_rounds(read_file):
    found = read_file(
        "id,prompt,response_a,response_b,winner_model_a,winner_model_b,winner_tie\n"
        '7,"[""Q"",""S""]","[""one"",""two""]","[""uno"",null]",1,0,0\n'
    )
    assert (found.texts, found.labels) == ([("Q", "one|S|two", "uno|S|")], [1])


def test_multipref_pools_both_kinds_of_worker(read_file):
    words = ["A-is-clearly-better", "A-is-slightly-better", "Tie", "B-is-slightly-better", "B-is-clearly-better"]
    votes = [{"evaluator": f"w{index}", "overall_pref": word} for index, word in enumerate(words)]
    row = {"text": "Q", "completion_a": "good", "completion_b": "bad"}
    found = read_file([{**row, "normal_worker_annotations": votes[:3], "expert_worker_annotations": votes[3:]}])
    assert (found.pairs.layout, found.texts, found.pairs.given) == ("multipref", [GOOD_FIRST], None)
    assert found.votes == [(0, "w0", 1), (0, "w1", 0.75), (0, "w2", 0.5), (0, "w3", 0.25), (0, "w4", 0)]


@pytest.mark.parametrize(
    ("names", "columns"),
    [(("text1", "text2"), {}), (("old", "new"), {"response_a": "data.old", "response_b": "new"})],
)
def test_label_studio_left_is_the_first_text(read_file, names, columns):
    annotations = [picked(1, "left"), picked({"id": 2}, "right"), picked(3, "left", cancelled=True), picked(4, None)]
    task = {"id": 9, "data": {"prompt": "Q", names[0]: "good", names[1]: "bad"}, "annotations": annotations}
    found = read_file(json.dumps([task], indent=1), "export.json", columns=columns)
    assert (found.pairs.layout, found.texts, found.votes) == ("label-studio", [GOOD_FIRST], [(0, "1", 1), (0, "2", 0)])


def test_rewardbench_ids_may_repeat_across_subsets(read_file):
    rows = [
        {"id": 3, "subset": name, "prompt": name, "chosen": "x", "rejected": "y"} for name in ("hep-go", "math-prm")
    ]
    pairs = read_file(rows).pairs
    assert (list(pairs.id), list(pairs.subset)) == (["hep-go/3", "math-prm/3"], ["hep-go", "math-prm"])


def test_rewardbench_2_pairs_each_right_response_with_each_wrong_one(read_file):
    found = read_file([{"id": "tied:3", "subset": "Ties", "prompt": "Q", "chosen": ["a", "b"], "rejected": ["x", "y"]}])
    assert list(found.pairs.id) == ["Ties/tied:3/0/0", "Ties/tied:3/0/1", "Ties/tied:3/1/0", "Ties/tied:3/1/1"]
    assert found.texts == [("Q", "a", "x"), ("Q", "a", "y"), ("Q", "b", "x"), ("Q", "b", "y")]
    assert (set(found.pairs.group), found.labels) == ({"Ties/tied:3"}, [1, 1, 1, 1])


@pytest.mark.parametrize("beside", [{}, {"domain": "chat"}])
def test_a_files_own_groups_hold_for_listed_responses(read_file, beside):
    row = {"group": "birds", "chosen": ["a", "b", "c"], "rejected": ["x", "y", "z"]} | beside
    pairs = read_file([row | {"prompt": "Q"}, row | {"prompt": "R"}]).pairs
    assert list(pairs.group) == ["birds"] * 18


def test_max_pairs_keeps_rewardbench_2_rows_whole(read_file):
    rows = [{"id": n, "subset": "Math", "prompt": "Q", "chosen": ["a"], "rejected": ["x", "y", "z"]} for n in range(9)]
    pairs = read_file(rows, max_pairs=8).pairs
    assert (len(pairs), len(set(pairs.group))) == (6, 2)


@pytest.mark.parametrize(
    ("header", "cells", "settings"),
    [
        ("Annotator A,Annotator B,Annotator C", "A,,tie", {}),
        ("judge1_vote,judge2_vote,judge3_vote", "A,,tie", {}),
        ("rater 1,rater 2,rater 3", "1,NA,0.5", {}),
        ("ann,bob,cy", "1,,0.5", {"rater_columns": ["Ann", "bob", "cy"]}),
    ],
)
def test_a_column_for_each_rater(read_file, header, cells, settings):
    found = read_file(f"prompt,response_a,response_b,seconds,{header}\nQ,good,bad,1,{cells}\n", **settings)
    first, _, third = header.split(",")
    assert (found.pairs.layout, found.votes) == ("ordray-votes", [(0, first, 1), (0, third, 0.5)])


def test_a_label_beside_a_rater_is_a_vote(read_file):
    found = read_file("prompt,response_a,response_b,annotator,label\nQ,good,bad,ann,A\n")
    assert (found.pairs.given, found.votes) == (None, [(0, "ann", 1)])


def test_chosen_and_rejected_take_a_label_only_when_told_to(read_file):
    rows = [{"chosen": "good", "rejected": "bad", "label": 0.75}]
    assert (read_file(rows).labels, read_file(rows).pairs.reading["unused_columns"]) == ([1], ["label"])
    assert read_file(rows, columns={"label": "label"}).labels == [0.75]


def test_pairs_need_no_labels(read_file):
    pairs = read_file("response_a,response_b,stars\nx,y,4\n").pairs
    assert (pairs.given, pairs.votes, len(pairs)) == (None, None, 1)
    assert "stars" in pairs.reading["notes"][-1]


def test_messages_may_be_spelled_out_in_a_cell_or_come_in_parts(read_file):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Q"}]}, *chat("Q", "bad")[1:]]
    assert read_file(f'chosen,rejected\n"{chat("Q", "good")}","{parts}"\n').texts == [GOOD_FIRST]


def test_an_image_is_refused(read_file):
    prompt = [{"role": "user", "content": [{"type": "image"}]}]
    with pytest.raises(UserError, match=r"line 1: a message holds 'image'"):
        read_file([{"prompt": prompt, "chosen": "x", "rejected": "y"}])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "(?s)no column for response_a and response_b.*old: .*new: .*data.columns.response_a=NAME"),
        ({"response_a": "old"}, "no column for response_b"),
        ({"response_a": "olde"}, r"no column olde \(data.columns.response_a\). Did you mean old"),
        ({"respons_a": "old"}, "data.columns.respons_a.*Did you mean response_a"),
    ],
)
def test_a_missing_column_is_named_with_its_fix(read_file, columns, message):
    with pytest.raises(UserError, match=message):
        read_file("id,prompt,old,new,label\n1,Q,x,y,1\n", columns=columns)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "response_a": None, "response_b": "y", "label": "A"},
        {"prompt": "Q", "chosen": "x", "rejected": float("nan")},
        {"prompt": "Q", "chosen": "x", "rejected": []},
        {"prompt": "Q", "chosen": "x", "rejected": ["y", None]},
        {"prompt": "Q", "chosen": ["x"], "rejected": ["y", None]},
        {"chosen": chat("Q", "x"), "rejected": chat("Q", None)},
        {"chosen": "\n\nHuman: Q\n\nAssistant: x", "rejected": None},
        {"messages": chat("Q", None), "rejected_response": "y"},
        {"prompt": "Q", "answer_1": "x", "answer_2": "y", "answer_3": None, "ranks": [1, 2, 3]},
    ],
)
def test_an_absent_response_is_a_bad_row(read_file, read_path, tmp_path, row):
    with pytest.raises(UserError, match=r"line 1: .* null"):
        read_file([row])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "pairs.parquet")
    with pytest.raises(UserError, match=r"row 1: .* null"):
        read_path(tmp_path / "pairs.parquet")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "good", "rejected": ["bad", "worse"]},
        {"prompt": "Q", "chosen": chat("Q", "good"), "rejected": [chat("Q", "bad"), chat("Q", "worse")]},
        {"chosen": [chat("Q", "good")], "rejected": [chat("Q", "bad"), chat("Q", "worse")]},
        {"messages": chat("Q", "good"), "rejected_response": ["bad", "worse"]},
        {"messages": chat("Q", "good"), "rejected_messages": [chat("Q", "bad"), chat("Q", "worse")]},
    ],
)
def test_a_chosen_response_beats_each_of_a_list(read_file, row):
    found = read_file([row | {"id": 7}])
    assert (found.texts, found.labels) == ([GOOD_FIRST, ("Q", "good", "worse")], [1, 1])
    assert (list(found.pairs.id), len(set(found.pairs.group))) == (["7/0/0", "7/0/1"], 1)


def test_either_side_of_any_row_may_be_a_list_with_a_score_for_each(read_file):
    rows = [
        {"prompt": "Q", "chosen": ["a", "b"], "rejected": "x", "chosen_score": [9, 8], "rejected_score": 1},
        {"prompt": "R", "chosen": "c", "rejected": "y", "chosen_score": 7, "rejected_score": 2},
    ]
    expected = {("Q", "a", "x"): 8, ("Q", "b", "x"): 7, ("R", "c", "y"): 5}
    for found in (read_file(rows), read_file(rows[::-1])):
        assert dict(zip(found.texts, found.pairs.given_margin, strict=True)) == expected
    with pytest.raises(UserError, match=r"line 1: it has 2 chosen responses, but \['9'\] beside them"):
        read_file([rows[0] | {"chosen_score": [9]}])


def test_a_list_of_votes_needs_no_raters_in_a_table_either(read_file):
    found = read_file("response_a,response_b,votes\nx,y,\"['A', 'tie']\"\nx,z,[]\n")
    assert found.votes == [(0, None, 1), (0, None, 0.5)]
