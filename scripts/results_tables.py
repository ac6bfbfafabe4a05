"""Print the tables of docs/results.md from finished sweeps: `python scripts/results_tables.py FOLDER ...`.

Beyond a sweep's summary, it compares the arms on `evaluate.sets` and in the roughness of their curves.
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

METRICS = ("calibrated_cross_entropy", "cross_entropy", "accuracy")
CURVE_RATE = "0.001"
"""A higher rate makes a rougher curve, so curves are compared at one."""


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


def cell(mean: float, half_width: float, signed: bool) -> str:
    text = f"{mean:{'+' * signed}.4f} ± {half_width:.4f}".replace("-", "−")
    return f"**{text}**" if signed and abs(mean) > half_width else text


def over_groups(result: dict[str, Any], signed: bool) -> str:
    return cell(result["mean"], result["high"] - result["mean"] if result["high"] else float("nan"), signed)


def over_seeds(values: np.ndarray, signed: bool) -> str:
    return cell(values.mean(), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1), signed)


def table(folder: Path) -> str:
    """The first arm's results, then each other arm's less those. A difference beyond its 95% interval is bold."""
    summary = read(folder / "summary.json")
    first, *others = summary["arms"]
    base = by_seed(folder, first)
    rows = [["arm", *METRICS, *base], ["---"] * (1 + len(METRICS) + len(base))]
    rows.append([first["name"], *(over_groups(first["test"][metric], False) for metric in METRICS)])
    rows[-1] += [over_seeds(values, False) for values in base.values()]
    for arm in others:
        rows.append([arm["name"], *(over_groups(arm["difference"][metric], True) for metric in METRICS)])
        rows[-1] += [over_seeds(values - base[name], True) for name, values in by_seed(folder, arm).items()]
    for each in summary["baselines"]:
        rows.append([each["name"], *(f"{each['test'][metric]['mean']:.4f}" for metric in METRICS), *[""] * len(base)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"{name}\n\n{table(Path(name))}\n")
