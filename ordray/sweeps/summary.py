"""A sweep's results, computed from the chosen trials: each arm's test metrics, and the paired differences."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ordray.config import Config
from ordray.config.schema import MetricName
from ordray.data.types import Pairs
from ordray.documents import from_json
from ordray.evaluation.results import RunMetrics
from ordray.evaluation.sweep_decision import decide_on_export, decide_on_labels
from ordray.evaluation.sweep_results import Arm, Baseline, Cost, Exported, Failure, Summary
from ordray.metrics.paired import Differences, OverSeeds, compare_all, summarise
from ordray.metrics.quality import METRICS
from ordray.outputs import migrate
from ordray.outputs.folder import Folder
from ordray.reporting.words.decision import on_labels, on_model
from ordray.reporting.words.sweep import arm_warnings, headline, sweep_warnings
from ordray.reporting.words.sweep_answer import on_sweep
from ordray.sweeps.effects import effects, runner_up
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.questions import label_curve, source_effects
from ordray.sweeps.sets import TEST_SPLIT, best_of_n_curves, set_scores
from ordray.sweeps.terms import ByMetric, arm_terms, baseline_terms


def summary(config: Config, pairs: Pairs, ledger: Ledger, chosen: dict[str, Chosen], best: str) -> Summary:
    """Build the contents of summary.json. The first arm in `chosen` is the one that the others are compared with.

    An arm is one of the sweep's configurations, and `chosen` has its best trial for each seed. The ledger reads the
    trials' results, and `terms` are an arm's metrics for each test pair.
    """
    first, *others = chosen
    terms = {arm: arm_terms(ledger, trials) for arm, trials in chosen.items()}
    from_first = compare_all({arm: (terms[first], terms[arm]) for arm in others})
    curves = best_of_n_curves(ledger, chosen)
    sets = set_scores(ledger, chosen, curves)
    arms = {}
    for arm, trials in chosen.items():
        on_test = _arm_summary(ledger, trials, terms[arm], from_first.get(arm))
        arms[arm] = replace(on_test, sets=sets[arm], selection=curves[arm].get(TEST_SPLIT))
    of_keys = effects(config.sweep.space, ledger, list(chosen))
    results = Summary(
        finished=True,
        best=best,
        baseline=first,
        metric=ledger.metric,
        warnings=sweep_warnings(config.sweep, list(arms.values()), arms[best], of_keys or {}),
        arms=list(arms.values()),
        baselines=_baselines(ledger, chosen[best], terms[best]),
        trials=trial_counts(ledger),
        failures=[Failure(trial=name, cause=cause) for name, cause in ledger.failures.items()],
        effects=of_keys,
        runner_up=runner_up(ledger, chosen[best], terms[best]),
        cost=training_cost(ledger),
        source_effects=source_effects(config, ledger, chosen, pairs) or None,
        label_curve=label_curve(config, ledger, chosen, pairs),
    )
    intended_baseline = next(iter(config.sweep.named_arms))  # it is not `first` if none of its trials finished
    results = replace(results, verdict=headline(results, intended_baseline))
    answer = on_sweep(results, config)
    if answer is None:
        return results
    return replace(results, decision=answer.decision, next=answer.next)


def with_decision(results: Summary, config: Config, trial: Folder) -> Summary:
    """Add to a sweep's summary the results of the exported `trial`, and end its decision with whether to use that.

    If the sweep varies a data source's weight or the amount of labels, the decision opens with advice about that.
    """
    metrics = from_json(RunMetrics, migrate.metrics(trial))
    if results.generations:
        metrics = replace(metrics, generations=results.generations)
    finding = decide_on_export(results, metrics)
    on_export = on_model(finding, metrics, config, model=str(config.output))  # in words, with the command to run next
    exported = Exported(
        test=metrics.held_out.test,
        trial=trial.path.rpartition("/")[2],
        decision=on_export.decision,
        calibration=metrics.held_out.calibration,
        baselines=metrics.held_out.baselines,
        differences=metrics.held_out.differences,
    )
    answer = results.decision
    next_command = on_export.next
    finding_on_labels = decide_on_labels(results)
    if finding_on_labels:
        advice = on_labels(finding_on_labels, config)
        answer = advice.decision
        next_command = advice.next
    decision = " ".join(filter(None, [answer, on_export.decision]))
    return replace(results, decision=decision, next=next_command, exported=exported)


def _baselines(ledger: Ledger, best_trials: Chosen, best_terms: ByMetric) -> list[Baseline]:
    """Measure the baselines on the best arm's test pairs. Each difference is the baseline's result minus that arm's."""
    terms = baseline_terms(ledger, best_trials)
    differences = compare_all({name: (best_terms, terms[name]) for name in terms})
    return [Baseline(name=name, test=_test_metrics(terms[name]), difference=differences[name]) for name in terms]


