"""details.json (how the data was read, its raters, where the model errs), and the writer of CSV files."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from scipy.special import expit

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.data.types import Pairs
from ordray.documents import to_json
from ordray.evaluation import held_out
from ordray.evaluation.audit.raters import RaterTables, rater_tables
from ordray.evaluation.results import Details
from ordray.metrics.quality import reliability
from ordray.outputs.finished import read_calibration, read_test_predictions
from ordray.outputs.folder import File, Folder

_WORST_PAIRS = 10
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_raters(pairs: Pairs, folder: Folder) -> RaterTables:
    """Write raters.csv and options.csv, each only if it has rows, and return both tables."""
    tables = rater_tables(pairs)
    for file, rows in ((File.RATERS, tables.raters), (File.OPTIONS, tables.options)):
        if rows:
            write_csv(folder / file, to_json(rows))
    return tables


def write_details(corpus: Corpus, folder: Folder, runs: list[Folder]) -> None:
    """Write the tables of raters, and details.json: how the data was read, and where the model errs on test pairs.

    `runs` is the folder itself, or the trials of a sweep's best arm. The reliability diagrams pool all of them, and the
    worst pairs are those of the first.
    """
    tests = [read_test_predictions(run) for run in runs]
    calibrations = [read_calibration(run) for run in runs]  # a factor on each run's margins
    raw = [test["margin"].to_numpy() for test in tests]  # the score of response A minus that of B
    calibrated = [margin * calibration for margin, calibration in zip(raw, calibrations, strict=True)]
    targets = held_out.targets_of(pa.concat_tables(tests))
    tables = write_raters(corpus.pairs, folder)
    details = Details(
        layout=corpus.pairs.layout,
        reading=corpus.pairs.reading,
        reliability={
            "raw": reliability(np.concatenate(raw), targets),
            "calibrated": reliability(np.concatenate(calibrated), targets),
        },
        worst=_worst_pairs(corpus, tests[0], calibrations[0]),
        raters=tables.raters,
        options=tables.options,
    )
    storage.write_json(folder / File.DETAILS, to_json(details))


def _worst_pairs(corpus: Corpus, test: pa.Table, calibration: float) -> list[dict[str, object]]:
    """Return the test pairs whose predicted share is furthest from the target, worst first, with shortened texts."""
    predicted = expit(calibration * test["margin"].to_numpy())
    errors = np.nan_to_num(np.abs(predicted - test["target"].to_numpy()))
    worst = [index for index in np.argsort(-errors, kind="stable")[:_WORST_PAIRS] if errors[index]]
    ids = test["id"].to_numpy()[worst]
    targets = test["target"].to_numpy()[worst]
    corpus_rows = [int(np.argmax(corpus.pairs.id == name)) for name in ids]
    texts = corpus.excerpts(corpus_rows)
    return [
        {"predicted": float(share), "target": float(target), "id": name, **excerpt}
        for share, target, name, excerpt in zip(predicted[worst], targets, ids, texts, strict=True)
    ]


def write_csv(path: str, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writerow({name: _escape_formula(name) for name in writer.fieldnames})
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    storage.write_bytes(path, text.getvalue().encode())


def read_csv(path: str) -> list[dict[str, str]]:
    """Return the rows of a file from `write_csv` as text, with the cells' formula escaping undone."""
    rows = csv.DictReader(io.StringIO(storage.read_bytes(path).decode("utf-8-sig"), newline=""), restval="")
    return [{name: _unescape_formula(cell) for name, cell in row.items()} for row in rows]


def _escape_formula(value: object) -> object:
    """Prefix a quote to text that begins like a formula, since a spreadsheet would otherwise run it."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _unescape_formula(cell: str) -> str:
    if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS):
        return cell[1:]
    return cell
