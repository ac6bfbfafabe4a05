"""Files that an earlier release misread or refused, with their right readings. Their text is made up."""

import csv
import io
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from test_generations import scored_by_length

import ordray
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
PEOPLE = {
    "prompt": "input_text.Prompt",
    "response_a": "input_text.Response A",
    "response_b": "input_text.Response B",
    "rater": "label_annotations.who",
    "score_a": "label_annotations.score_a",
    "score_b": "label_annotations.score_b",
}
BY_NUMBER = {"system": "0", "prompt": "1", "response_a": "2", "response_b": "3", "label": "4"}
EXAMPLES = {"prompt": "input_text", "response_a": "output_text_a", "response_b": "output_text_b", "label": "score"}
ACCEPTED = {"prompt": "prefix", "label": "acceptedIndex"}
PICKED = {"prompt": "task", "response_a": "left_text", "response_b": "right_text", "label": "pick"}
GRADES = {"A is better": 0.875, "B is better": 0.125}
BEST = {"prompt": "conversation_input", "chosen": "bon_best.answer", "rejected": "loser_list.answer"}
RATED = {"prompt": "ref_id", "ratings": "human_score", "rater": "worker_id_anon"}


@pytest.fixture(params=["as it is", "with a mark and CRLF", "as UTF-16, with semicolons"])
def case(request, tmp_path):
    """Gives the path of a case as some program would save it. Line ends within a cell stay."""

    def save(name):
        text = (CASES / name).read_bytes().decode()
        if request.param != "as it is" and name.endswith(".csv"):
            table = io.StringIO()
            writer = csv.writer(table, delimiter=";" if "semicolons" in request.param else ",")
            writer.writerows(csv.reader(io.StringIO(text, newline="")))
            text = table.getvalue()
        elif request.param != "as it is":
            text = text.replace("\n", "\r\n")
        encoding = {"as it is": "utf-8", "with a mark and CRLF": "utf-8-sig"}.get(request.param, "utf-16")
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


@pytest.fixture
def labelled(tmp_path):
    def label(path, **settings):
        ordray.label({"data": {"path": path, **settings}, "output": tmp_path / "labels"})
        return pd.read_parquet(tmp_path / "labels/labels.parquet")

    return label


@pytest.mark.parametrize(
    ("names", "settings", "labels"),
    [
        ("mix-votes.csv mix-chosen.jsonl", {}, [0.75, 0, 1]),
        ("mix-index.csv mix-one-zero.csv", {}, [1, 0, 1, 0]),
        ("scores-by-two-raters.csv", {}, [0.5, 0.5, 0]),
        ("ratings-by-several-people.jsonl", {"columns": PEOPLE}, [1, 0, 0.5]),
        ("accepted-index.csv", {"columns": ACCEPTED, "label_map": {"0": 1, "1": 0}}, [1, 0, 1, 1]),
        ("mturk-title-differs.csv", {}, [0.5]),
        ("bad-guess.csv", {"columns": PICKED, "label_map": {"1": 1, "2": 0}}, [1, 0, 1, 1, 0, 1]),
        ("answer-key.csv", {"columns": {"label": "human_pref"}}, [1, 0, 0.5, 0, 1, 0.5]),
        ("seven-words.csv", {"label_map": GRADES}, [1, 0.875, 0.75, 0.5, 0.25, 0.125, 0]),
        ("null-rejected.jsonl", {"bad_rows": "skip"}, [1] * 3),
        ("rejected-list.jsonl", {}, [1] * 6),
        ("rejected-list-swift.jsonl", {}, [1] * 6),
        ("best-and-losers.json", {"columns": BEST}, [1] * 7),
        ("votes-no-raters.jsonl", {}, [2 / 3, 0, 0.75]),
        ("rated-twice.tsv", {"columns": RATED}, [0.5, 1, 1, 0.5]),
        ("no-header-pairs.csv", {"header": False, "columns": BY_NUMBER}, [1, 0, 0.5, 1]),
        (
            "rows-beside-other-list.json",
            {"rows": "examples", "columns": EXAMPLES, "label_range": [1.5, -1.5]},
            [1, 0, 0.5, 0.75],
        ),
    ],
)
def test_the_labels(case, labelled, names, settings, labels):
    assert labelled(list(map(case, names.split())), **settings).label.tolist() == labels


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("scores-by-two-raters.csv", {"columns": {"rater": None}}, "line 3: .*scores"),
        ("weight-with-thousands.csv", {"columns": {"weight": "n"}}, "may be 1250 or 1.250"),
        ("accepted-index.csv", {"columns": ACCEPTED}, r"data\.label_map='\{0: 1, 1: 0\}'"),
        ("no-header-pairs.csv", {}, r"data\.header=false"),
        ("rows-beside-other-list.json", {}, r"data\.rows="),
        ("answer-key.csv", {}, r"(?s)preferred_text, human_pref.*data\.columns\.label=NAME.*data\.rater_columns"),
        ("seven-words.csv", {"bad_rows": "skip"}, r"'a is much better' and 'a is better'.*data\.label_map"),
        ("null-rejected.jsonl", {}, "line 2: its rejected is null"),
        ("keyed-rankings.json", {}, "Any other shape"),
        ("mturk-verdict-then-reason.csv", {}, "Any other shape"),
    ],
)
def test_what_cannot_be_known_is_asked(case, read_path, name, settings, advice):
    with pytest.raises(UserError, match=advice):
        read_path(case(name), **settings)


