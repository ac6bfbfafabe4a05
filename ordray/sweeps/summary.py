"""From the chosen trials to a sweep's results: each arm on test, and the paired differences."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from ordray import storage
from ordray.config.schema import MetricName, Sweep
from ordray.metrics.comparison import Differences, OverSeeds, Terms, compare_all, summarise
from ordray.metrics.quality import METRICS
from ordray.runs import evaluation
from ordray.runs.folder import File
from ordray.runs.results import SetResult
from ordray.sweeps import warnings
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.results import Arm, Summary
from ordray.sweeps.selection import Chosen
from ordray.sweeps.verdict import headline

ByMetric = dict[MetricName, Terms]


def summary(sweep: Sweep, ledger: Ledger, chosen: dict[str, Chosen], best: str) -> Summary:
    first, *others = chosen
    terms = {arm: _terms(ledger, trials) for arm, trials in chosen.items()}
    differences = compare_all({arm: (terms[first], terms[arm]) for arm in others})
    baselines = _baseline_terms(ledger, chosen[best])
    # Against a baseline, the difference is the baseline's result less the best arm's.
    behind = compare_all({name: (terms[best], each) for name, each in baselines.items()})
    arms = {arm: _arm(ledger, chosen[arm], terms[arm], differences.get(arm)) for arm in chosen}
    statuses = Counter[str](map(ledger.status, ledger.trials.values()))
    found: Summary = {
        "best": best,
        "baseline": first,
        "metric": ledger.metric,
        "warnings": list(warnings.of_sweep(sweep, list(arms.values()), arms[best])),
        "arms": list(arms.values()),
        "baselines": [
            {"name": name, "test": _on_test(each), "difference": behind[name]} for name, each in baselines.items()
        ],
        "trials": {status: statuses[status] for status in ("finished", "stopped", "failed")},
        "failures": [{"trial": name, "cause": cause} for name, cause in ledger.failures.items()],
    }
    return {"verdict": headline(found, next(iter(sweep.named_arms))), **found}


def _terms(ledger: Ledger, trials: Chosen, source: str | None = None) -> ByMetric:
    seeds = []
    for seed, trial in trials.items():
        test = evaluation.part(storage.read_table(ledger.folder(trial) / File.PREDICTIONS), "test")
        test = test.filter(pc.field("source") == source) if source else test
        seeds.append(evaluation.terms_of(test, test["margin"].to_numpy(), ledger.metrics(trial)["calibration"], seed))
    return _joined(seeds)


def _baseline_terms(ledger: Ledger, trials: Chosen) -> dict[str, ByMetric]:
    seeds: dict[str, list[ByMetric]] = {}
    for seed, trial in trials.items():
        table = storage.read_table(ledger.folder(trial) / File.PREDICTIONS)
        for name, (margin, factor) in evaluation.baselines(table).items():
            seeds.setdefault(name, []).append(evaluation.terms_of(evaluation.part(table, "test"), margin, factor, seed))
    return {name: _joined(each) for name, each in seeds.items()}


def _joined(seeds: list[ByMetric]) -> ByMetric:
    return {metric: Terms.join([each[metric] for each in seeds]) for metric in METRICS}


def _on_test(terms: ByMetric) -> dict[MetricName, OverSeeds]:
    return {metric: summarise(terms[metric]) for metric in METRICS}


def _arm(ledger: Ledger, chosen: Chosen, terms: ByMetric, difference: Differences | None) -> Arm:
    trials = list(chosen.values())
    runs = [ledger.metrics(trial) for trial in trials]
    points = [trial.point for trial in trials]
    arm: Arm = {
        "name": trials[0].arm,
        "settings": trials[0].arm_settings | max(points, key=points.count),
        "seeds": list(chosen),
        "trials": [trial.name for trial in trials],
        "training_pairs": round(np.mean([run["training"]["pairs"] for run in runs])),
        "validation": ledger.value(trials),
        "test": _on_test(terms),
        "sets": {name: _over_seeds([set_score(run["sets"][name]) for run in runs]) for name in runs[0]["sets"]},
        "warnings": warnings.of_runs_of_one_arm(runs),
        "difference": difference,
    }
    if sources := [name for name, result in runs[0].get("sources", {}).items() if result["pairs"]]:
        arm["sources"] = {name: _on_test(_terms(ledger, chosen, name)) for name in sources}
    return arm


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
