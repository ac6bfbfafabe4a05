"""From the chosen trials to a sweep's results: each arm on test, and the paired differences."""

from collections import Counter

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.config.schema import MetricName
from ordray.metrics.comparison import Cells, OverSeeds, compare, summarise
from ordray.metrics.quality import METRICS, terms
from ordray.runs import evaluation
from ordray.runs.folder import File
from ordray.runs.results import SetResult
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.results import Arm, Differences, Summary
from ordray.sweeps.selection import Chosen

ByMetric = dict[MetricName, Cells]


def summary(ledger: Ledger, chosen: dict[str, Chosen], best: str) -> Summary:
    cells: dict[str, list[ByMetric]] = {arm: [] for arm in chosen}
    baseline_cells: dict[str, list[ByMetric]] = {}
    for arm, trials in chosen.items():
        for seed, trial in trials.items():
            table = storage.read_table(ledger.folder(trial) / File.PREDICTIONS)
            test = evaluation.part(table, "test")
            cells[arm].append(_cells(seed, test, test["margin"].to_numpy(), ledger.metrics(trial)["calibration"]))
            for name, (margin, factor) in evaluation.baselines(table).items() if arm == best else ():
                baseline_cells.setdefault(name, []).append(_cells(seed, test, margin, factor))
    arms, baselines = _joined(cells), _joined(baseline_cells)
    first, *others = arms
    differences = _differences(arms[first], {arm: arms[arm] for arm in others})
    # Against a baseline, the difference is the baseline's result less the best arm's.
    behind = _differences(arms[best], baselines)
    statuses = Counter[str](map(ledger.status, ledger.trials.values()))
    return {
        "best": best,
        "baseline": first,
        "metric": ledger.metric,
        "arms": [_arm(ledger, chosen[arm], arms[arm], differences.get(arm)) for arm in arms],
        "baselines": [
            {"name": name, "test": _on_test(each), "difference": behind[name]} for name, each in baselines.items()
        ],
        "trials": {status: statuses[status] for status in ("finished", "stopped", "failed")},
        "failures": [{"trial": name, "cause": cause} for name, cause in ledger.failures.items()],
    }


def _cells(seed: int, test: pa.Table, margin: np.ndarray, calibration: float) -> ByMetric:
    groups = np.fromiter(map(hashing.key_of, test["group"].to_pylist()), np.uint64).view(np.int64)
    parts = terms(margin, evaluation.targets_of(test), calibration)
    return {metric: Cells.of(seed, groups, *parts[metric]) for metric in METRICS}


def _joined(by_name: dict[str, list[ByMetric]]) -> dict[str, ByMetric]:
    return {
        name: {metric: Cells.join([cells[metric] for cells in seeds]) for metric in METRICS}
        for name, seeds in by_name.items()
    }


def _differences(reference: ByMetric, others: dict[str, ByMetric]) -> dict[str, Differences]:
    compared = {
        metric: compare(
            reference[metric], {name: each[metric] for name, each in others.items()}, not about.higher_is_better
        )
        for metric, about in METRICS.items()
    }
    return {name: {metric: compared[metric][name] for metric in METRICS} for name in others}


def _on_test(cells: ByMetric) -> dict[MetricName, OverSeeds]:
    return {metric: summarise(cells[metric]) for metric in METRICS}


def _arm(ledger: Ledger, chosen: Chosen, cells: ByMetric, difference: Differences | None) -> Arm:
    trials = list(chosen.values())
    runs = [ledger.metrics(trial) for trial in trials]
    points = [trial.point for trial in trials]
    return {
        "name": trials[0].arm,
        "settings": trials[0].arm_settings | max(points, key=points.count),
        "seeds": list(chosen),
        "trials": [trial.name for trial in trials],
        "training_pairs": round(np.mean([run["training"]["pairs"] for run in runs])),
        "validation": ledger.value(trials),
        "test": _on_test(cells),
        "sets": {name: _over_seeds([set_score(run["sets"][name]) for run in runs]) for name in runs[0]["sets"]},
        "warnings": list(dict.fromkeys(warning for run in runs for warning in run["warnings"])),
        "difference": difference,
    }


def set_score(result: SetResult) -> float | None:
    """RewardBench's total where the set is that, else accuracy."""
    return result["rewardbench"]["total"] if result["rewardbench"] else result["accuracy"]


def _over_seeds(values: list[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
    }


def trial_rows(ledger: Ledger, chosen: dict[str, Chosen]) -> list[dict[str, object]]:
    """For trials.csv."""
    picked = {trial.name for trials in chosen.values() for trial in trials.values()}
    rows = []
    for name, trial in ledger.trials.items():
        row = trial.row | {"status": ledger.status(trial), "chosen": name in picked, "cause": ledger.failures.get(name)}
        if row["status"] == "finished":
            run = ledger.metrics(trial)
            splits = {"validation": run["validation"], "test": run["test"]}
            row |= {f"{split}.{metric}": quality[metric] for split, quality in splits.items() for metric in METRICS}
            row |= {f"sets.{each}": set_score(result) for each, result in run["sets"].items()}
            row |= {
                "calibration": run["calibration"],
                "training_pairs": run["training"]["pairs"],
                "seconds": run["speed"]["seconds"],
            }
        rows.append(row)
    return rows
