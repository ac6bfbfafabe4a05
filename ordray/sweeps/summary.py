"""A sweep's results, computed from the chosen trials: each arm's test metrics, and the paired differences."""

from collections import Counter

import numpy as np

from ordray.config import Config
from ordray.config.schema import MetricName
from ordray.data.types import Pairs
from ordray.evaluation.decision import decide
from ordray.evaluation.results import SetResult
from ordray.evaluation.sweep_decision import arm_warnings, headline, sweep_warnings
from ordray.evaluation.sweep_results import Arm, Exported, Summary
from ordray.metrics.paired import Differences, OverSeeds, compare_all, summarise
from ordray.metrics.quality import METRICS
from ordray.outputs import migrate
from ordray.outputs.folder import Folder
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.questions import answer, label_curve, source_effects
from ordray.sweeps.terms import ByMetric, arm_terms, baseline_terms


def summary(config: Config, pairs: Pairs, ledger: Ledger, chosen: dict[str, Chosen], best: str) -> Summary:
    """Build the contents of summary.json. The first arm in `chosen` is the one that the others are compared with."""
    sweep, (first, *others) = config.sweep, chosen
    terms = {arm: arm_terms(ledger, trials) for arm, trials in chosen.items()}
    differences = compare_all({arm: (terms[first], terms[arm]) for arm in others})
    baselines = baseline_terms(ledger, chosen[best])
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
    if effects := source_effects(config, ledger, chosen, pairs):
        results["source_effects"] = effects
    if curve := label_curve(config, ledger, chosen, pairs):
        results["label_curve"] = curve
    return {"verdict": headline(results, next(iter(sweep.named_arms))), **results}


def with_decision(results: Summary, config: Config, exported: Folder) -> Summary:
    """Add the results of the trial whose model is exported, and the decision: on the labels, or else on that model."""
    metrics = migrate.metrics(exported)
    metrics |= {"generations": results["generations"]} if "generations" in results else {}
    on_model = decide(metrics, config, str(config.output))
    own: Exported = {
        **metrics["test"],
        "trial": exported.path.rpartition("/")[2],
        "decision": on_model["decision"],
        "calibration": metrics["calibration"],
        "baselines": metrics["baselines"],
        "differences": metrics["differences"],
    }
    return {**(answer(results, config) or on_model), **results, "exported": own}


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
        arm["sources"] = {name: _test_metrics(arm_terms(ledger, chosen, name)) for name in sources}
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
