"""Training labels: compute a share for each pair, draw a label from it, and select the pairs to train on."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from ordray import hashing
from ordray.config import Config
from ordray.config.schema import Aggregate, Labels
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.labels.origins import Part, training_parts
from ordray.labels.scales import auto_temperature, nearest_labels, oracle_share, sample_labels
from ordray.labels.training_votes import training_votes
from ordray.labels.votes import aggregate


def oracle_temperature(config: Config, margin: np.ndarray, fit_on: np.ndarray) -> float:
    """Return `oracle.temperature`; if that is `auto`, fit it on the finite margins in the mask `fit_on`."""
    if config.oracle.temperature != "auto":
        return config.oracle.temperature
    is_scored = np.isfinite(margin)
    if fit_on.any():  # else these few pairs are all held out, and no training label depends on them
        is_scored &= fit_on
    return auto_temperature(margin[is_scored])


def compute_shares(config: Config, pairs: Pairs, oracle_margin: np.ndarray, fit_on: np.ndarray) -> np.ndarray:
    """Return each pair's share of people who prefer A, or NaN. All fitting uses only the pairs in the mask `fit_on`."""
    shares = np.full(len(pairs), np.nan)
    for part in training_parts(config, pairs):
        if part.origin == "oracle":
            margin = oracle_margin[part.rows]
            temperature = oracle_temperature(config, margin, fit_on[part.rows])
            shares[part.rows] = oracle_share(margin, temperature)
        else:
            vote_shares = _aggregate_part(part, part.config.labels.aggregate, fit_on[part.rows])
            if config.labels.tied_ratio is not None:
                # Snap to 0, 0.5 or 1, so that ties come from people and never from sampling.
                vote_shares = (np.sign(vote_shares - 0.5) + 1) / 2
            shares[part.rows] = vote_shares
    return shares


