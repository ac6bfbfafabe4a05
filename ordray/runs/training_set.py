"""The pairs that a run trains on, with their labels, and those that it holds out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ordray.config import Config
from ordray.errors import UserError
from ordray.feedback import labelling, origins
from ordray.feedback.levels import LevelVotes, level_votes
from ordray.feedback.training_votes import training_votes
from ordray.metrics.quality import Targets
from ordray.pairs.schema import SPLITS, Pairs, Votes
from ordray.pairs.splits import Splitter
from ordray.runs.inputs import Inputs
from ordray.runs.prepared import Prepared

Draw = Callable[[Pairs, np.ndarray, Config, int], np.ndarray]
"""`labelling.draw_labels`, or the same on the cluster."""


@dataclass(frozen=True)
class TrainingSet:
    rows: np.ndarray
    labels: np.ndarray
    """(pairs, epochs), or one column for all epochs."""
    left_out: dict[str, int]
    """Numbers of pairs, by reason."""
    votes: LevelVotes | None = None
    """For a loss that models them."""


@dataclass(frozen=True)
class HeldOutSet:
    split: np.ndarray
    """Of every pair, as an index into SPLITS."""
    targets: Targets
    """Of every pair."""
    rows: np.ndarray
    """Of the held-out pairs that have a target."""

    @property
    def validation(self) -> np.ndarray:
        return self.rows[self.split[self.rows] == SPLITS.index("validation")]

    @property
    def in_training(self) -> np.ndarray:
        return self.split == SPLITS.index("train")


def held_out_set(prepared: Prepared, seed: int) -> HeldOutSet:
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
    sides = prepared.tokens(config).sides[0]
    identical = sides[:, 0] == sides[:, 1]
    return _labelled(prepared.inputs.pairs, prepared.splitter, config, prepared.oracle_margin(config), identical, draw)


def check_training_set(inputs: Inputs, config: Config) -> None:
    """Find what mistakes can be found before a cluster is started: all in labels that no model has to make."""
    inputs.splitter.split(config.seed)
    if not (config.oracle.model and "oracle" in origins.label_origin(config, inputs.pairs)):
        pairs = inputs.pairs
        _labelled(pairs, inputs.splitter, config, pairs.given_margin, np.zeros(len(pairs), bool), labelling.draw_labels)


def source_weights(config: Config, pairs: Pairs) -> np.ndarray:
    """For each pair, the weight of its entry in `data.sources`, or 1."""
    weights = np.ones(len(pairs))
    for name, source in config.data.sources.items():
        weights[pairs.source == name] = source.weight
    return weights


def _labelled(
    pairs: Pairs, splitter: Splitter, config: Config, margin: np.ndarray, identical: np.ndarray, draw: Draw
) -> TrainingSet:
    """`margin` is the oracle's; `identical` marks the pairs whose sides have the same tokens."""
    settings, loss = config.labels, config.loss
    training = splitter.split(config.seed) == SPLITS.index("train")
    shares = labelling.shares_of(config, pairs, margin, training)
    labels = draw(pairs, np.where(training, shares, np.nan), config, config.train.epochs)
    weighted = source_weights(config, pairs) > 0
    rows = np.flatnonzero(training & weighted & ~identical)
    # Where each epoch has its own ties, those that the loss ignores stay, and cost nothing.
    drop_ties = settings.drop_ties or (loss.ignores_ties and not settings.resample)
    kept = labelling.usable(labels[rows, 0], drop_ties, labelling.tied_by_another(config, pairs, training)[rows])
    rows, left_out = rows[kept.rows], {"identical": int((training & weighted & identical).sum())} | kept.left_out
    if config.data.sources:
        left_out["zero_weight"] = int((training & ~weighted).sum())
    if not len(rows):
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
        raise UserError(
            f"The train split is empty: every pair was left out ({reasons}). "
            "Raise data.max_length if they are identical; otherwise change `labels`, or the sources' weights."
        )
    if loss.needs_three_levels and not np.isin(labels[rows], (0, 0.5, 1)).all():
        raise UserError(f"loss.name={loss.name} needs labels of 0, 0.5 and 1 only. Set labels.scale=3-level.")
    picked = rows[labelling.pick(labels[rows, 0], pairs.key[rows], settings, config.seed)]
    if loss.length_control and (pairs.length_a == pairs.length_b)[picked].all():
        raise UserError("loss.length_control has nothing to learn: the sides of every pair are equally long. Unset it.")
    votes = (
        level_votes(_modelled(config, pairs, labels[:, 0], training), picked, loss.name)
        if loss.reads_each_vote
        else None
    )
    return TrainingSet(picked, labels[picked], left_out | {"not_picked": len(rows) - len(picked)}, votes)


def _modelled(config: Config, pairs: Pairs, labels: np.ndarray, training: np.ndarray) -> Votes:
    """The votes themselves; or, where `labels` asks for something else to be made of them, each label as one."""
    found = []
    for rows, part, origin, own in origins.training_parts(config, pairs):
        if origin != "oracle" and own.labels.aggregate == "mean" and not labelling.is_drawn(own.labels):
            votes = training_votes(own, part, origin, training[rows], needs_levels=True)
            found.append(replace(votes, pair=rows[votes.pair]))
        else:
            found.append(Votes(rows, labels[rows], np.full(len(rows), -1), np.zeros(len(rows), bool)))
    return Votes.join(found)