def _test_metrics(terms: ByMetric) -> dict[MetricName, OverSeeds]:
    """Reduce per-pair terms to each metric's mean, standard deviation and interval over seeds."""
    return {metric: summarise(terms[metric]) for metric in METRICS}


def _arm_summary(ledger: Ledger, chosen: Chosen, terms: ByMetric, difference: Differences | None) -> Arm:
    """Build an arm's results on the test pairs. If its seeds chose different points, it shows the most common one.

    `chosen` is the arm's best trial for each seed, and a point is a trial's values from `sweep.space`. `terms` are the
    arm's metrics for each test pair, and `difference` is from the first arm.
    """
    trials = list(chosen.values())
    runs = [ledger.metrics(trial) for trial in trials]
    points = [trial.point for trial in trials]
    commonest_point = max(points, key=points.count)
    sources = runs[0].sources or {}
    tested_sources = [name for name, source in sources.items() if source.test.pairs]
    return Arm(
        name=trials[0].arm,
        settings=trials[0].arm_settings | commonest_point,
        seeds=list(chosen),
        trials=[trial.name for trial in trials],
        training_pairs=round(np.mean([run.training.pairs for run in runs])),
        validation=ledger.value(trials),
        test=_test_metrics(terms),
        sets={},
        warnings=arm_warnings(runs),
        difference=difference,
        sources={name: _test_metrics(arm_terms(ledger, chosen, name)) for name in tested_sources} or None,
    )


def training_cost(ledger: Ledger) -> Cost:
    speeds = [ledger.metrics(trial).speed for trial in ledger.trials.values() if ledger.status(trial) == "finished"]
    return Cost(seconds=sum(speed.seconds for speed in speeds), tokens=sum(speed.tokens for speed in speeds))


def trial_counts(ledger: Ledger) -> dict[str, int]:
    """Return the number of trials that ended in each way."""
    statuses = Counter[str](map(ledger.status, ledger.trials.values()))
    return {status: statuses[status] for status in ("finished", "stopped", "failed")}


def trial_rows(ledger: Ledger, chosen: dict[str, Chosen]) -> list[dict[str, object]]:
    """Return the rows of trials.csv: each trial's settings and status, and its metrics if it finished.

    Test results are left out until trials have been chosen, which is when the sweep has finished.
    """
    picked = {trial.name for trials in chosen.values() for trial in trials.values()}
    rows = []
    for name, trial in ledger.trials.items():
        status = ledger.status(trial)
        row = trial.row | {"status": status, "chosen": name in picked, "cause": ledger.failures.get(name)}
        if status == "finished":
            row |= _metric_cells(ledger.metrics(trial), with_test=bool(chosen))
        rows.append(row)
    return rows


def _metric_cells(run: RunMetrics, with_test: bool) -> dict[str, object]:
    validation = run.held_out.splits["validation"]
    cells: dict[str, object] = {f"validation.{metric}": validation.value(metric) for metric in METRICS}
    if with_test:
        cells |= {f"test.{metric}": run.held_out.test.value(metric) for metric in METRICS}
        cells |= {f"sets.{name}": result.score for name, result in run.sets.items()}
    cells["calibration"] = run.held_out.calibration
    cells["training_pairs"] = run.training.pairs
    cells["seconds"] = run.speed.seconds
    return cells