def drop_ties_mask(config: Config, pairs: Pairs, fit_on: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs to which the aggregate named by `labels.drop_ties_by` gives 0.5 or no share."""
    tied = np.zeros(len(pairs), bool)
    for part in training_parts(config, pairs):
        how = part.config.labels.drop_ties_by
        if how and part.origin != "oracle":
            shares = _aggregate_part(part, how, fit_on[part.rows])
            tied[part.rows] = (shares == 0.5) | np.isnan(shares)
    return tied


def _aggregate_part(part: Part, how: Aggregate, fit_on: np.ndarray) -> np.ndarray:
    """Return the share of each of the part's pairs, from its training votes and the aggregate named `how`."""
    config = part.config
    votes = training_votes(part, fit_on, needs_levels=how not in ("mean", "single"))
    return aggregate(votes, part.pairs, how, seed=config.seed, prior=config.labels.prior, fit_on=fit_on)


def votes_to_model(config: Config, pairs: Pairs, labels: np.ndarray, fit_on: np.ndarray) -> Votes:
    """Return the votes for a loss that models single votes, given each pair's label and the mask of training pairs.

    These are the raters' own votes where the label is their plain mean. Otherwise each label counts as one vote.
    """
    votes_of_parts = []
    for part in training_parts(config, pairs):
        settings = part.config.labels
        averages_votes = part.origin != "oracle" and settings.aggregate == "mean"  # an oracle gives scores, not votes
        if averages_votes and not is_drawn(settings):  # a drawn label is the mean, sampled or rounded onto a scale
            votes = training_votes(part, fit_on[part.rows], needs_levels=True)
            votes = replace(votes, pair=part.rows[votes.pair])  # from an index into the part to one into all pairs
        else:
            no_rater = np.full(len(part.rows), -1)
            not_swapped = np.zeros(len(part.rows), bool)
            votes = Votes(pair=part.rows, value=labels[part.rows], rater=no_rater, swapped=not_swapped)
        votes_of_parts.append(votes)
    return Votes.join(votes_of_parts)


def is_drawn(labels: Labels) -> bool:
    """Return whether labels are sampled or rounded onto a scale, rather than being the shares themselves."""
    return labels.scale != "soft" or labels.tied_ratio is not None


def draw_labels(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """Return the labels for these shares, shape (pairs, epochs), or (pairs, 1) if all epochs use the same labels."""
    if not is_drawn(config.labels):
        return shares[:, None]
    columns = {"share": shares, "key": pairs.key, "flipped": pairs.flipped}
    return draw(columns, config.labels, config.seed, epochs)


def draw(columns: dict[str, np.ndarray], labels: Labels, seed: int, epochs: int) -> np.ndarray:
    """Turn each pair's `share`, the fraction of people who prefer A, into a label on the configured scale.

    The columns `key` (a hash of the pair) and `flipped` (A sorts after B) make a random draw independent of the order
    of rows and sides. The result has shape (rows, epochs) if each epoch draws anew, else (rows, 1).
    """
    scale = labels.scale if labels.tied_ratio is None else "3-level"  # a set ratio of ties needs the labels 0, 0.5, 1
    share = columns["share"]
    if labels.rounding == "nearest":
        return nearest_labels(share, scale)[:, None]
    if not labels.resample:
        epochs = 1
    keys = columns["key"]
    flipped = columns["flipped"]
    drawn = [
        sample_labels(share, scale, keys=keys, flipped=flipped, seed=seed, draws=labels.draws, epoch=epoch)
        for epoch in range(epochs)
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
    left_out = {"no_label": int((~known).sum()), "tie": int(tied.sum())}
    return Selection(rows=np.flatnonzero(known & ~tied), left_out=left_out)


def pick(labels: np.ndarray, keys: np.ndarray, settings: Labels, seed: int) -> np.ndarray:
    """Return the sorted indices of a seeded sample of the labels that meets `labels.train_size` and `tied_ratio`."""
    if settings.tied_ratio is not None:
        size = settings.train_size or largest_size(labels, settings.tied_ratio)
        return pick_tied(labels, keys, seed, settings.tied_ratio, max(size, 1))
    size = settings.train_size or len(labels)
    if size > len(labels):
        raise UserError(f"labels.train_size is {size}, but the largest size possible is {len(labels)}. Lower it.")
    shuffled = hashing.uniform(keys, seed, "train size").argsort()
    return np.sort(shuffled[:size])


def histogram(labels: np.ndarray) -> list[int]:
    """Count the labels nearest to each of 0, 0.1, ..., 1, ignoring NaN."""
    return np.bincount(np.rint(10 * labels[~np.isnan(labels)]).astype(int), minlength=11).tolist()


def largest_size(labels: np.ndarray, ratio: float) -> int:
    """Return the most pairs that can be picked so that `ratio` of them, to the nearest pair, are ties."""
    ties, others = _ties_and_others(labels)
    if (ratio > 0 and not len(ties)) or (ratio < 1 and not len(others)):
        return 0

    def too_large(size: int) -> bool:
        ties_needed = round(ratio * size)
        return ties_needed > len(ties) or size - ties_needed > len(others)

    sizes = range(len(ties) + len(others) + 1)
    first_too_large = bisect_left(sizes, True, key=too_large)
    return first_too_large - 1


def pick_tied(labels: np.ndarray, keys: np.ndarray, seed: int, ratio: float, size: int) -> np.ndarray:
    """Return the sorted indices of `size` pairs, `ratio` of them ties.

    For one seed, every ratio takes from the front of the same two shuffled lists, the ties and the other pairs.
    """
    order = np.argsort(hashing.uniform(keys, seed, "tied ratio"), kind="stable")
    ties, others = _ties_and_others(labels[order])
    largest = largest_size(labels, ratio)
    if not 0 < size <= largest:
        fix = "Lower labels.train_size, or change labels.tied_ratio." if largest else "Change labels.tied_ratio."
        asked = f", not {size}" if size else ""
        raise UserError(
            f"The training labels hold {len(ties)} ties and {len(others)} others, so with a tied ratio of {ratio:g} "
            f"the largest possible size is {largest}{asked}. {fix}"
        )
    n_ties = round(ratio * size)
    picked = np.concatenate([ties[:n_ties], others[: size - n_ties]])
    return np.sort(order[picked])


def _ties_and_others(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the labels that are 0.5, and those of the labels that favour a side."""
    return np.flatnonzero(labels == 0.5), np.flatnonzero((labels < 0.5) | (labels > 0.5))  # NaN is neither
