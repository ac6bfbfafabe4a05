"""Votes of raters that are models: separating them from people's votes, and calibrating them on those."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from ordray.config import Config
from ordray.data.types import Pairs, Votes
from ordray.labels.scales import MOST_OPTIONS, exact_ties, nearest_labels, rounded
from ordray.labels.votes import mean_by_rater
from ordray.metrics.quality import Targets, fit_calibration

_MAX_CONFIDENCE = 0.999
_MAX_CALIBRATION_FACTOR = 20
_MIN_CALIBRATION_PAIRS = 10


def people_votes(pairs: Pairs) -> Votes | None:
    """Return the votes cast by people or, if there are none, the file's labels (None if it has none either)."""
    if pairs.votes is None or pairs.votes.by_model.all():
        return pairs.given
    return pairs.votes.where(~pairs.votes.by_model) if pairs.votes.models else pairs.votes


def as_training_votes(votes: Votes, people: Votes | None, config: Config, needs_levels: bool) -> Votes:
    """Reduce models' votes to one for each model and pair, hardened or calibrated as `labels.judge` says.

    `people` holds the votes to calibrate on. With `needs_levels`, votes are rounded to the model's scale instead of
    calibrated.
    """
    means = mean_by_rater(votes)
    values = exact_ties(means.value)
    for rater in np.unique(means.rater):
        rows = means.rater == rater
        if config.labels.judge == "hard":
            values[rows] = nearest_labels(values[rows], "binary")
        elif needs_levels:
            values_used = np.unique(rounded(votes.value[votes.rater == rater]))
            fallback_scale = [0, *values_used, 1] if len(values_used) <= MOST_OPTIONS else config.judge.scale
            values[rows] = nearest_labels(values[rows], votes.scales.get(votes.raters[rater], fallback_scale))
        elif config.labels.judge == "calibrated" and people is not None:
            values[rows] = _calibrated(means.pair[rows], values[rows], people)
    return replace(means, value=values, swapped=np.zeros(len(means), bool))


def _calibrated(pair: np.ndarray, values: np.ndarray, people: Votes) -> np.ndarray:
    """Scale the log-odds of a model's votes by the factor that best predicts people's votes on the same pairs.

    There is no offset, since which response is A means nothing. With too few common pairs, the votes are unchanged.
    """
    count, total = (np.bincount(people.pair, by, pair.max() + 1)[pair] for by in (None, people.value))
    overlap = count > 0
    if overlap.sum() < _MIN_CALIBRATION_PAIRS:
        return values
    log_odds = logit(np.clip(values, 1 - _MAX_CONFIDENCE, _MAX_CONFIDENCE))
    targets = Targets.of_shares(total[overlap] / count[overlap])
    factor = fit_calibration(log_odds[overlap], targets, most=_MAX_CALIBRATION_FACTOR)
    return exact_ties(expit(factor * log_odds))