def test_line_ends_in_a_cell_stay_as_written(case, read_path):
    assert read_path(case("crlf-in-cell.csv")).texts[0][1:] == ("one\r\ntwo", "one\ntwo")


def test_a_rubric_keeps_its_lines_that_look_like_comments(case):
    expected = yaml.safe_load((CASES / "rubric-with-hashes.yaml").read_text())["judge"]["prompt"]
    assert "#2 Then" in expected and ordray.load_config(case("rubric-with-hashes.yaml")).judge.prompt == expected


@pytest.mark.parametrize(
    ("name", "prompt", "responses"),
    [
        ("same-response-twice.jsonl", "What is 2+2?", ["4", "4", "5", "A wren."]),
        ("problem-and-responses.jsonl", "What is 2+2?", ["4", "5", "4", "5"]),
        ("response-is-a-json-list.jsonl", "List colours as JSON", ['["red", "blue"]', '["cod", "pike"]']),
        ("response-is-json-messages.jsonl", "Write a chat as JSON", ['[{"role":"assistant","content":"hi"}]', "hi"]),
        ("three-response-columns.csv", "Q1", [*"abcdf"]),
        ("lone-surrogate.jsonl", "Q", ["a \ufffd", "b"]),
    ],
)
def test_each_response_is_scored_as_written(case, name, prompt, responses):
    found = scored_by_length(case(name))
    assert (found.prompt[0], found.response.tolist()) == (prompt, responses)
    assert found.score.tolist() == list(map(len, responses))


def test_a_reference_is_not_scored_for_the_prediction(case):
    with pytest.raises(UserError, match=r"data\.columns\.response"):
        scored_by_length(path := case("reference-and-prediction.jsonl"))
    assert scored_by_length(path, columns={"response": "prediction"}).response.tolist() == ["five", "four"]


def test_a_kept_column_keeps_a_long_integer_beside_a_late_float(write_file):
    rows = [{"prompt": "Q", "response": str(row), "n": 2**53 + 1 if row < 2050 else 0.5} for row in range(2051)]
    assert scored_by_length(write_file("rows.jsonl", rows)).n.tolist()[-2:] == [str(2**53 + 1), "0.5"]


@pytest.mark.parametrize(("column", "words"), [("winner", ["a_winner", "b_winner"]), ("chosen", ["A", "B"])])
def test_labels_that_name_a_side(read_file, column, words):
    rows = [{"prompt": word, "response_a": "x", "response_b": "y", column: word} for word in words]
    assert read_file(rows).labels == [1, 0]


@pytest.mark.parametrize(
    ("name", "settings", "respell"),
    [
        (
            "argilla_v2_to_datasets.jsonl",
            {"question": "ranking"},
            lambda text: text.replace("submitted", " Submitted "),
        ),
        ("labelstudio_pairwise.csv", {}, lambda text: re.sub(r"\A.*", lambda h: h[0].replace("_", " ").title(), text)),
    ],
)
def test_an_export_reads_the_same_in_another_case_and_with_spaces(read_path, read_file, name, settings, respell):
    clean = read_path(CASES / "exports" / name, **settings)
    found = read_file(respell((CASES / "exports" / name).read_text()), name, **settings)
    assert clean.votes and (found.votes, found.texts) == (clean.votes, clean.texts)


def test_label_skips_and_counts_a_prompt_with_one_response(write_file, tmp_path):
    path = write_file("rows.jsonl", [{"prompt": "p", "responses": [*"abc"]}, {"prompt": "q", "responses": ["a"]}])
    found = ordray.label({"data.path": path, "output": tmp_path / "labels"})
    assert (found["rows"], found["counts"]) == (2, {"read": 4, "one_response": 1, "used": 3})


