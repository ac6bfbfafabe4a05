"""Three laws of reading, over every layout and format: no row vanishes, files add up, and text is opaque."""

import csv
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_generations import scored_by_length
from test_layouts import CASES, chat

import ordray
from ordray.data.schema.catalogue import LAYOUTS
from ordray.data.schema.layouts.layout import Layout

PAIR = {"prompt": "Q", "response_a": "good", "response_b": "bad"}
OF_A_TOOL = {"HITId": "Q", "HITTypeId": "T", "AssignmentId": "Q", "WorkerId": "W", "AssignmentStatus": "Approved"}
ANSWER = {"completed_by": 1, "result": [{"type": "pairwise", "value": {"selected": "left"}}]}
MULTIPREF = {"normal_worker_annotations": [{"evaluator": "e", "overall_pref": "A-is-clearly-better"}]}
ROWS = [[row] for _, row, _, _ in CASES] + [
    [PAIR | {"rater": "ann", "vote": "A"}, PAIR | {"rater": "bob", "vote": "tie"}],
    [PAIR | {"rater": "ann", "score_a": 4, "score_b": 2}],
    [PAIR | {"rater_1": "A", "rater_2": "B"}],
    [{"id": 1, "domain": "chat", "prompt": "Q", "chosen": ["good"] * 3, "rejected": ["bad"] * 3}],
    [{"messages": chat("Q", "good"), "rejected_response": "bad"}],
    [PAIR | {"votes": ["A", "tie"]}],
    [{"text": "Q", "completion_a": "good", "completion_b": "bad", **MULTIPREF, "expert_worker_annotations": []}],
    [{"prompt": "Q", "response_0": "good", "response_1": "bad", "better_response_id": 0}],
    [{"history": "Q", "human_ref_A": "good", "human_ref_B": "bad", "labels": 1}],
    [{"instruction": "Q", "output_1": "good", "output_2": "bad", "preference": 1.25}],
    [{"prompt": "Q", "responses": ["bad", "good"], "ranks": [2, 1]}],
    [{"prompt": "Q", "completions": [{"response": "bad", "rating": 1}, {"response": "good", "rating": 5}]}],
    [{"prompt": "Q", "answer_1": "bad", "answer_2": "good", "rank_1": 2, "rank_2": 1}],
    [{"prompt": "Q", "response": "bad", "rating": 1}, {"prompt": "Q", "response": "good", "rating": 5}],
    [OF_A_TOOL | {f"Input.{name}": text for name, text in PAIR.items()} | {"Answer.best": "A"}],
    [{"id": 1, "data": PAIR, "annotations": [ANSWER]}],
    [{"id": "Q", **PAIR, "best.responses": ["A"], "best.responses.users": ["u"], "status": "completed"}],
]
FORMATS = ["jsonl", "json", "parquet", "csv", "tsv", "xlsx"]
AWKWARD = [
    *("NA", "null", "true", "007", "1,250", "A", "tie", "{}", '""', "-", " spaced ", "# heading", "prompt"),
    *('["red", "blue"]', '{"text": "x"}', "[1, 2]", 'say "hi", then; go\taway', "one\ntwo", "é 漢 😀", "<|im_end|>"),
    '[{"role": "assistant", "content": "hi"}]',
]


def filled(cell, texts):
    """With other texts in place of `Q`, `good` and `bad`."""
    if isinstance(cell, dict):
        return {key: filled(inner, texts) for key, inner in cell.items()}
    if isinstance(cell, list):
        return [filled(inner, texts) for inner in cell]
    if isinstance(cell, str) and cell.startswith('["'):
        return json.dumps(filled(json.loads(cell), texts))
    if isinstance(cell, str) and cell.startswith("\n\nHuman:"):
        return f"\n\nHuman: {texts['Q']}\n\nAssistant: {texts[cell.split()[-1]]}"
    return texts.get(cell, cell)


def made(template, numbers, responses=lambda number: (f"fine {number}", f"poor {number}")):
    return [
        filled(row, dict(zip(("Q", "good", "bad"), (f"Question {number}?", *responses(number)), strict=True)))
        | ({"id": number} if "id" in row else {})
        for number in numbers
        for row in template
    ]


