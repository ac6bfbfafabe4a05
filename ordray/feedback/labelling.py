"""The whole way to training labels: a share for each pair, a label drawn from it, and the pairs that are kept."""

from dataclasses import dataclass

import numpy as np

from ordray import hashing
from ordray.config import Config
from ordray.config.schema import Labels
from ordray.errors import UserError
from ordray.feedback.origins import Part, training_parts
from ordray.feedback.scales import auto_temperature, nearest_labels, oracle_share, sample_labels
from ordray.feedback.ties import largest_size, pick_tied
from ordray.feedback.training_votes import training_votes
from ordray.feedback.votes import aggregate
from ordray.pairs.schema import Pairs


def temperature_of(config: Config, margin: np.ndarray, fit_on: np.ndarray) -> float:
    given = config.oracle.temperature
    return auto_temperature(margin[fit_on & np.isfinite(margin)]) if given == "auto" else given


def shares_of(config: Config, pairs: Pairs, oracle_margin: np.ndarray, fit_on: np.ndarray) -> np.ndarray:
    """Each pair's share of people who prefer A, or NaN. Whatever is fitted is fitted on the pairs in `fit_on`."""
    shares = np.full(len(pairs), np.nan)
    for part in training_parts(config, pairs):
        margin, fitted = oracle_margin[part.rows], fit_on[part.rows]
        if part.origin == "oracle":
            shares[part.rows] = oracle_share(margin, temperature_of(config, margin, fitted))
            continue
        voted = _aggregated(part, part.config.labels.aggregate, fitted)
        # A tied ratio takes the ties that people gave, and makes none by sampling.
        shares[part.rows] = voted if config.labels.tied_ratio is None else (np.sign(voted - 0.5) + 1) / 2
    return shares


def tied_by_another(config: Config, pairs: Pairs, fit_on: np.ndarray) -> np.ndarray:
    """Marks the pairs to which `labels.drop_ties_by` gives no side."""
    tied = np.zeros(len(pairs), bool)
    for part in training_parts(config, pairs):
        if (how := part.config.labels.drop_ties_by) and part.origin != "oracle":
            tied[part.rows] = ~(np.abs(_aggregated(part, how, fit_on[part.rows]) - 0.5) > 0)
    return tied


def _aggregated(part: Part, how: str, fit_on: np.ndarray) -> np.ndarray:
    config = part.config
    votes = training_votes(config, part.pairs, part.origin, fit_on, needs_levels=how not in ("mean", "single"))
    return aggregate(votes, part.pairs, how, seed=config.seed, prior=config.labels.prior, fit_on=fit_on)


def is_drawn(labels: Labels) -> bool:
    return labels.scale != "soft" or labels.tied_ratio is not None


def draw_labels(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """(pairs, epochs), or one column for all epochs."""
    columns = {"share": shares, "key": pairs.key, "flipped": pairs.flipped}
    return draw(columns, config.labels, config.seed, epochs) if is_drawn(config.labels) else shares[:, None]


def draw(columns: dict[str, np.ndarray], labels: Labels, seed: int, epochs: int) -> np.ndarray:
    """Labels for rows of `share`, `key` and `flipped`: a column for each epoch that has its own."""
    scale = labels.scale if labels.tied_ratio is None else "3-level"
    share, keys, flipped = columns["share"], columns["key"], columns["flipped"]
    if labels.rounding == "nearest":
        return nearest_labels(share, scale)[:, None]
    drawn = [
        sample_labels(share, scale, keys=keys, flipped=flipped, seed=seed, draws=labels.draws, epoch=epoch)
        for epoch in range(epochs if labels.resample else 1)
    ]
    return np.stack(drawn, axis=1)


@dataclass(frozen=True)
class Selection:
    rows: np.ndarray
    left_out: dict[str, int]
    """Numbers of pairs, by reason."""


def usable(labels: np.ndarray, drop_ties: bool, also_tied: np.ndarray | bool = False) -> Selection:
    known = ~np.isnan(labels)
    tied = ((labels == 0.5) & drop_ties) | (known & also_tied)
    return Selection(np.flatnonzero(known & ~tied), {"no_label": int((~known).sum()), "tie": int(tied.sum())})


def _most(labels: np.ndarray, settings: Labels) -> int:
    """The largest training set that these usable labels can fill."""
    return len(labels) if settings.tied_ratio is None else largest_size(labels, settings.tied_ratio)


def pick(labels: np.ndarray, keys: np.ndarray, settings: Labels, seed: int) -> np.ndarray:
    """Which of these usable labels make the training set."""
    size = settings.train_size or _most(labels, settings)
    if settings.tied_ratio is not None:
        return pick_tied(labels, keys, seed, settings.tied_ratio, max(size, 1))
    if size > len(labels):
        raise UserError(f"labels.train_size is {size}, but the largest size possible is {len(labels)}. Lower it.")
    return np.sort(hashing.uniform(keys, seed, "train size").argsort()[:size])


def histogram(labels: np.ndarray) -> list[int]:
    """How many labels are nearest to each of 0, 0.1, ..., 1."""
    return np.bincount(np.rint(10 * labels[~np.isnan(labels)]).astype(int), minlength=11).tolist()
