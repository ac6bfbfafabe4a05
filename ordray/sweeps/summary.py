"""A sweep's results, computed from the chosen trials: each arm's test metrics, and the paired differences."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from ordray import storage
from ordray.config.schema import MetricName, Sweep
from ordray.metrics.paired import Differences, OverSeeds, Terms, compare_all, summarise
from ordray.metrics.quality import METRICS
from ordray.runs import evaluation
from ordray.runs.folder import File
from ordray.runs.results import SetResult
from ordray.sweeps.headline import arm_warnings, headline, sweep_warnings
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.summary_schema import Arm, Summary

ByMetric = dict[MetricName, Terms]


def summary(sweep: Sweep, ledger: Ledger, chosen: dict[str, Chosen], best: str) -> Summary:
    """Build the contents of summary.json. The first arm in `chosen` is the one that the others are compared with."""
    first, *others = chosen
    terms = {arm: _terms(ledger, trials) for arm, trials in chosen.items()}
    differences = compare_all({arm: (terms[first], terms[arm]) for arm in others})
    baselines = _baseline_terms(ledger, chosen[best])
    # Against a baseline, the difference is the baseline's result minus the best arm's.
    gaps = compare_all({name: (terms[best], baseline) for name, baseline in baselines.items()})
    arms = {arm: _arm_summary(ledger, chosen[arm], terms[arm], differences.get(arm)) for arm in chosen}
    statuses = Counter[str](map(ledger.status, ledger.trials.values()))
    results: Summary = {
        "best": best,
        "baseline": first,
        "metric": ledger.metric,
        "warnings": list(sweep_warnings(sweep, list(arms.values()), arms[best])),
        "arms": list(arms.values()),
        "baselines": [
            {"name": name, "test": _test_metrics(baselines[name]), "difference": gaps[name]} for name in baselines
        ],
        "trials": {status: statuses[status] for status in ("finished", "stopped", "failed")},
        "failures": [{"trial": name, "cause": cause} for name, cause in ledger.failures.items()],
    }
    return {"verdict": headline(results, next(iter(sweep.named_arms))), **results}


def _terms(ledger: Ledger, trials: Chosen, source: str | None = None) -> ByMetric:
    """Read the trials' test predictions and return each metric's per-pair terms, for one data source if named."""
    seeds = []
    for seed, trial in trials.items():
        test = evaluation.part(storage.read_table(ledger.folder(trial) / File.PREDICTIONS), "test")
        test = test.filter(pc.field("source") == source) if source else test
        seeds.append(evaluation.terms_of(test, test["margin"].to_numpy(), ledger.metrics(trial)["calibration"], seed))
    return _join_seeds(seeds)


def _baseline_terms(ledger: Ledger, trials: Chosen) -> dict[str, ByMetric]:
    """Return each baseline's per-pair metric terms (a coin flip, length alone) on the trials' test pairs."""
    seeds: dict[str, list[ByMetric]] = {}
    for seed, trial in trials.items():
        table = storage.read_table(ledger.folder(trial) / File.PREDICTIONS)
        for name, (margin, factor) in evaluation.baselines(table).items():
            seeds.setdefault(name, []).append(evaluation.terms_of(evaluation.part(table, "test"), margin, factor, seed))
    return {name: _join_seeds(per_seed) for name, per_seed in seeds.items()}


def _join_seeds(seeds: list[ByMetric]) -> ByMetric:
    """Concatenate the seeds' per-pair terms, metric by metric."""
    return {metric: Terms.join([terms[metric] for terms in seeds]) for metric in METRICS}


def _test_metrics(terms: ByMetric) -> dict[MetricName, OverSeeds]:
    """Reduce per-pair terms to each metric's mean, standard deviation and interval over seeds."""
    return {metric: summarise(terms[metric]) for metric in METRICS}


def _arm_summary(ledger: Ledger, chosen: Chosen, terms: ByMetric, difference: Differences | None) -> Arm:
    """Build an arm's entry in summary.json. If its seeds chose different points, it shows the most common one."""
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
        "test": _test_metrics(terms),
        "sets": {name: _mean_and_std([set_score(run["sets"][name]) for run in runs]) for name in runs[0]["sets"]},
        "warnings": arm_warnings(runs),
        "difference": difference,
    }
    if sources := [name for name, result in runs[0].get("sources", {}).items() if result["pairs"]]:
        arm["sources"] = {name: _test_metrics(_terms(ledger, chosen, name)) for name in sources}
    return arm


def set_score(result: SetResult) -> float | None:
    """Return an evaluation set's score: RewardBench's total if the set is RewardBench, else its accuracy."""
    return result["rewardbench"]["total"] if result["rewardbench"] else result["accuracy"]


def _mean_and_std(values: list[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
    }


def trial_rows(ledger: Ledger, chosen: dict[str, Chosen]) -> list[dict[str, object]]:
    """Return the rows of trials.csv: each trial's settings and status, and its metrics if it finished."""
    picked = {trial.name for trials in chosen.values() for trial in trials.values()}
    rows = []
    for name, trial in ledger.trials.items():
        row = trial.row | {"status": ledger.status(trial), "chosen": name in picked, "cause": ledger.failures.get(name)}
        if row["status"] == "finished":
            run = ledger.metrics(trial)
            splits = {"validation": run["validation"], "test": run["test"]}
            row |= {f"{split}.{metric}": quality.get(metric) for split, quality in splits.items() for metric in METRICS}
            row |= {f"sets.{set_name}": set_score(result) for set_name, result in run["sets"].items()}
            row |= {
                "calibration": run["calibration"],
                "training_pairs": run["training"]["pairs"],
                "seconds": run["speed"]["seconds"],
            }
        rows.append(row)
    return rows
