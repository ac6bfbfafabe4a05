"""Data that is given in Python, and data at the limits of what is read."""

import subprocess
import sys

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import tiny

import ordray

ROWS = [
    {"prompt": "Q1", "response_a": "a", "response_b": "b"},
    {"prompt": "Q2", "response_a": "c", "response_b": "d", "label": 0.75},
    {"system": "Be brief.", "prompt": "Q3", "response_a": "e", "response_b": "f", "label": 0.25},
]
FORMS = {
    "list": list,
    "tuple": tuple,
    "generator": lambda rows: (row for row in rows),
    "values": lambda rows: dict(enumerate(rows)).values(),
    "frame": pd.DataFrame,
    "columns": lambda rows: pa.Table.from_pandas(pd.DataFrame(rows)).to_pydict(),
    "arrow": lambda rows: pa.Table.from_pandas(pd.DataFrame(rows)),
    "dataset": lambda rows: datasets.Dataset.from_pandas(pd.DataFrame(rows)),
    "stream": lambda rows: datasets.Dataset.from_pandas(pd.DataFrame(rows)).to_iterable_dataset(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_counts_though_the_first_row_lacks_it(tmp_path, form):
    result = ordray.label({"output": tmp_path}, data=FORMS[form](ROWS))
    labels = pd.read_parquet(tmp_path / "labels.parquet")
    assert list(labels.label) == [0.75, 0.25] and result["counts"]["no_label"] == 1
    assert [turn["content"] for turn in labels.prompt[1]] == ["Be brief.", "Q3"]


def test_paths_may_come_in_a_tuple_or_from_a_glob(tmp_path):
    paths = tuple(tiny.write(tmp_path / f"{seed}.jsonl", tiny.rows(2, seed)) for seed in range(2))
    for name, data in {"tuple": paths, "glob": tmp_path.glob("*.jsonl")}.items():
        assert ordray.label({"output": tmp_path / name}, data=data)["counts"]["used"] == 12


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([("Q", "a", "b")], "Row 1 of the data is a tuple"),
        ([ROWS[0], None], "Row 2 of the data is a NoneType"),
        (iter([]), "has no rows"),
        ([ROWS[1], ROWS[1] | {"label": "A"}], "one type in each column"),
        ([ROWS[1] | {"id": 1 << 70}], "Cannot read a list"),
        ([{0: "Q"}], "Cannot read a list"),
        (7, "Cannot read a int"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, data, message):
    with pytest.raises(ordray.UserError, match=message):
        ordray.label({"output": tmp_path}, data=data)


def test_rows_are_stored_under_the_storage_root(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDRAY_STORAGE", str(tmp_path))
    output = ordray.label(data=ROWS)["output"]
    assert ordray.load_config(f"{output}/config.yaml").data.path.startswith(f"{tmp_path}/cache/tables/")


def test_sources_beside_evaluation_sets_need_no_output(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    held_out = tiny.write(tmp_path / "held.jsonl", tiny.rows(4, seed=1))
    mixed = {"data.path": None, "data.sources.ours": settings["data.path"], "evaluate.sets": [held_out]}
    result = ordray.train(settings, mixed | {"model.tuning": "head", "model.head_penalty": 1})
    assert result["sets"]["held"]["pairs"] == 12 and result["output"].startswith(f"{tmp_path}/runs/train-")


@pytest.mark.parametrize(("family", "column"), [("llama", "response_a"), ("bert", "prompt")])
def test_a_row_of_16_million_characters_is_inspected_in_little_memory(tiny_model, tmp_path, family, column):
    path = tiny.write(tmp_path / "pairs.jsonl", [ROWS[1] | {column: "a cat, x1 " * 1_600_000}])
    program = (
        "import ordray, re, sys; found = ordray.inspect(None, sys.argv[1:]);"
        r"print(found['lengths']['cut'], re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    words = [sys.executable, "-c", program, f"data.path={path}", f"model.name={tiny_model(family)}"]
    cut, peak_kilobytes = map(int, subprocess.check_output(words).split())
    assert cut == 1 and peak_kilobytes < 1_500_000