def saved(path, rows):
    """Rows that hold objects stay JSON: no tool writes them to a table."""
    if path.suffix in (".csv", ".tsv", ".xlsx") and any(isinstance(cell, dict) for cell in rows[0].values()):
        path = path.with_suffix(".jsonl")
    table = [list(rows[0])] + [[json.dumps(c) if isinstance(c, list | dict) else c for c in r.values()] for r in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in table:
            book.active.append(row)
        book.save(path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(table)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return str(path)


def judgements(pairs):
    """The labels and the votes, of whichever the pairs have, each as (pair, rater, value)."""
    found = {}
    for kind, votes in (("labels", pairs.given), ("votes", pairs.votes)):
        if votes is not None:
            raters = [votes.raters[index] if index >= 0 else None for index in votes.rater]
            found[kind] = list(zip(votes.pair.tolist(), raters, votes.value.tolist(), strict=True))
    return found


@pytest.fixture(params=range(len(ROWS)))
def template(request):
    random.seed(request.param)
    return ROWS[request.param]


def test_the_rows_cover_every_layout(read_file):
    named = {entry.name for entry in LAYOUTS if isinstance(entry, Layout)}
    made_to_fit = {"ranking", "response-rows", "ordray-votes", "mturk", "label-studio", "argilla"}
    assert {read_file(made(rows, range(3))).pairs.layout for rows in ROWS} == named | made_to_fit


def test_saying_that_no_column_is_the_prompt_changes_nothing_where_none_is(read_path, tmp_path):
    paths = [saved(tmp_path / f"{number}.jsonl", made(rows, range(3))) for number, rows in enumerate(ROWS)]
    without_prompt = [path for path in paths if "prompt" not in read_path(path).pairs.reading["columns"]]
    assert without_prompt
    for path in without_prompt:
        assert read_path(path, columns={"prompt": None}).pairs.fingerprint == read_path(path).pairs.fingerprint


@pytest.mark.parametrize("suffix", FORMATS)
def test_no_row_vanishes(read_path, tmp_path, template, suffix):
    numbers = range(8) if "response" in template[0] else random.choices(range(8), k=12)  # a repeat is one more response
    rows, each = made(template, numbers), len(read_path(saved(tmp_path / "one.jsonl", made(template, [0]))).pairs)
    most = random.choice([None, each * 3])
    pairs = read_path(saved(tmp_path / f"rows.{suffix}", rows), max_pairs=most).pairs
    counts = dict(pairs.counts)
    assert pairs.reading["rows"] == len(rows) and counts.pop("read") == len(pairs) + sum(counts.values())
    assert len(pairs) + counts.get("max_pairs", 0) == each * len(set(numbers))
    assert counts.keys() <= ({"pooled", "max_pairs"} if most else {"pooled"})


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("in_lists", [False, True])
def test_score_gives_a_row_for_each_response_as_it_is_written(tmp_path, suffix, in_lists):
    texts = random.Random(suffix).sample(AWKWARD * 2, 2 * len(AWKWARD))
    rows = [{"prompt": "Q", "responses": texts[start : start + 4]} for start in range(0, len(texts), 4)]
    rows = rows if in_lists else [{"prompt": "Q", "response": text} for text in texts]
    found = scored_by_length(saved(tmp_path / f"rows.{suffix}", rows))
    assert (found.response.tolist(), found.score.tolist()) == (texts, list(map(len, texts)))


def test_files_add_up(tmp_path, template):
    def labels(name, paths):
        ordray.label({"data.path": paths, "output": tmp_path / name})
        return pd.read_parquet(tmp_path / name / "labels.parquet").set_index("id").label.to_dict()

    one = saved(tmp_path / f"one.{random.choice(FORMATS)}", made(template, range(4)))
    other = saved(tmp_path / f"other.{random.choice(FORMATS)}", made(random.choice(ROWS), range(4, 7)))
    assert labels("both", [one, other]) == labels("one", one) | labels("other", other)


@pytest.mark.parametrize("suffix", FORMATS)
def test_text_is_opaque(read_path, tmp_path, template, suffix):
    texts = random.Random(f"{template}{suffix}").sample(AWKWARD, len(AWKWARD))
    numbers = range(len(texts) // 2)
    plain = read_path(saved(tmp_path / f"plain.{suffix}", made(template, numbers)))
    found = read_path(saved(tmp_path / f"odd.{suffix}", made(template, numbers, lambda n: texts[2 * n : 2 * n + 2])))
    for key in ("layout", "counts"):
        assert getattr(found.pairs, key) == getattr(plain.pairs, key)
    assert found.pairs.reading["columns"] == plain.pairs.reading["columns"]
    assert judgements(found.pairs) == judgements(plain.pairs)
    assert judgements(found.pairs) != {}
    meant = {f"{kind} {n}": texts[2 * n + side] for n in numbers for side, kind in enumerate(("fine", "poor"))}
    assert [sides for _, *sides in found.texts] == [[meant[side] for side in sides] for _, *sides in plain.texts]
