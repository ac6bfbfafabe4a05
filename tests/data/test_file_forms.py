"""Files as people save them give the same pairs as clean ones."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray.config import load_config
from ordray.data.files import json as json_format
from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
HEADER = ["prompt", "response_a", "response_b", "label"]
ROWS = [
    ["A café; or, a bar?", 'Say "bar"', "One\n\nTwo", 0.75],
    ["# Spies", "007", "NA", 1],
    ["True?", "true", "", 0],
    ["Price?", "null", "€5", 0.5],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LINES = "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in RECORDS)


def table(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def workbook(edit=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        edit(sheet)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def parquet():
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), content)
    return content.getvalue()


FORMS = {
    "clean.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "utf-16.txt": table(delimiter="\t").encode("utf-16"),
    "windows.csv": table().replace("\n", "\r\n"),
    "mac.csv": table().replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + table(delimiter=";").replace("0.", "0,"),
    "backslashes.csv": table(escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "titled.csv": 'The "final, round,,,\n\n# prompt,response_a,response_b,label\n' + table(),
    "titled-in-prose.csv": "Rate for help, truth, harm, style, and length\n" + table(delimiter=";"),
    "two-row-header.csv": table([["Texts", "", "", "Result"], HEADER, *ROWS]),
    "unicode-text.txt": ("Round 2\t\t\t\n\n" + table(delimiter="\t")).replace("\n", "\r\n").encode("utf-16"),
    "bars.txt": table(delimiter="|"),
    "comma-in-a-name.csv": table([[*HEADER, "Notes, if any"], *ROWS], delimiter=";"),
    "commas-in-a-name.TSV.gz": gzip.compress(table([[*HEADER, "1,2,3,4,5,6"], *ROWS], delimiter="\t").encode()),
    "gaps.csv": table([HEADER, [], *ROWS[:2], ["", "", "", ""], ["# half way"], HEADER, *ROWS[2:], []]),
    "headers.csv": table([["", " Prompt", "Response A", "RESPONSE-B", "Label ", ""], *[[1, *r, ""] for r in ROWS]]),
    "packed.csv.gz": gzip.compress(table().encode()),
    "clean.jsonl": LINES,
    "packed.jsonl.bz2": bz2.compress(LINES.encode()),
    "lightly-packed.jsonl.bz2": bz2.compress(LINES.encode(), compresslevel=1),
    "packed.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "windows.jsonl": f"\ufeff\n{LINES}  \n".replace("\n", "\r\n"),
    "bare-values.jsonl": LINES.replace('"true"', "true"),
    "lines.json": LINES,
    "array.jsonl": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"version": 2, "tools": [{"name": "x"}], "rows": RECORDS}, indent=1),
    "by-id.json": json.dumps({f"p{index}": record for index, record in enumerate(RECORDS)}),
    "by-column.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    "pandas.json": json.dumps({name: dict(enumerate(record[name] for record in RECORDS)) for name in HEADER}),
    "pandas-split.json": json.dumps({"columns": HEADER, "index": [0, 1, 2, 3], "data": ROWS}),
    "no-extension": parquet(),
    "clean.xlsx": workbook(pairs=[HEADER, *ROWS]),
    "dressed.xlsx": workbook(
        notes=[["Made by", "Ann"]], pairs=[["Round 2"], [], HEADER, [], *[[*r, "?"] for r in ROWS]]
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_the_clean_pairs(read_file, name):
    found = read_file(FORMS[name], name)
    assert found.texts == [tuple(row[:3]) for row in ROWS]
    assert (found.labels, found.pairs.counts) == ([0.75, 1, 0, 0.5], {"read": 4})


def test_json_numbers_stay_as_written_and_half_an_emoji_is_replaced(read_file):
    found = read_file('{"prompt": "\\ud83d", "chosen": 1.10, "rejected": 1e3}', "pairs.jsonl")
    assert found.texts == [("\ufffd", "1.10", "1e3")]


def test_tabs_need_no_quotes(read_file):
    assert read_file('chosen\trejected\n"No," he said\t5" nails\n', "a.tsv").texts == [
        ("", '"No," he said', '5" nails')
    ]


@pytest.mark.parametrize("piece", [2, 3, 5, 8, 13, 21, 34, 55, 1 << 20])
def test_a_json_array_is_read_wherever_its_pieces_end(read_file, monkeypatch, piece):
    monkeypatch.setattr(json_format, "_PIECE", piece)
    records = [{"chosen": "]é🐟" * index, "rejected": False, "other": [-1e999, 1.5e-7, None]} for index in range(1, 40)]
    found = read_file(json.dumps(records, indent=1), "pairs.json")
    assert found.texts == [("", record["chosen"], "false") for record in records]


def test_a_json_array_keeps_numbers_as_written_and_takes_nan_and_line_breaks(read_file):
    found = read_file('[{"prompt": "\\ud83d\nA", "chosen": 1e3, "rejected": "", "label": NaN}]', "pairs.json")
    assert found.texts == [("\ufffd\nA", "1e3", "")]


def test_a_central_european_file_is_not_guessed_to_be_a_western_one(read_path):
    with pytest.raises(UserError, match=r"cp1250\.csv, line 2: .*data\.encoding"):
        read_path(CASES / "cp1250.csv")
    assert read_path(CASES / "cp1250.csv", encoding="cp1250").texts[0][:2] == ("Wymień rybę.", "Łosoś płynie.")


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl", "lines.json"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_text_that_is_not_utf_8_needs_its_encoding_named(read_file, name, encoding):
    with pytest.raises(UserError, match=r"data\.encoding"):
        read_file(FORMS[name].encode(encoding), name)
    assert read_file(FORMS[name].encode(encoding), name, encoding=encoding).texts == [tuple(row[:3]) for row in ROWS]


def test_a_byte_that_does_not_decode_stops_the_reading_however_far_down(read_file):
    with pytest.raises(UserError, match=r"line 3: .*data\.encoding"):
        read_file(f"chosen,rejected\n{'x' * 2_500_000},y\ncafé,z\n".encode("cp1252"), bad_rows="skip")


def test_a_byte_order_mark_beats_the_named_encoding(read_file):
    assert read_file("chosen,rejected\né,y\n".encode("utf-16"), encoding="cp1252").texts == [("", "é", "y")]


@pytest.mark.parametrize(
    ("name", "written", "separator"),
    [("a.csv", ";", ";"), ("a.csv", "tab", "\t"), ("a.csv", r"\t", "\t"), ("a.txt", "~", "~"), ("a.tsv", ",", ",")],
)
def test_a_named_separator_beats_the_header_and_the_name(read_file, name, written, separator):
    content = table([[*HEADER, "1|2|3|4|5|6"], *ROWS], delimiter=separator)
    assert read_file(content, name, separator=written).texts == [tuple(row[:3]) for row in ROWS]


def test_a_long_run_of_quotes_does_not_hold_up_the_search_for_the_separator(read_file):
    quotes = '"' * 5000
    assert read_file(table([["chosen", "rejected"], ["x,", f"{quotes}y"]])).texts == [("", "x,", f"{quotes}y")]


def test_a_separator_is_one_character():
    with pytest.raises(UserError, match=r"data\.separator cannot be 'comma': .*one character"):
        load_config(None, ["data.separator=comma"])


def test_without_a_header_the_rows_show_the_separator_or_it_is_asked_for(read_file):
    options = {"header": False, "columns": {"chosen": "0", "rejected": "1"}}
    assert read_file("Yes, yes, yes;No\nYes;No\n", **options).texts == [("", "Yes, yes, yes", "No"), ("", "Yes", "No")]
    with pytest.raises(UserError, match=r"data\.separator"):
        read_file("Yes, sir;No\nYes;No, sir\n", **options)


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.xlsx"])
def test_rows_above_one_that_looks_like_a_header_are_not_passed_over(read_file, name):
    rows = list(csv.reader((CASES / "header-in-data.csv").read_text().splitlines()))
    content = table(rows) if name == "pairs.csv" else workbook(pairs=rows)
    with pytest.raises(UserError, match=r"1 \(ask, good, bad\) or (line|row) 12 .*data\.columns"):
        read_file(content, name)
    found = read_file(content, name, columns={"prompt": "ask", "chosen": "good", "rejected": "bad"})
    assert found.texts == list(map(tuple, rows[1:])) and len(found.texts) == 30


def test_a_table_within_a_cell_is_not_the_header(read_file):
    rows = [["ask", "good", "bad"], ["Read this:\nprompt,chosen,rejected\nQ,x,y\nThanks", "x", "y"]]
    with pytest.raises(UserError, match=r"(?s)ask.*good.*bad"):
        read_file(table(rows, delimiter=";"), bad_rows="skip")


def test_a_formula_gives_its_saved_result(read_file):
    rows = [HEADER, ["P", "w", "x", 1], ["Q", "x", "y", "=1/2"], [], ["R", "y", "z", 0], ["S", "z", '=""', "=1/4"]]
    saved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(pairs=rows))) as unsaved, zipfile.ZipFile(saved, "w") as archive:
        for name in unsaved.namelist():
            xml = re.sub(
                r"<f>1/(\d)</f><v ?/>", lambda f: f"<f>1/{f[1]}</f><v>{1 / int(f[1])}</v>", unsaved.read(name).decode()
            )
            archive.writestr(name, xml.replace('><f>""</f>', ' t="str"><f>""</f>'))
    found = read_file(saved.getvalue(), "pairs.xlsx")
    assert (found.labels, found.texts[3]) == ([1, 0.5, 0, 0.25], ("S", "z", ""))


def test_a_merged_cell_holds_for_each_of_its_rows(read_file):
    content = workbook(lambda sheet: sheet.merge_cells("A2:A3"), pairs=[HEADER, ["Q", "w", "x", 1], ["", "y", "z", 0]])
    assert read_file(content, "pairs.xlsx").texts == [("Q", "w", "x"), ("Q", "y", "z")]


def test_a_merged_cell_holds_however_long_it_is_and_no_further(read_file):
    rows = [["Q", 0, "x", 1], *[[None, index, "x", 1] for index in range(1, 1201)]]
    content = workbook(lambda sheet: sheet.merge_cells("A2:A1201"), pairs=[HEADER, *rows])
    assert [prompt for prompt, _, _ in read_file(content, "pairs.xlsx").texts] == ["Q"] * 1200 + [""]


def test_one_workbook_may_hold_pairs_and_votes(read_path, write_file):
    pairs, votes = [["id", "response_a", "response_b"], [1, "x", "y"]], [["id", "rater", "vote"], [1.0, "ann", "B"]]
    path = write_file("study.xlsx", workbook(pairs=pairs, votes=votes))
    assert read_path(path, sheet="pairs", votes=path, vote_sheet="votes").votes == [(0, "ann", 0)]


def zipped(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr(name, content)
    return archive.getvalue()


GOOD = '{"chosen": "x", "rejected": "y"}\n'
REFUSALS = {
    "empty.csv": (lambda: "", "is empty"),
    "header.csv": (lambda: table([HEADER]), "has no rows"),
    "words.txt": (lambda: "hello\nworld\n", "has no header"),
    "twice.csv": (lambda: "chosen,rejected,chosen\nx,y,z\n", "two columns named chosen"),
    "alike.csv": (lambda: "chosen,rejected,Chosen\nx,y,z\n", "both 'chosen' and 'Chosen'"),
    "wide.csv": (lambda: f"Title\n{table()}Q,one, two,three,1\n", "line 9: it has 5 cells.*data.bad_rows=skip"),
    "totals.csv": (lambda: f"{table()}Total,,,\n", "line 8: it has no responses"),
    "quote.csv": (lambda: 'chosen,rejected\nw,x\n"y,z\nu,v\n', "lines 3 to 4: a quote is not closed"),
    "mixed.csv": (lambda: "chosen,rejected\néé,èè\n".encode() + b"\xff,y\n", "line 3: the text is not valid utf-8"),
    "cut.jsonl": (lambda: GOOD * 2 + GOOD[:15], "line 3: it is not valid JSON"),
    "short.jsonl": (lambda: GOOD + '{"chosen": "z"}\n', "line 2: it has no rejected"),
    "cut.json": (lambda: f"[\n{GOOD},{GOOD}", "before its list is closed"),
    "broken.json": (lambda: f"[\n{GOOD},{{'chosen': 1}}]", "record 2: it is not valid JSON .*double quotes"),
    "two-lists.json": (lambda: f"[{GOOD}]\n[{GOOD}]", "goes on after its list is closed"),
    "commented.jsonl": (lambda: f"// export\n{GOOD}", "line 1: it is not valid JSON .*// export"),
    "indented-objects.json": (lambda: json.dumps(RECORDS[0], indent=1) * 2, "line 6: .*one object a line"),
    "commas.tsv": (table, "set data.separator"),
    "full-title.csv": (lambda: "Exported,Monday\nchosen,rejected\nx,y\n", r"line 1 \(Exported, Monday\) or line 2"),
    "splits.json": (
        lambda: json.dumps({"train": RECORDS, "test": [{"prompt": "p", "chosen": "c"}]}),
        r"several lists of rows \(train, test\)",
    ),
    "cut.csv.gz": (lambda: gzip.compress(table().encode())[:-20], "damaged or cut short"),
    "cut.parquet": (lambda: parquet()[:-20], "damaged or cut short"),
    "cut.xlsx": (lambda: FORMS["clean.xlsx"][:-200], "not a readable workbook"),
    "sheets.xlsx": (lambda: workbook(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), r"sheets .*\(a, b\). Set data.sheet"),
    "formula.xlsx": (lambda: workbook(a=[HEADER, ["Q", "x", "y", "=1/2"]]), "sheet a, row 2: D2 is a formula"),
    "error.xlsx": (lambda: workbook(a=[HEADER, ["Q", "x", "y", "#DIV/0!"]]), "sheet a, row 2: the label '#div/0!'"),
    "old.xls": (lambda: b"\xd0\xcf\x11\xe0" + bytes(100), "old or password-protected"),
    "pairs.zip": (lambda: zipped("pairs.csv", table()), "Unpack it"),
    "picture.png": (lambda: bytes(range(256)) * 9, "not a table|data.encoding"),
    "page.csv": (lambda: "<!DOCTYPE html><html>", "web page"),
    "pointer.parquet": (lambda: "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "long.jsonl": (lambda: GOOD * 2 + GOOD.replace("x", "x" * (17 << 20)), "line 3: the row is over the limit"),
    "long.json": (lambda: f"[{GOOD.replace('x', 'x' * (17 << 20))}]", "record 1: the row is over the limit"),
    "deep.jsonl": (lambda: GOOD * 2 + "[" * 100_000, "line 3: its JSON is nested too deeply"),
    "deep.json": (lambda: "[" * 100_000, "nested too deeply"),
    "bomb.csv.gz": (lambda: gzip.compress(b"chosen,rejected\n" + b"\n" * (40 << 20)), "over 500 times its size"),
    "bomb.xlsx": (lambda: zipped("xl/sharedStrings.xml", bytes(40 << 20)), "500 times its size"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_fault_is_named_with_its_file(read_file, name):
    content, message = REFUSALS[name]
    with pytest.raises(UserError, match=f"{name}.*({message})"):
        read_file(content(), name)


def test_skipped_rows_are_counted_and_shown(read_file):
    pairs = read_file(f"{{oops}}\n{GOOD}3\n{GOOD}", "pairs.jsonl", bad_rows="skip").pairs
    assert (len(pairs), pairs.counts) == (1, {"read": 4, "bad_row": 2, "pooled": 1})
    assert [fault.split(", ")[1][:6] for fault in pairs.reading["bad_rows"]] == ["line 1", "line 3"]


def test_skipping_every_row_is_an_error(read_file):
    with pytest.raises(UserError, match=r"Every row .* line 2"):
        read_file("response_a,response_b,label\nx,y,maybe\n", bad_rows="skip")


TEXT = st.text('ab0 é\t\n,;|"\\#{}[]', max_size=12)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(texts=st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=5), separator=st.sampled_from(",;\t|"))
def test_any_text_survives_a_table(read_path, tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    texts = [(prompt, a, f"{b}{index}") for index, (prompt, a, b) in enumerate(texts)]
    path.write_text(table([HEADER, *[[*row, 1] for row in texts]], delimiter=separator), encoding="utf-8")
    assert read_path(path).texts == texts


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(name=st.sampled_from(list(FORMS)), where=st.floats(0, 1), cut=st.integers(0, 20), junk=st.binary(max_size=4))
def test_damage_gives_pairs_or_a_message(read_path, tmp_path_factory, name, where, cut, junk):
    content = FORMS[name].encode() if isinstance(FORMS[name], str) else FORMS[name]
    position = int(where * len(content))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content[:position] + junk + content[position + cut :])
    with contextlib.suppress(UserError):
        assert len(read_path(path).pairs)
