"""From a sweep's trials to its verdict: each arm's chosen setting, its test results, and the paired differences."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from ordray import chance, storage
from ordray.errors import RunError
from ordray.metrics.comparison import Cells, compare, summarise
from ordray.metrics.quality import METRICS, terms
from ordray.stages import judging
from ordray.stages.ledger import Ledger
from ordray.stages.trials import Plan, Trial, values_in

Chosen = dict[int, Trial]
"""By seed."""


def choose(plan: Plan, ledger: Ledger, fixed_split: bool) -> dict[str, Chosen]:
    """Each arm's setting, on validation alone. An arm with no finished trial is left out."""
    chosen = {}
    for arm in plan.arms:
        by_point: dict[str, Chosen] = {}
        for trial in ledger.trials.values():
            if trial.arm == arm and ledger.status(trial) == "finished":
                by_point.setdefault(repr(trial.point), {})[trial.config.seed] = trial
        if not by_point:
            continue
        if not fixed_split:  # one seed's validation is another's test, so each chooses alone
            rivals = {seed: [[trials[seed]] for trials in by_point.values() if seed in trials] for seed in plan.seeds}
            chosen[arm] = {seed: each[_best(plan, ledger, each)][0] for seed, each in rivals.items() if each}
        else:
            most = max(map(len, by_point.values()))
            whole = [trials for trials in by_point.values() if len(trials) == most]
            chosen[arm] = whole[_best(plan, ledger, [list(trials.values()) for trials in whole])]
    if not chosen:
        raise RunError(f"Every trial failed. The first cause: {next(iter(ledger.failures.values()))}")
    return chosen


def best_arm(plan: Plan, ledger: Ledger, chosen: dict[str, Chosen]) -> str:
    """By mean validation metric, on the seeds that all arms share."""
    shared = [seed for seed in plan.seeds if all(seed in trials for trials in chosen.values())]
    return list(chosen)[
        _best(plan, ledger, [[trials[seed] for seed in shared or trials] for trials in chosen.values()])
    ]


def _best(plan: Plan, ledger: Ledger, rivals: list[list[Trial]]) -> int:
    sign = -1 if plan.config.sweep.metric == "accuracy" else 1
    return int(np.argmin([np.inf if value is None else sign * value for value in map(ledger.value, rivals)]))


def summary(plan: Plan, ledger: Ledger, chosen: dict[str, Chosen], best: str) -> dict[str, Any]:
    cells: dict[str, list[dict[str, Cells]]] = {arm: [] for arm in chosen}
    baseline_cells: dict[str, list[dict[str, Cells]]] = {}
    for arm, trials in chosen.items():
        for seed, trial in trials.items():
            table = storage.read_table(f"{ledger.folder(trial)}/predictions.parquet")
            test = judging.part(table, "test")
            cells[arm].append(_cells(seed, test, test["margin"].to_numpy(), ledger.metrics(trial)["calibration"]))
            for name, (margin, factor) in judging.baselines(table).items() if arm == best else ():
                baseline_cells.setdefault(name, []).append(_cells(seed, test, margin, factor))
    arms, baselines = _joined(cells), _joined(baseline_cells)
    first, *others = arms
    differences = _differences(arms[first], {arm: arms[arm] for arm in others})
    # Against a baseline, the difference is the baseline's result less the best arm's.
    behind = _differences(arms[best], baselines)
    statuses = Counter(map(ledger.status, ledger.trials.values()))
    return {
        "best": best,
        "baseline": first,
        "metric": plan.config.sweep.metric,
        "arms": [
            _arm(plan, ledger, arm, chosen[arm], arms[arm]) | {"difference": differences.get(arm)} for arm in arms
        ],
        "baselines": [
            {"name": name, "test": {metric: summarise(each[metric]) for metric in METRICS}, "difference": behind[name]}
            for name, each in baselines.items()
        ],
        "trials": {status: statuses[status] for status in ("finished", "stopped", "failed")},
        "failures": [{"trial": name, "cause": cause} for name, cause in ledger.failures.items()],
    }


def _cells(seed: int, test: pa.Table, margin: np.ndarray, calibration: float) -> dict[str, Cells]:
    groups = np.fromiter(map(chance.key_of, test["group"].to_pylist()), np.uint64).view(np.int64)
    parts = terms(margin, judging.targets_of(test), calibration)
    return {metric: Cells.of(seed, groups, *parts[metric]) for metric in METRICS}


def _joined(by_name: dict[str, list[dict[str, Cells]]]) -> dict[str, dict[str, Cells]]:
    return {
        name: {metric: Cells.join([cells[metric] for cells in seeds]) for metric in METRICS}
        for name, seeds in by_name.items()
    }


def _differences(reference: dict[str, Cells], others: dict[str, dict[str, Cells]]) -> dict[str, dict[str, Any]]:
    compared = {
        metric: compare(reference[metric], {name: each[metric] for name, each in others.items()}, metric != "accuracy")
        for metric in METRICS
    }
    return {name: {metric: compared[metric][name] for metric in METRICS} for name in others}


def _arm(plan: Plan, ledger: Ledger, arm: str, chosen: Chosen, cells: dict[str, Cells]) -> dict[str, Any]:
    trials = list(chosen.values())
    runs = [ledger.metrics(trial) for trial in trials]
    points = [trial.point for trial in trials]
    return {
        "name": arm,
        "settings": values_in(trials[0].config, plan.overrides(arm)) | max(points, key=points.count),
        "seeds": list(chosen),
        "trials": [trial.name for trial in trials],
        "training_pairs": round(np.mean([run["training"]["pairs"] for run in runs])),
        "validation": ledger.value(trials),
        "test": {metric: summarise(cells[metric]) for metric in METRICS},
        "sets": {name: _over_seeds([set_score(run["sets"][name]) for run in runs]) for name in runs[0]["sets"]},
        "warnings": list(dict.fromkeys(warning for run in runs for warning in run["warnings"])),
    }


def set_score(judged: dict[str, Any]) -> float | None:
    """RewardBench's total where the set is that, else accuracy."""
    return judged["rewardbench"]["total"] if judged["rewardbench"] else judged["accuracy"]


def _over_seeds(values: list[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
    }


def trial_rows(ledger: Ledger, chosen: dict[str, Chosen]) -> list[dict[str, Any]]:
    """For trials.csv."""
    picked = {trial.name for trials in chosen.values() for trial in trials.values()}
    rows = []
    for name, trial in ledger.trials.items():
        row = {"trial": name, "arm": trial.arm, "seed": trial.config.seed, **trial.point}
        row |= {"status": ledger.status(trial), "chosen": name in picked, "cause": ledger.failures.get(name)}
        if row["status"] == "finished":
            run = ledger.metrics(trial)
            row |= {f"{split}.{metric}": run[split][metric] for split in ("validation", "test") for metric in METRICS}
            row |= {f"sets.{each}": set_score(judged) for each, judged in run["sets"].items()}
            row |= {
                "calibration": run["calibration"],
                "training_pairs": run["training"]["pairs"],
                "seconds": run["speed"]["seconds"],
            }
        rows.append(row)
    return rows
