"""What the report shows beyond the metrics: how the data was read, its raters, and where the model errs."""

from typing import Any

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.feedback.raters import rater_tables
from ordray.metrics.quality import reliability
from ordray.pairs.schema import Pairs
from ordray.pairs.turns import plain
from ordray.reporting.spreadsheet import write_csv
from ordray.stages import judging
from ordray.stages.texts import Corpus

_WORST_PAIRS = 10
_CHARACTERS_SHOWN = 600


def write_raters(pairs: Pairs, folder: str) -> dict[str, list[dict[str, Any]]]:
    """raters.csv and options.csv, where there are votes."""
    tables = rater_tables(pairs)
    for name, rows in tables.items():
        if rows:
            write_csv(f"{folder}/{name}.csv", rows)
    return tables


def write_details(corpus: Corpus, folder: str, runs: list[tuple[pa.Table, float]]) -> None:
    """`runs` are the predictions and calibration of a run, or of the best arm's seeds."""
    tests = [(judging.part(table, "test"), calibration) for table, calibration in runs]
    pooled = pa.concat_tables(test for test, _ in tests)
    calibrated = np.concatenate([test["margin"].to_numpy() * calibration for test, calibration in tests])
    targets = judging.targets_of(pooled)
    details = {
        "layout": corpus.pairs.layout,
        "reading": corpus.pairs.reading,
        "reliability": {
            "raw": reliability(pooled["margin"].to_numpy(), targets),
            "calibrated": reliability(calibrated, targets),
        },
        "worst": _worst(corpus, *tests[0]),
    }
    storage.write_json(f"{folder}/details.json", details | write_raters(corpus.pairs, folder))


def _worst(corpus: Corpus, test: pa.Table, calibration: float) -> list[dict[str, Any]]:
    predicted = (1 + np.tanh(calibration * test["margin"].to_numpy() / 2)) / 2
    errors = np.nan_to_num(np.abs(predicted - test["target"].to_numpy()))
    worst = {
        test["id"][index].as_py(): {"predicted": float(predicted[index]), "target": test["target"][index].as_py()}
        for index in np.argsort(-errors, kind="stable")[:_WORST_PAIRS]
        if errors[index]
    }
    for texts in corpus.texts(np.flatnonzero([name in worst for name in corpus.pairs.id])):
        for row in texts.to_pylist():
            name = row.pop("id")
            worst[name] |= {"id": name} | {part: _shortened(plain(turns)) for part, turns in row.items()}
    return list(worst.values())


def _shortened(text: str) -> str:
    half = _CHARACTERS_SHOWN // 2
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:half]} […] {text[-half:]}"
