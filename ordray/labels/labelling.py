"""Training labels: compute a share for each pair, draw a label from it, and select the pairs to train on."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from ordray import hashing
from ordray.config import Config
from ordray.config.schema import Aggregate, Labels
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.labels.model_raters import as_training_votes, people_votes
from ordray.labels.origins import Part, training_parts
from ordray.labels.scales import auto_temperature, nearest_labels, oracle_share, sample_labels
from ordray.labels.votes import aggregate, without_raters


def oracle_temperature(config: Config, margin: np.ndarray, fit_on: np.ndarray) -> float:
    """Return `oracle.temperature`; if that is `auto`, fit it on the finite margins in the mask `fit_on`."""
    setting = config.oracle.temperature
    return auto_temperature(margin[fit_on & np.isfinite(margin)]) if setting == "auto" else setting


def compute_shares(config: Config, pairs: Pairs, oracle_margin: np.ndarray, fit_on: np.ndarray) -> np.ndarray:
    """Return each pair's share of people who prefer A, or NaN. All fitting uses only the pairs in the mask `fit_on`."""
    shares = np.full(len(pairs), np.nan)
    for part in training_parts(config, pairs):
        margin, fitted = oracle_margin[part.rows], fit_on[part.rows]
        if part.origin == "oracle":
            shares[part.rows] = oracle_share(margin, oracle_temperature(config, margin, fitted))
            continue
        vote_shares = _aggregate_part(part, part.config.labels.aggregate, fitted)
        # With labels.tied_ratio, shares snap to 0, 0.5 or 1, so that ties come from people and never from sampling.
        shares[part.rows] = vote_shares if config.labels.tied_ratio is None else (np.sign(vote_shares - 0.5) + 1) / 2
    return shares


