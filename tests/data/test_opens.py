"""A file is opened once for its sample and once for its rows, since on an object store each open is a request."""

import gzip
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from test_laws import FORMATS, PAIR, ROWS, made, saved

from ordray import storage

LABELLED = [PAIR | {"label": "A"}]


@pytest.fixture
def opens(monkeypatch):
    """The number of times that each file has been opened, by its name."""
    counts = Counter()
    streams = []
    open_input = storage.open_input

    def counted(path):
        counts[Path(path).name] += 1
        streams.append(open_input(path))
        return streams[-1]

    monkeypatch.setattr(storage, "open_input", counted)
    yield counts
    assert all(stream.closed for stream in streams)


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_is_opened_twice(read_path, tmp_path, opens, suffix):
    assert len(read_path(saved(tmp_path / f"pairs.{suffix}", made(LABELLED, range(300)))).pairs) == 300
    assert opens == {f"pairs.{suffix}": 2}


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_an_arrow_file_is_opened_twice(read_path, tmp_path, opens, new_writer):
    table = pa.Table.from_pylist(made(LABELLED, range(3)))
    with new_writer(tmp_path / "pairs.arrow", table.schema) as writer:
        writer.write_table(table)
    assert len(read_path(tmp_path / "pairs.arrow").pairs) == 3
    assert opens == {"pairs.arrow": 2}


def test_a_compressed_file_is_opened_twice(read_file, opens):
    assert read_file(gzip.compress(b"prompt,a,b,label\r\nQ,x,y,B\r\n"), "pairs.csv.gz").labels == [0]
    assert opens == {"pairs.csv.gz": 2}


def test_a_workbook_with_merged_cells_is_opened_twice(read_path, tmp_path, opens):
    book = openpyxl.Workbook()
    for row in (["prompt", "a", "b", "label"], ["Q", "w", "x", "A"], [None, "y", "z", "B"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "pairs.xlsx")
    assert read_path(tmp_path / "pairs.xlsx").texts == [("Q", "w", "x"), ("Q", "y", "z")]
    assert opens == {"pairs.xlsx": 2}


@pytest.mark.parametrize("template", ROWS)
def test_each_layout_is_opened_twice(read_file, opens, template):
    read_file(made(template, range(3)))
    assert opens == {"pairs.jsonl": 2}


def test_pairs_and_their_votes_are_each_opened_twice(read_path, write_file, tmp_path, opens):
    write_file("pairs.jsonl", made([PAIR | {"id": 0}], range(2)))
    write_file("votes.csv", "id,rater,vote\n0,ann,A\n1,bob,B\n")
    assert read_path(tmp_path).votes == [(0, "ann", 1), (1, "bob", 0)]
    assert opens == {"pairs.jsonl": 2, "votes.csv": 2}


@pytest.mark.parametrize(("ids", "count"), [((7, 7), 2), ((7, 8), 3)])
def test_only_ids_that_may_number_the_votes_take_another_open(read_file, opens, ids, count):
    rows = [PAIR | {"id": name, "rater": rater, "vote": "A"} for name, rater in zip(ids, ("ann", "bob"), strict=True)]
    assert len(read_file(rows).pairs) == 1
    assert opens == {"pairs.jsonl": count}


def test_unread_text_that_may_tell_pairs_apart_takes_another_open(read_file, opens):
    assert len(read_file([PAIR | {"label": "A", "document": text} for text in ("One.", "Two.")]).pairs) == 2
    assert opens == {"pairs.jsonl": 3}
