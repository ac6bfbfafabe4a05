"""The pairs that a run trains on, with their labels, and those that it holds out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ordray.config import Config
from ordray.config.rules import check_training
from ordray.data.splits import Splitter
from ordray.data.types import SPLITS, Pairs
from ordray.errors import UserError
from ordray.labels import labelling, origins
from ordray.labels.votes import LevelVotes, level_votes
from ordray.metrics.quality import Targets
from ordray.runs.inputs import Inputs
from ordray.runs.oracle import with_oracle_temperature
from ordray.runs.prepared import Prepared

if TYPE_CHECKING:
    from ordray.training.objectives import Objective

Draw = Callable[[Pairs, np.ndarray, Config, int], np.ndarray]
"""A function that draws labels: `labelling.draw_labels`, or its equivalent on the cluster."""


@dataclass(frozen=True)
class TrainingSet:
    rows: np.ndarray
    """Indices of the training pairs among all pairs."""
    labels: np.ndarray
    """The labels, shape (pairs, epochs), or (pairs, 1) if all epochs use the same."""
    left_out: dict[str, int]
    """The number of pairs that were left out, by reason."""
    votes: LevelVotes | None = None
    """The individual votes, for a loss that models them."""


@dataclass(frozen=True)
class HeldOutSet:
    split: np.ndarray
    """The split of every pair, as an index into SPLITS."""
    targets: Targets
    """The target of every pair, training pairs included."""
    rows: np.ndarray
    """Indices of the held-out pairs that have a target."""

    @property
    def validation(self) -> np.ndarray:
        """Return the indices of the validation pairs that have a target."""
        return self.rows[self.split[self.rows] == SPLITS.index("validation")]

    @property
    def in_training(self) -> np.ndarray:
        """Return a mask over all pairs that is true for the train split."""
        return self.split == SPLITS.index("train")


def held_out_set(prepared: Prepared, seed: int) -> HeldOutSet:
    """Split the pairs by this seed and compute their targets. Raise UserError if validation or test has none."""
    split = prepared.splitter.split(seed)
    in_training = split == SPLITS.index("train")
    targets = prepared.targets(fit_on=in_training)
    has_target = ~np.isnan(targets.share)
    rows = np.flatnonzero(~in_training & has_target)
    for name in ("validation", "test"):
        if not (split[rows] == SPLITS.index(name)).any():
            raise UserError(
                f"The {name} split of seed {seed} is empty: none of its pairs has a target. Raise data.{name}."
            )
    return HeldOutSet(split, targets, rows)


def training_set(prepared: Prepared, config: Config, draw: Draw = labelling.draw_labels) -> TrainingSet:
    """Select and label the training pairs, leaving out those whose two sides have the same tokens."""
    sides = prepared.tokens(config).sides[0]
    identical = sides[:, 0] == sides[:, 1]
    margin = prepared.oracle_margin(config)
    calibrated = with_oracle_temperature(config, prepared.inputs.oracles)
    return _select_and_label(prepared.inputs.pairs, prepared.splitter, calibrated, margin, identical, draw)


def check_training_config(config: Config) -> None:
    """Raise `UserError` if settings for training cannot go together, or with `loss.name`."""
    check_training(config)
    objective = _objective(config)
    if objective.check_votes and config.labels.resample:
        raise UserError(f"loss.name={config.loss.name} models votes that stay the same. Leave labels.resample unset.")
    objective.check_config(config)


def _objective(config: Config) -> "Objective":
    from ordray.training.objectives import OBJECTIVES  # imports torch, which most commands never need

    return OBJECTIVES[config.loss.name]


def check_training_set(inputs: Inputs, config: Config) -> None:
    """Raise UserError for mistakes that show without a cluster: in the split, and in labels that no model makes."""
    pairs = inputs.pairs
    inputs.splitter.split(config.seed)  # raises if the pairs cannot be split
    with_oracle_temperature(config, inputs.oracles)  # raises if the oracle makes no labels
    if config.oracle.model and "oracle" in origins.label_origin(config, pairs):
        return
    identical = np.zeros(len(pairs), bool)  # not known before tokenising
    _select_and_label(pairs, inputs.splitter, config, pairs.given_margin, identical, labelling.draw_labels)


def source_weights(config: Config, pairs: Pairs) -> np.ndarray:
    """Return each pair's factor on the loss: the weight of its entry in `data.sources`, times any from its file."""
    weights = pairs.source_weight.copy()
    for name, source in config.data.sources.items():
        weights[pairs.source == name] *= source.weight
    return weights


