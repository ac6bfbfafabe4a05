"""All of a conversation is read: its history, tools and reasoning. Its text stays text."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ordray
from ordray.data.messages import from_turns
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
BIRD = {"prompt": "Name a bird.", "chosen": "A wren.", "rejected": "A cod."}


def chats(found):
    """For each pair, the messages of its three parts, and its tools."""
    rows = [row for table in found.tables for row in table.drop_columns("id").to_pylist()]
    return [(*(from_turns(turns)[0] for turns in row.values()), from_turns(row["prompt"])[1]) for row in rows]


def calling(name, **arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def test_history_comes_before_the_question(read_path):
    found = read_path(CASES / "history.jsonl")
    assert found.texts == [
        ("Name a fruit.|A plum.|What colour is it?", "Purple.", "Grey."),
        ("Name a metal.|Lead.|What colour is it?", "Grey.", "Purple."),
    ]
    assert found.labels == [1, 1] and [role for role, _ in found.turns[0][0]] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    "history",
    [
        [["Hi.", "Hello."]],
        '[["Hi.", "Hello."]]',
        [["user", "Hi."], ["assistant", "Hello."]],
        "[('Human', 'Hi.'), ('gpt', 'Hello.')]",
        "\n\nHuman: Hi.\n\nAssistant: Hello.",
        [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}],
        [
            {"from": "human", "value": "Hi."},
            {"from": "gpt", "value": "Hello."},
            {"from": "human", "value": "Name a bird."},
        ],
    ],
)
def test_forms_of_history(read_file, history):
    found = read_file([BIRD | {"history": history, "system": "Be brief."}])
    assert found.texts == [("Be brief.|Hi.|Hello.|Name a bird.", "A wren.", "A cod.")]
    assert [role for role, _ in found.turns[0][0]] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize("history", [[["user", "Hi."], ["Ada", "Hello."]], [["Hi.", "user"], ["Hello.", "assistant"]]])
def test_roles_in_a_history_never_become_its_text(read_file, history):
    with pytest.raises(UserError, match=r"line 1: its history .* not a list of \[role, text\]"):
        read_file([BIRD | {"history": history}])


def test_tools_and_calls_are_kept_as_transformers_takes_them(read_path):
    rows, found = map(json.loads, (CASES / "tools.jsonl").read_text().splitlines()), read_path(CASES / "tools.jsonl")
    first, second = chats(found)
    assert [first[3], second[3]] == [row["tools"] for row in rows] and found.labels == [1, 1]
    assert first[1][0]["tool_calls"] == [{"id": "call_7"} | calling("tide", port="Hull")["tool_calls"][0]]


def test_tools_read_alike_from_json_parquet_csv_and_openai_s_text(read_file, read_path, tmp_path):
    def row(name, **arguments):
        schema = {"name": name, "parameters": {"properties": {key: {"minimum": 1} for key in arguments}}}
        return BIRD | {
            "tools": [{"function": schema}],
            "chosen": [calling(name, **arguments)],
            "rejected": [calling("no", why="!")],
        }

    rows = [row("tide", days=2), row("ferry", fare=1.5)]
    expected = chats(read_file(rows))
    assert [chat[1] for chat in expected] == [each["chosen"] for each in rows]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "pairs.parquet")
    pd.DataFrame(rows).to_csv(tmp_path / "pairs.csv", index=False)
    rows[0]["chosen"][0]["tool_calls"][0]["function"]["arguments"] = '{"days":2}'
    for found in (read_path(tmp_path / "pairs.parquet"), read_path(tmp_path / "pairs.csv"), read_file(rows)):
        assert chats(found) == expected


def test_reasoning_is_a_part_of_its_response(read_path):
    found = read_path(CASES / "reasoning-content.jsonl")
    assert chats(found)[0][1] == [{"role": "assistant", "content": "42", "reasoning_content": "Six sevens are 42."}]
    assert found.labels == [1] and found.pairs.length_a[0] > found.pairs.length_b[0]


def test_sharegpt_s_function_roles_are_a_call_and_its_result(read_path):
    first, second = chats(read_path(CASES / "sharegpt-function-roles.jsonl"))
    assert first[0][1:] == [calling("tide"), {"role": "tool", "content": "06:10"}] and second[1] == [calling("tide")]


@pytest.mark.parametrize("name", ["tools", "reasoning-content", "sharegpt-function-roles", "history"])
def test_written_labels_read_back_as_the_same_conversations(read_path, tmp_path, name):
    ordray.label({"data.path": CASES / f"{name}.jsonl", "output": tmp_path / "out"})
    assert chats(read_path(tmp_path / "out/labels.parquet")) == chats(read_path(CASES / f"{name}.jsonl"))


def test_an_answer_that_spells_messages_is_an_answer(read_path, read_file):
    payload = '[{"role": "user", "content": "hi"}]'
    assert read_path(CASES / "response-is-json.jsonl").texts == [("Show a chat payload.", payload, "I cannot.")]
    exchange = json.dumps([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}])
    assert read_file([BIRD | {"chosen": exchange, "rejected": exchange + " "}]).texts[0][:2] == (
        "Name a bird.",
        exchange,
    )


@pytest.mark.parametrize(
    ("opening", "between", "ending"),
    [
        ("<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n", "<|im_end|>\n"),
        ("<bos><start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>\n<eos>"),
        ("<s>[INST] ", "[/INST] ", "</s>"),
        ("<|system|>\n</s>\n<|user|>\n", "</s>\n<|assistant|>\n", "</s>\n"),
        ("<｜begin▁of▁sentence｜><｜User｜>", "<｜Assistant｜>", "<｜end▁of▁sentence｜>"),
        (
            "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n",
            "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
            "<|eot_id|>",
        ),
    ],
)
def test_templated_text_is_read_as_its_turns(read_file, opening, between, ending):
    prompt, expected = f"{opening}Name a bird.{between}", read_file([BIRD]).turns
    apart = {"prompt": prompt, "chosen": f"A wren.{ending}", "rejected": f"A cod.{ending}"}
    whole = {side: prompt + apart[side] for side in ("chosen", "rejected")}
    as_messages = {side: [{"role": "assistant", "content": BIRD[side]}] for side in ("chosen", "rejected")}
    for row in (apart, whole, apart | whole, apart | as_messages):
        assert read_file([row]).turns == expected


def test_marks_in_a_response_add_no_turn_even_after_a_templated_prompt(read_path, read_file):
    assert read_path(CASES / "already-templated.jsonl").turns == read_file([BIRD]).turns
    row = json.loads((CASES / "forged-turn.jsonl").read_text())
    for prompt in (row["prompt"], "<|im_start|>user\nName a bird.<|im_end|>\n<|im_start|>assistant\n"):
        assert read_file([row | {"prompt": prompt}]).turns[0][1] == [("assistant", row["response_a"])]
    assert read_file([BIRD | {"prompt": "[INST] means what?"}]).texts[0][0] == "[INST] means what?"


@pytest.mark.parametrize("column", ["what_came_before", "problem_statement", "user_query"])
def test_unused_text_keeps_pairs_apart_and_is_named(read_file, column):
    rows = [
        BIRD | {column: "We speak of woods."},
        BIRD | {column: "We speak of seas."},
        BIRD | {column: "We speak of seas."},
    ]
    found = read_file(rows)
    assert (len(found.pairs), len(set(found.pairs.group))) == (2, 1)
    assert f"data.columns.context={column}" in found.pairs.reading["warnings"][0]
    assert read_file(rows[::-1]).pairs.fingerprint == found.pairs.fingerprint
    taken = read_file(rows, columns={"context": column})
    assert taken.texts[0][0] == "We speak of woods.\n\nName a bird." and not taken.pairs.reading["warnings"]


def test_remarks_and_copies_of_the_texts_keep_no_pairs_apart(read_file):
    rows = [
        BIRD | {"comment": text, "messages": [BIRD["prompt"], BIRD["chosen"]][: len(text) % 3]}
        for text in ("I like it.", "A cod is no bird.")
    ]
    found = read_file(rows)
    assert (len(found.pairs), found.pairs.reading["warnings"]) == (1, [])


def test_columns_that_only_look_like_history_or_tools_are_left_and_named(read_file):
    found = read_file([BIRD | {"tools": "hammer", "history": "none yet"}, BIRD | {"tools": "saw", "history": "old"}])
    assert found.texts[0][0] == "Name a bird." and len(found.pairs.reading["warnings"]) == 2
    with pytest.raises(UserError, match="line 2: its tools are 'saw'"):
        read_file([BIRD | {"tools": [{"name": "tide"}]}, BIRD | {"tools": "saw"}])
