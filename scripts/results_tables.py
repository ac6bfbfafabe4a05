"""Write finished sweeps' results to docs/tables: `python scripts/results_tables.py FOLDER ...`.

Beyond a sweep's summary, it compares the arms on `evaluate.sets` and in the roughness of their curves.
"""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

TABLES = Path(__file__).parents[1] / "docs/tables"
METRICS = ("calibrated_cross_entropy", "cross_entropy", "accuracy")
CURVE_RATE = "0.001"
"""A higher rate makes a rougher curve, so curves are compared at one."""

Cells = dict[str, tuple[float, float]]


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def roughness(curve: list[dict[str, Any]]) -> float:
    """How far validation accuracy lies, on average, from the mean of its two neighbours after step 0."""
    return float(np.abs(np.diff([point["accuracy"] for point in curve[1:]], 2)).mean() / 2)


def by_seed(folder: Path, arm: dict[str, Any]) -> dict[str, np.ndarray]:
    runs = [read(folder / "trials" / trial / "metrics.json") for trial in arm["trials"]]
    found = {name: [run["sets"][name]["accuracy"] for run in runs] for name in arm["sets"]}
    if runs[0]["curve"]:
        with open(folder / "trials.csv") as file:
            rows = [row for row in csv.DictReader(file) if row["arm"] == arm["name"]]
        trials = [row["trial"] for row in rows if row.get("train.lr", CURVE_RATE) == CURVE_RATE]
        found["roughness"] = [roughness(read(folder / "trials" / trial / "metrics.json")["curve"]) for trial in trials]
    return {name: np.array(values) for name, values in found.items()}


def over_groups(results: dict[str, Any]) -> Cells:
    """Each metric's mean and the half-width of its 95% interval, which allows for seeds and test groups."""
    halves = {metric: (results[metric]["high"] or np.nan) - results[metric]["mean"] for metric in METRICS}
    return {metric: (results[metric]["mean"], halves[metric]) for metric in METRICS}


def over_seeds(values: np.ndarray) -> tuple[float, float]:
    return values.mean(), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def row(name: str, kind: str, cells: Cells) -> dict[str, object]:
    columns: dict[str, object] = {"arm": name, "row": kind}
    for metric, (mean, half_width) in cells.items():
        columns |= {metric: mean, f"{metric} ±": half_width}
    return columns


def rows(folder: Path) -> Iterator[dict[str, object]]:
    """Yield the first arm's results, each other arm's less those, and the baselines' results."""
    summary = read(folder / "summary.json")
    first, *others = summary["arms"]
    base = by_seed(folder, first)
    yield row(first["name"], "result", over_groups(first["test"]) | {name: over_seeds(base[name]) for name in base})
    for arm in others:
        more = {name: over_seeds(values - base[name]) for name, values in by_seed(folder, arm).items()}
        yield row(arm["name"], "difference", over_groups(arm["difference"]) | more)
    for baseline in summary["baselines"]:
        yield row(baseline["name"], "result", over_groups(baseline["test"]))


if __name__ == "__main__":
    for sweep in map(Path, sys.argv[1:]):
        pd.DataFrame(rows(sweep)).to_csv(TABLES / f"{sweep.name}.csv", index=False, float_format="%.4f")