def _select_and_label(
    pairs: Pairs, splitter: Splitter, config: Config, margin: np.ndarray, identical: np.ndarray, draw: Draw
) -> TrainingSet:
    """Draw labels for the train split, drop unusable pairs, and pick as many as the config asks for.

    A pair's label is drawn from its share, the probability that A is the better. `margin` is the oracle's score of A
    minus that of B. `identical` is true for the pairs whose sides have the same tokens. Raise UserError if no pair
    remains or the loss cannot use the labels.
    """
    objective = _objective(config)
    in_training = splitter.split(config.seed) == SPLITS.index("train")
    shares = labelling.compute_shares(config, pairs, margin, in_training)
    training_shares = np.where(in_training, shares, np.nan)
    labels = draw(pairs, training_shares, config, config.train.epochs)  # (pairs, epochs), or (pairs, 1) if all alike
    first_epoch_labels = labels[:, 0]

    has_weight = source_weights(config, pairs) > 0
    usable, left_out = _usable_rows(config, pairs, first_epoch_labels, in_training, has_weight, identical)
    objective.check_labels(labels[usable])

    # Of the usable pairs, keep the fraction `labels.train_share`, and then meet `train_size` and `tied_ratio`.
    in_fraction = splitter.share_of(in_training & has_weight, config.labels.train_share, config.seed)
    candidates = usable[in_fraction[usable]]
    if len(candidates) == 0:
        raise UserError(f"labels.train_share={config.labels.train_share:g} leaves no pair to train on. Raise it.")
    # Edits come on top of `train_size`, which would otherwise drop most of them. A tied ratio is of all the pairs.
    is_on_top = pairs.is_training_only[candidates] & (config.labels.tied_ratio is None)
    others = candidates[~is_on_top]
    chosen = labelling.pick(first_epoch_labels[others], pairs.key[others], config.labels, config.seed)
    picked = np.union1d(others[chosen], candidates[is_on_top])
    left_out["not_picked"] = len(usable) - len(picked)
    if config.loss.length_control and (pairs.length_a == pairs.length_b)[picked].all():
        raise UserError("loss.length_control has nothing to learn: the sides of every pair are equally long. Unset it.")

    votes = None
    if objective.check_votes:  # only a loss that learns from each rater's own vote has this check
        all_votes = labelling.votes_to_model(config, pairs, first_epoch_labels, in_training)
        votes = level_votes(all_votes, picked, config.loss.name)
        objective.check_votes(votes)
    return TrainingSet(picked, labels[picked], left_out, votes)


def _usable_rows(
    config: Config,
    pairs: Pairs,
    labels: np.ndarray,
    in_training: np.ndarray,
    has_weight: np.ndarray,
    identical: np.ndarray,
) -> tuple[np.ndarray, dict[str, int]]:
    """Return the indices of the train split's pairs that can be learned from, and the count of the others by reason.

    Each array has one entry for every pair, and the last three are masks. Raise UserError if no pair remains.
    """
    rows = np.flatnonzero(in_training & has_weight & ~identical)
    # With labels.resample each epoch has different ties, so ties that the loss ignores are kept; they add no loss.
    drop_ties = config.labels.drop_ties or (_objective(config).ignores_ties and not config.labels.resample)
    tied_by_votes = labelling.drop_ties_mask(config, pairs, in_training)  # ties according to `labels.drop_ties_by`
    kept = labelling.usable(labels[rows], drop_ties, also_tied=tied_by_votes[rows])
    rows = rows[kept.rows]

    left_out = {"identical": int((in_training & has_weight & identical).sum())} | kept.left_out
    if config.data.sources or not has_weight.all():
        left_out["zero_weight"] = int((in_training & ~has_weight).sum())
    if len(rows) == 0:
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
        raise UserError(
            f"The train split is empty: every pair was left out ({reasons}). "
            "Raise data.max_length if they are identical; otherwise change `labels`, or the sources' weights."
        )
    return rows, left_out