def test_rm_bench_has_each_style_against_each(read_file):
    found = read_file([{"id": 7, "domain": "chat", "prompt": "Q", "chosen": [*"abc"], "rejected": [*"xyz"]}])
    assert (found.pairs.layout, found.labels, set(found.pairs.subset)) == ("rm-bench", [1] * 9, {"chat"})
    assert dict(zip(found.pairs.id, found.texts, strict=True))["chat/7/2/0"] == ("Q", "c", "x")


def test_responses_may_be_a_list_of_columns(read_file):
    columns = {"responses": ["draft", "edit"], "ratings": ["first", "second"]}
    found = read_file("prompt,draft,edit,first,second\nQ,x,y,2,5\n", columns=columns)
    assert (found.texts, found.labels) == ([("Q", "x", "y")], [0])


def test_an_audit_of_labels_beside_judges_may_exclude_a_judge(write_file, tmp_path):
    pairs = [{"id": n, "prompt": f"Q{n}", "response_a": "x", "response_b": "y", "label": "AB"[n % 2]} for n in range(8)]
    votes = [{"id": n, "rater": judge, "vote": "A"} for n in range(8) for judge in ("big", "small")]
    data = {
        "path": write_file("a.jsonl", pairs),
        "votes": write_file("b.jsonl", votes),
        "model_raters": ["big", "small"],
    }
    assert ordray.audit({"data": data, "labels.exclude_raters": ["small"], "output": tmp_path / "audit"})["verdict"]


def test_the_manuals_recipe_reads_a_file_that_no_layout_fits(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    shutil.copy(CASES / "mturk-verdict-then-reason.csv", tmp_path / "batch.csv")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"### Any other shape.*?```python\n(.*?)```", page, re.S)[1], {})
    assert pd.read_parquet("labels/labels.parquet").label.tolist() == [1, 0, 0.5]


PAIR = {"prompt": "Q", "response_a": "x", "response_b": "y"}


@pytest.mark.parametrize(
    ("content", "settings", "advice"),
    [
        ([{"math": {"n": 1, "pairs": [PAIR]}, "code": {"n": 1, "pairs": [PAIR]}}], {}, r"data\.rows="),
        ([{"one": [PAIR], "two": [{"note": "x"}, PAIR]}], {}, r"data\.rows="),
        ([{"prompt": "Q", "chosen": "x", "negative": "y"}], {}, r"data\.columns\.rejected=NAME"),
        ([{"prompt": "Q", "bad_answer": "x", "good_answer": "y"}], {}, r"data\.columns\.chosen=NAME"),
        ([PAIR | {"rater_1_index": 0, "rater_2_index": 1}], {}, "named like an index"),
        ([{"prompt": "Q", "responses": ["x", "y"], "label": "A"}], {"columns": {"label": "label"}}, "response_a"),
        ([PAIR | {"score_a": n, "score_b": 0} for n in (1, 2)], {"bad_rows": "skip"}, "its scores differ"),
        ([PAIR | {"score_a": n, "score_b": 0} for n in ("1,250", "1,250,000")], {}, "may be 1250"),
    ],
)
def test_more_files_that_could_be_misread_stop_the_reading(read_file, content, settings, advice):
    with pytest.raises(UserError, match=advice):
        read_file(content, **settings)


@pytest.mark.parametrize(
    "row",
    [{"answers": ["4", "four"], "response": "5"}, {"answer": "4", "llm_answer": "5"}, {"output": "4", "preds": "5"}],
)
def test_score_asks_which_column_is_the_reference(write_file, row):
    with pytest.raises(UserError, match=r"data\.columns\.response"):
        scored_by_length(write_file("rows.jsonl", [{"question": "2+2", **row}]))


def test_a_rater_or_a_response_may_first_appear_in_a_late_row(read_file):
    early = [PAIR | {"prompt": str(n), "rater_1": "A", "rater_2": "A"} for n in range(300)]
    assert read_file([*early, PAIR | {"rater_3": "B"}]).votes[-1] == (300, "rater_3", 0)
    early = [{"prompt": str(n), "answer_1": "x", "answer_2": "y", "rank_1": 2, "rank_2": 3} for n in range(300)]
    assert len(read_file([*early, early[0] | {"prompt": "Q", "answer_3": "z", "rank_3": 1}]).pairs) == 303
