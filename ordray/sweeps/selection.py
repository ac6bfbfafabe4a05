"""Choosing each arm's setting, and the best arm, on validation alone."""

import numpy as np

from ordray.errors import RunError
from ordray.metrics.quality import METRICS
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan
from ordray.sweeps.trial import Trial

Chosen = dict[int, Trial]
"""By seed."""


def choose(plan: Plan, ledger: Ledger, fixed_split: bool) -> dict[str, Chosen]:
    """By arm. One with no finished trial is left out."""
    chosen = {}
    for arm in plan.arms:
        by_point: dict[str, Chosen] = {}
        for trial in ledger.trials.values():
            if trial.arm == arm and ledger.status(trial) == "finished":
                by_point.setdefault(repr(trial.point), {})[trial.seed] = trial
        if not by_point:
            continue
        if not fixed_split:  # one seed's validation is another's test, so each chooses alone
            rivals = {seed: [[trials[seed]] for trials in by_point.values() if seed in trials] for seed in plan.seeds}
            chosen[arm] = {seed: each[_best(ledger, each)][0] for seed, each in rivals.items() if each}
        else:
            most = max(map(len, by_point.values()))
            whole = [trials for trials in by_point.values() if len(trials) == most]
            chosen[arm] = whole[_best(ledger, [list(trials.values()) for trials in whole])]
    if not chosen:
        raise RunError(f"Every trial failed. The first cause: {next(iter(ledger.failures.values()))}")
    return chosen


def best_arm(plan: Plan, ledger: Ledger, chosen: dict[str, Chosen]) -> str:
    """By mean validation metric, on the seeds that all arms share."""
    shared = [seed for seed in plan.seeds if all(seed in trials for trials in chosen.values())]
    return list(chosen)[_best(ledger, [[trials[seed] for seed in shared or trials] for trials in chosen.values()])]


def _best(ledger: Ledger, rivals: list[list[Trial]]) -> int:
    as_loss = METRICS[ledger.metric].as_loss
    return int(np.argmin([np.inf if value is None else as_loss(value) for value in map(ledger.value, rivals)]))
