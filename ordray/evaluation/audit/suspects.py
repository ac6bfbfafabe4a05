"""The labels that a linear head doubts most, when each pair is predicted by a head that never saw its group."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordray import hashing
from ordray.cache.corpus import Corpus
from ordray.data.turns import plain, shortened
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.evaluation.audit.results import Suspect, Suspects
from ordray.metrics.paired import FEWEST_GROUPS, Difference, Terms, compare
from ordray.metrics.quality import Targets, metric_values

_FOLDS = 5
_SHOWN = 50
_SHOWN_CHARACTERS = 1500


class Features(NamedTuple):
    values: np.ndarray
    """A frozen model's features of each sequence, shape (sequences, size)."""
    sides: np.ndarray
    """The indices into `values` of each pair's responses A and B, shape (pairs, 2)."""
    groups: np.ndarray
    """The name of each pair's group."""


def find_suspects(
    corpus: Corpus, votes: Votes, features: Features, most: int, seed: int
) -> tuple[Suspects, list[Suspect]]:
    """Return a summary, and up to `most` pairs whose label is probably wrong, the most doubtful first.

    A linear head on frozen `features` predicts each pair's margin (A's score minus B's) by cross-validation. A label,
    `share`, is the pair's mean vote for A. No pair is listed unless the head detectably beats a coin.
    """
    pairs = corpus.pairs
    all_targets = Targets.of_votes(votes, len(pairs)).weighted(pairs.weight)
    # The features of a pair that the model trained on vouch for its label, right or wrong.
    rows = np.setdiff1d(np.flatnonzero(~np.isnan(all_targets.share)), np.flatnonzero(pairs.trained_on))
    if not len(rows):
        raise UserError("model.name has trained on all of these pairs. For audit.suspects, name a model that has not.")
    targets = all_targets[rows]  # the arrays below follow `rows` too
    group_keys = hashing.keys_of(features.groups[rows])
    margin = _cross_validated_margins(features, rows, targets, fold=_folds(group_keys, seed))
    against_coin = _against_coin(margin, rows, targets, group_keys)

    suspects = []
    if against_coin.verdict == "better":
        doubt = (1 - 2 * targets.share) * margin  # above 0 where the head and the label favour opposite sides
        listed = np.argsort(-doubt, kind="stable")[:most]
        listed = listed[doubt[listed] > 0]
        suspects = _describe(corpus, votes, rows[listed], labels=targets.share[listed], margins=margin[listed])
    summary = Suspects(
        accuracy=metric_values(margin, targets, calibration=1)["accuracy"],
        against_coin=against_coin,
        listed=len(suspects),
        shown=[_with_short_texts(suspect) for suspect in suspects[:_SHOWN]],
    )
    return summary, suspects


def margins_from_other_batches(
    features: Features, pairs: Pairs, votes: Votes, batch: np.ndarray, learn: np.ndarray
) -> np.ndarray:
    """Return the margin of each vote's pair, from a head fitted to the votes in the mask `learn` of other batches."""
    from ordray.training.head_solver import held_out_margins  # imports torch

    # A batch's votes on a pair make one label, which weighs as many as they are.
    _, first, cell = np.unique(votes.pair * (batch.max() + 1) + batch, return_index=True, return_inverse=True)
    share = np.bincount(cell, weights=votes.value) / np.bincount(cell)
    weight = np.bincount(cell, weights=learn)
    sides = features.sides[votes.pair[first]]
    by_penalty = held_out_margins(features.values, sides, share, weight, fold=batch[first] % _FOLDS)
    margin = np.median(by_penalty, axis=0)[cell]  # to choose a penalty by these votes would prejudge them
    margin[np.isin(votes.pair, np.flatnonzero(pairs.trained_on))] = 0  # which takes no side, and so does not count
    return margin


def _folds(group_keys: np.ndarray, seed: int) -> np.ndarray:
    """Deal the groups into folds in a seeded order, and return each pair's fold. Raise UserError if they are few."""
    keys, group = np.unique(group_keys, return_inverse=True)
    if len(keys) < FEWEST_GROUPS:
        raise UserError(
            f"audit.suspects needs labels in {FEWEST_GROUPS} groups, and there are {len(keys)}. Add prompts."
        )
    place_in_shuffle = hashing.uniform(keys, seed, "folds").argsort().argsort()
    return place_in_shuffle[group] % _FOLDS


def _cross_validated_margins(features: Features, rows: np.ndarray, targets: Targets, fold: np.ndarray) -> np.ndarray:
    """Return the margin of each of `rows` from a head fitted on the other folds, under the penalty that does best."""
    from ordray.training.head_solver import held_out_margins  # imports torch

    by_penalty = held_out_margins(features.values, features.sides[rows], targets.share, targets.weight, fold)
    return min(by_penalty, key=lambda margin: metric_values(margin, targets, calibration=1)["cross_entropy"] or 0)


def _against_coin(margin: np.ndarray, rows: np.ndarray, targets: Targets, group_keys: np.ndarray) -> Difference:
    """Return the cross-entropy of the margins minus a coin's, paired on the same pairs."""
    coin = Terms.of(0, rows, group_keys, 0 * margin, targets, 1)["cross_entropy"]
    head = Terms.of(0, rows, group_keys, margin, targets, 1)["cross_entropy"]
    return compare({"head": (coin, head)}, lower_is_better=True, fewest_seeds=1)["head"]


def _describe(corpus: Corpus, votes: Votes, rows: np.ndarray, labels: np.ndarray, margins: np.ndarray) -> list[Suspect]:
    """Return the pairs at `rows` as rows of suspects.csv. `labels` and the head's `margins` have an entry for each."""
    votes_text = _votes_as_text(votes.where(np.isin(votes.pair, rows)))
    return [
        Suspect(
            id=corpus.pairs.id[row],
            label=float(label),
            predicted=float(expit(margin)),
            votes=votes_text[row],
            prompt=plain(texts["prompt"]),
            response_a=plain(texts["response_a"]),
            response_b=plain(texts["response_b"]),
        )
        for row, label, margin, texts in zip(rows, labels, margins, corpus.turns(rows), strict=True)
    ]


def _with_short_texts(suspect: Suspect) -> Suspect:
    return replace(
        suspect,
        prompt=shortened(suspect.prompt, _SHOWN_CHARACTERS),
        response_a=shortened(suspect.response_a, _SHOWN_CHARACTERS),
        response_b=shortened(suspect.response_b, _SHOWN_CHARACTERS),
    )


def _votes_as_text(votes: Votes) -> dict[int, str]:
    """Return each pair's votes as `rater: value`, or as the value alone where the rater has no name."""
    cast = defaultdict(list)
    for pair, rater, value in zip(votes.pair, votes.rater, votes.value, strict=True):
        name = f"{votes.raters[rater]}: " if rater >= 0 else ""
        cast[pair].append(f"{name}{value:.3g}")
    return {pair: "; ".join(texts) for pair, texts in cast.items()}
