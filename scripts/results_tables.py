"""Write finished sweeps' results to docs/tables: `python scripts/results_tables.py FOLDER ...`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TABLES = Path(__file__).parents[1] / "docs/tables"
METRICS = ("calibrated_cross_entropy", "cross_entropy", "accuracy")


def row(name: str, kind: str, results: dict[str, Any]) -> dict[str, object]:
    """Each metric's mean and the half-width of its 95% interval, which allows for seeds and test groups."""
    columns: dict[str, object] = {"arm": name, "row": kind}
    for metric in METRICS:
        mean = results[metric]["mean"]
        high = results[metric]["high"]
        columns[metric] = mean
        columns[f"{metric} ±"] = np.nan if high is None else high - mean
    return columns


def rows(folder: Path) -> Iterator[dict[str, object]]:
    """Yield the first arm's results, each other arm's less those, and the baselines' results."""
    summary = json.loads((folder / "summary.json").read_text())
    first, *others = summary["arms"]
    yield row(first["name"], "result", first["test"])
    for arm in others:
        yield row(arm["name"], "difference", arm["difference"])
    for baseline in summary["baselines"]:
        yield row(baseline["name"], "result", baseline["test"])


if __name__ == "__main__":
    for sweep in map(Path, sys.argv[1:]):
        pd.DataFrame(rows(sweep)).to_csv(TABLES / f"{sweep.name}.csv", index=False, float_format="%.4f")
