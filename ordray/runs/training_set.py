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
    targets = prepared.targets(split == SPLITS.index("train"))
    rows = np.flatnonzero((split != SPLITS.index("train")) & ~np.isnan(targets.share))
    for name in SPLITS[1:]:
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
    return _select_and_label(prepared.inputs.pairs, prepared.splitter, config, margin, identical, draw)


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
    inputs.splitter.split(config.seed)
    if not (config.oracle.model and "oracle" in origins.label_origin(config, inputs.pairs)):
        pairs = inputs.pairs
        identical = np.zeros(len(pairs), bool)  # not known before tokenising
        _select_and_label(pairs, inputs.splitter, config, pairs.given_margin, identical, labelling.draw_labels)


def source_weights(config: Config, pairs: Pairs) -> np.ndarray:
    """Return each pair's weight from its entry in `data.sources`, or 1 if it has none."""
    weights = np.ones(len(pairs))
    for name, source in config.data.sources.items():
        weights[pairs.source == name] = source.weight
    return weights


def _select_and_label(
    pairs: Pairs, splitter: Splitter, config: Config, margin: np.ndarray, identical: np.ndarray, draw: Draw
) -> TrainingSet:
    """Draw labels for the train split, drop unusable pairs, and pick as many as the config asks for.

    `margin` is the oracle's. `identical` is true for the pairs whose sides have the same tokens. Raise UserError if no
    pair remains or the loss cannot use the labels.
    """
    settings, loss, objective = config.labels, config.loss, _objective(config)
    training = splitter.split(config.seed) == SPLITS.index("train")
    shares = labelling.compute_shares(config, pairs, margin, training)
    labels = draw(pairs, np.where(training, shares, np.nan), config, config.train.epochs)
    weighted = source_weights(config, pairs) > 0
    rows = np.flatnonzero(training & weighted & ~identical)
    # With labels.resample each epoch has different ties, so ties that the loss ignores are kept; they add no loss.
    drop_ties = settings.drop_ties or (objective.ignores_ties and not settings.resample)
    kept = labelling.usable(labels[rows, 0], drop_ties, labelling.drop_ties_mask(config, pairs, training)[rows])
    rows = rows[kept.rows]
    left_out = {"identical": int((training & weighted & identical).sum())} | kept.left_out
    if config.data.sources:
        left_out["zero_weight"] = int((training & ~weighted).sum())
    if not len(rows):
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
        raise UserError(
            f"The train split is empty: every pair was left out ({reasons}). "
            "Raise data.max_length if they are identical; otherwise change `labels`, or the sources' weights."
        )
    objective.check_labels(labels[rows])
    picked = rows[splitter.share_of(training & weighted, settings.train_share, config.seed)[rows]]
    if not len(picked):
        raise UserError(f"labels.train_share={settings.train_share:g} leaves no pair to train on. Raise it.")
    picked = picked[labelling.pick(labels[picked, 0], pairs.key[picked], settings, config.seed)]
    if loss.length_control and (pairs.length_a == pairs.length_b)[picked].all():
        raise UserError("loss.length_control has nothing to learn: the sides of every pair are equally long. Unset it.")
    votes = None
    if objective.check_votes:
        votes = level_votes(labelling.votes_to_model(config, pairs, labels[:, 0], training), picked, loss.name)
        objective.check_votes(votes)
    return TrainingSet(picked, labels[picked], left_out | {"not_picked": len(rows) - len(picked)}, votes)
