"""Stopping trials that are behind their rivals."""

from collections import defaultdict

import numpy as np

from ordray.metrics.quality import METRICS
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.trial import Trial


class MedianRule:
    """A trial is behind if it is worse than the median of at least two others of its arm and seed at the same progress.

    Each arm's first setting is never stopped, so every arm has one that finishes on all seeds.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._losses: dict[tuple[str, int, float], dict[str, float]] = defaultdict(dict)

    def is_behind(self, trial: Trial, progress: float, value: float) -> bool:
        """Also notes the trial's validation metric, at this share of its steps."""
        if not 0 < progress < 1:
            return False
        losses = self._losses[trial.arm, trial.seed, round(progress, 1)]
        losses[trial.name] = loss = METRICS[self._ledger.metric].as_loss(value)
        others = [other for name, other in losses.items() if name != trial.name]
        first = next(other for other in self._ledger.trials.values() if other.arm == trial.arm)
        return trial.point != first.point and len(others) >= 2 and bool(loss > np.median(others))
