"""Votes of raters that are models: separating them from people's votes, and calibrating them on those."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from ordray.config import Config
from ordray.data.types import Pairs, Votes
from ordray.labels.scales import MOST_OPTIONS, Scale, nearest_labels, snap_near_ties, without_float_error
from ordray.labels.votes import mean_by_rater
from ordray.metrics.quality import Targets, fit_calibration

_MAX_CONFIDENCE = 0.999
_MAX_CALIBRATION_FACTOR = 20
_MIN_CALIBRATION_PAIRS = 10


def people_votes(pairs: Pairs) -> Votes | None:
    """Return the votes cast by people or, if there are none, the file's labels (None if it has none either)."""
    if pairs.votes is None or pairs.votes.by_model.all():
        return pairs.given
    if not pairs.votes.models:
        return pairs.votes
    return pairs.votes.where(~pairs.votes.by_model)


def as_training_votes(votes: Votes, people: Votes, config: Config, *, needs_levels: bool) -> Votes:
    """Return one vote for each model and pair: the mean of its `votes`, converted as `labels.judge` says.

    `hard` rounds the mean to a side, and `calibrated` rescales it to predict the votes in `people`. A caller that
    `needs_levels` takes only discrete votes, so the mean is rounded to the scale that the model voted on instead of
    being calibrated.
    """
    means = mean_by_rater(votes)
    values = snap_near_ties(means.value)
    for rater in np.unique(means.rater):
        rows = means.rater == rater
        if config.labels.judge == "hard":
            values[rows] = nearest_labels(values[rows], "binary")
        elif needs_levels:
            values[rows] = nearest_labels(values[rows], _scale_of(votes, rater, config))
        elif config.labels.judge == "calibrated":
            values[rows] = _calibrated(means.pair[rows], values[rows], people)
    return replace(means, value=values, swapped=np.zeros(len(means), bool))


def _scale_of(votes: Votes, rater: int, config: Config) -> Scale:
    """Return the scale that a model voted on: the one on record, else the values that it used, else `judge.scale`."""
    name = votes.raters[rater]
    if name in votes.scales:
        return votes.scales[name]
    values_used = np.unique(without_float_error(votes.value[votes.rater == rater]))
    if len(values_used) <= MOST_OPTIONS:
        return [0, *values_used, 1]
    return config.judge.scale


def _calibrated(pair: np.ndarray, values: np.ndarray, people: Votes) -> np.ndarray:
    """Scale the log-odds of a model's votes by the factor that best predicts people's votes on the same pairs.

    There is no offset, since which response is A means nothing. With too few common pairs, the votes are unchanged.
    """
    n_pairs = pair.max() + 1
    count = np.bincount(people.pair, minlength=n_pairs)[pair]
    total = np.bincount(people.pair, weights=people.value, minlength=n_pairs)[pair]
    overlap = count > 0
    if overlap.sum() < _MIN_CALIBRATION_PAIRS:
        return values
    log_odds = logit(np.clip(values, 1 - _MAX_CONFIDENCE, _MAX_CONFIDENCE))
    targets = Targets.of_shares(total[overlap] / count[overlap])
    factor = fit_calibration(log_odds[overlap], targets, most=_MAX_CALIBRATION_FACTOR)
    return snap_near_ties(expit(factor * log_odds))
