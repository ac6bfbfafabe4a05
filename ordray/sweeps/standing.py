"""Where a sweep stands while trials remain. It reads validation only, so that watching it cannot bias a verdict."""

import datetime
from collections import Counter

from ordray import storage
from ordray.documents import to_json
from ordray.evaluation.sweep_results import Failure, Leader, Unfinished
from ordray.metrics.quality import METRICS
from ordray.outputs.details import write_csv
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.plan import Plan
from ordray.sweeps.summary import training_cost, trial_counts, trial_rows


def write_standing(plan: Plan, ledger: Ledger, seconds_left: float | None) -> Unfinished:
    """Write summary.json and trials.csv of a sweep that has not finished, and return the summary."""
    standing = unfinished(plan, ledger, seconds_left)
    storage.write_json(ledger.output / File.SUMMARY, to_json(standing))
    write_csv(ledger.output / File.TRIALS_TABLE, trial_rows(ledger, chosen={}))
    return standing


def unfinished(plan: Plan, ledger: Ledger, seconds_left: float | None) -> Unfinished:
    """Return each arm's leading setting, with the leading arm first. An arm with no finished trial is left out."""
    leading = []
    for arm in plan.arms:
        contenders = _contenders(ledger, arm)
        if contenders:
            losses = [_loss(ledger, trials) for trials in _on_shared_seeds(contenders)]
            leading.append(contenders[losses.index(min(losses))])
    ranked = sorted(_on_shared_seeds(leading), key=lambda trials: _loss(ledger, trials))
    counts = trial_counts(ledger)
    return Unfinished(
        metric=ledger.metric,
        arms=[_leader(ledger, trials) for trials in ranked],
        trials=counts | {"waiting": max(plan.size - sum(counts.values()), 0)},
        failures=[Failure(trial=name, cause=cause) for name, cause in ledger.failures.items()],
        cost=training_cost(ledger),
        seconds_left=seconds_left,
        written=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    )


def _contenders(ledger: Ledger, arm: str) -> list[Chosen]:
    """Return the finished trials of each of the arm's settings that can still win.

    Those are the settings with the most trials that have finished or may yet. The others were dropped from a race,
    were stopped early, or failed.
    """
    alive: dict[str, Chosen] = {}
    for trial in ledger.trials.values():
        if trial.arm == arm and ledger.status(trial) in ("finished", "waiting"):
            alive.setdefault(repr(trial.point), {})[trial.seed] = trial

    begun = []
    for trials in alive.values():
        measured = {seed: trial for seed, trial in trials.items() if ledger.value([trial]) is not None}
        if measured:
            begun.append((len(trials), measured))
    most_seeds = max((seeds for seeds, _ in begun), default=0)
    return [measured for seeds, measured in begun if seeds == most_seeds]


def _on_shared_seeds(rivals: list[Chosen]) -> list[Chosen]:
    """Cut each rival's trials down to the seeds that all rivals have, if there are any."""
    seeds = Counter(seed for trials in rivals for seed in trials)
    shared = [seed for seed, count in seeds.items() if count == len(rivals)]
    if not shared:
        return rivals
    return [{seed: trials[seed] for seed in shared} for trials in rivals]


def _loss(ledger: Ledger, trials: Chosen) -> float:
    return METRICS[ledger.metric].as_loss(_value(ledger, trials))


def _value(ledger: Ledger, trials: Chosen) -> float:
    value = ledger.value(list(trials.values()))
    assert value is not None  # contenders hold only trials that have one
    return value


def _leader(ledger: Ledger, trials: Chosen) -> Leader:
    trial = next(iter(trials.values()))
    return Leader(name=trial.arm, settings=trial.point, seeds=list(trials), validation=_value(ledger, trials))