def drop_ties_mask(config: Config, pairs: Pairs, fit_on: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs to which the aggregate named by `labels.drop_ties_by` gives 0.5 or no share."""
    tied = np.zeros(len(pairs), bool)
    for part in training_parts(config, pairs):
        if (how := part.config.labels.drop_ties_by) and part.origin != "oracle":
            tied[part.rows] = ~(np.abs(_aggregate_part(part, how, fit_on[part.rows]) - 0.5) > 0)
    return tied


def _aggregate_part(part: Part, how: Aggregate, fit_on: np.ndarray) -> np.ndarray:
    """Return the share of each of the part's pairs, from its training votes and the aggregate named `how`."""
    config = part.config
    votes = training_votes(config, part.pairs, part.origin, fit_on, needs_levels=how not in ("mean", "single"))
    return aggregate(votes, part.pairs, how, seed=config.seed, prior=config.labels.prior, fit_on=fit_on)


def is_drawn(labels: Labels) -> bool:
    """Return whether labels are sampled or rounded onto a scale, rather than being the shares themselves."""
    return labels.scale != "soft" or labels.tied_ratio is not None


def draw_labels(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """Return the labels for these shares, shape (pairs, epochs), or (pairs, 1) if all epochs use the same labels."""
    columns = {"share": shares, "key": pairs.key, "flipped": pairs.flipped}
    return draw(columns, config.labels, config.seed, epochs) if is_drawn(config.labels) else shares[:, None]


def draw(columns: dict[str, np.ndarray], labels: Labels, seed: int, epochs: int) -> np.ndarray:
    """Sample or round labels for a batch with the columns `share`, `key` and `flipped`.

    The result has shape (rows, epochs) if labels are resampled for each epoch, else (rows, 1).
    """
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
    """Indices of the labels that can be trained on."""
    left_out: dict[str, int]
    """Number of pairs left out, by reason."""


def usable(labels: np.ndarray, drop_ties: bool, also_tied: np.ndarray | bool = False) -> Selection:
    """Select the labels that are not NaN, not in the mask `also_tied` and, with `drop_ties`, not 0.5."""
    known = ~np.isnan(labels)
    tied = ((labels == 0.5) & drop_ties) | (known & also_tied)
    return Selection(np.flatnonzero(known & ~tied), {"no_label": int((~known).sum()), "tie": int(tied.sum())})


def _max_train_size(labels: np.ndarray, settings: Labels) -> int:
    """Return the size of the largest training set that these usable labels can fill."""
    return len(labels) if settings.tied_ratio is None else largest_size(labels, settings.tied_ratio)


def pick(labels: np.ndarray, keys: np.ndarray, settings: Labels, seed: int) -> np.ndarray:
    """Return the sorted indices of a seeded sample of the labels that meets `labels.train_size` and `tied_ratio`."""
    size = settings.train_size or _max_train_size(labels, settings)
    if settings.tied_ratio is not None:
        return pick_tied(labels, keys, seed, settings.tied_ratio, max(size, 1))
    if size > len(labels):
        raise UserError(f"labels.train_size is {size}, but the largest size possible is {len(labels)}. Lower it.")
    return np.sort(hashing.uniform(keys, seed, "train size").argsort()[:size])


def histogram(labels: np.ndarray) -> list[int]:
    """Count the labels nearest to each of 0, 0.1, ..., 1, ignoring NaN."""
    return np.bincount(np.rint(10 * labels[~np.isnan(labels)]).astype(int), minlength=11).tolist()


def largest_size(labels: np.ndarray, ratio: float) -> int:
    """Return the most pairs that can be picked so that `ratio` of them, to the nearest pair, are ties."""
    ties, others = (len(kind) for kind in _ties_and_others(labels))
    if (ratio > 0 and not ties) or (ratio < 1 and not others):
        return 0

    def too_large(size: int) -> bool:
        return round(ratio * size) > ties or size - round(ratio * size) > others

    return bisect_left(range(ties + others + 1), True, key=too_large) - 1


def pick_tied(labels: np.ndarray, keys: np.ndarray, seed: int, ratio: float, size: int) -> np.ndarray:
    """Return the sorted indices of `size` pairs, `ratio` of them ties.

    For one seed, every ratio takes from the front of the same two shuffled lists, the ties and the other pairs.
    """
    order = np.argsort(hashing.uniform(keys, seed, "tied ratio"), kind="stable")
    ties, others = _ties_and_others(labels[order])
    largest = largest_size(labels, ratio)
    if not 0 < size <= largest:
        fix = "Lower labels.train_size, or change labels.tied_ratio." if largest else "Change labels.tied_ratio."
        raise UserError(
            f"The training labels hold {len(ties)} ties and {len(others)} others, so with a tied ratio of {ratio:g} "
            f"the largest possible size is {largest}{f', not {size}' if size else ''}. {fix}"
        )
    tied = round(ratio * size)
    return np.sort(order[np.concatenate([ties[:tied], others[: size - tied]])])


def _ties_and_others(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the labels that are 0.5, and those of the labels that favour a side."""
    return np.flatnonzero(labels == 0.5), np.flatnonzero((labels < 0.5) | (labels > 0.5))  # NaN is neither


def training_votes(config: Config, pairs: Pairs, origin: str, fit_on: np.ndarray, needs_levels: bool) -> Votes:
    """Return the votes to train on: people's and models', filtered and converted as the `labels` settings say.

    `origin` is `votes` or `given`. `labels.people_pairs` picks, and judges are calibrated, only among the pairs in the
    mask `fit_on`. `needs_levels` rounds models' votes to a discrete scale.
    """
    labels = config.labels
    all_votes = pairs.votes if origin == "votes" else pairs.given
    assert all_votes is not None
    votes = without_raters(all_votes, labels.exclude_raters)
    model_votes, people = votes.where(votes.by_model), votes.where(~votes.by_model)
    if all_votes.by_model.all() and (file_labels := people_votes(pairs)) is not None:
        people = file_labels
    if labels.votes_per_pair:
        people = _limit_votes_per_pair(people, pairs, labels.votes_per_pair, config.seed)
    calibration_votes = people.where(fit_on[people.pair])
    if labels.people_pairs is not None:
        voted = np.unique(calibration_votes.pair)
        kept = voted[hashing.uniform(pairs.key[voted], config.seed, "people pairs").argsort()[: labels.people_pairs]]
        people = people.where(np.isin(people.pair, kept))
        calibration_votes = people if labels.people_pairs else calibration_votes
    if labels.judge == "ignore" or not len(model_votes):
        return people
    model_votes = as_training_votes(model_votes, calibration_votes, config, needs_levels)
    return Votes.join([people, model_votes])


def _limit_votes_per_pair(votes: Votes, pairs: Pairs, limit: int, seed: int) -> Votes:
    """Keep a seeded sample of at most `limit` votes on each pair.

    The sample does not depend on the order of the rows or of the sides. A smaller limit keeps a subset of what a larger
    one keeps.
    """
    oriented_value = np.where(pairs.flipped[votes.pair], -votes.value, votes.value)
    votes = votes.where(np.lexsort((oriented_value, votes.rater, votes.pair)))
    rank = np.arange(len(votes)) - np.searchsorted(votes.pair, votes.pair)
    random_number = hashing.uniform(pairs.key[votes.pair] + rank.astype(np.uint64), seed, "votes per pair")
    return votes.where(np.lexsort((random_number, votes.pair))[rank < limit])
