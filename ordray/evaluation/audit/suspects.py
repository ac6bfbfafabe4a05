"""The labels that a linear head doubts most, when each pair is predicted by a head that never saw its group."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordray import hashing
from ordray.cache.corpus import Corpus
from ordray.data.turns import plain
from ordray.data.types import Votes
from ordray.errors import UserError
from ordray.evaluation.audit.findings import Suspect, Suspects
from ordray.metrics.paired import FEWEST_GROUPS, Terms, compare
from ordray.metrics.quality import Targets, metric_values

_FOLDS = 5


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
    """Return how well the head predicts the labels, and up to `most` pairs whose label it contradicts, worst first.

    Doubt is the head's margin against the label's side, times the label's strength. No pair is listed unless the head
    detectably beats a coin.
    """
    from ordray.training.head_solver import held_out_margins  # imports torch

    pairs = corpus.pairs
    targets = Targets.of_votes(votes, len(pairs)).weighted(pairs.weight)
    rows = np.flatnonzero(~np.isnan(targets.share))
    targets = targets[rows]
    group_keys = hashing.keys_of(features.groups[rows])
    keys, group = np.unique(group_keys, return_inverse=True)
    if len(keys) < FEWEST_GROUPS:
        raise UserError(
            f"audit.suspects needs labels in {FEWEST_GROUPS} groups, and there are {len(keys)}. Add prompts."
        )
    fold = (hashing.uniform(keys, seed, "folds").argsort().argsort() % _FOLDS)[group]
    by_penalty = held_out_margins(features.values, features.sides[rows], targets.share, targets.weight, fold)
    margin = min(by_penalty, key=lambda margin: metric_values(margin, targets, 1)["cross_entropy"] or 0)
    coin, head = (Terms.of(0, rows, group_keys, guess, targets, 1)["cross_entropy"] for guess in (0 * margin, margin))
    against_coin = compare({"": (coin, head)}, lower_is_better=True, fewest_seeds=1)[""]

    doubt = (1 - 2 * targets.share) * margin
    listed = np.argsort(-doubt, kind="stable")[: most if against_coin["verdict"] == "better" else 0]
    listed = listed[doubt[listed] > 0]
    cast = _votes_as_text(votes.where(np.isin(votes.pair, rows[listed])))
    suspects = [
        Suspect(
            id=pairs.id[rows[index]],
            label=float(targets.share[index]),
            predicted=float(expit(margin[index])),
            votes=cast[rows[index]],
            prompt=plain(pair["prompt"]),
            response_a=plain(pair["response_a"]),
            response_b=plain(pair["response_b"]),
        )
        for index, pair in zip(listed, corpus.turns(rows[listed]), strict=True)
    ]
    accuracy = metric_values(margin, targets, 1)["accuracy"]
    return Suspects(accuracy=accuracy, against_coin=against_coin, listed=len(suspects), shown=[]), suspects


def _votes_as_text(votes: Votes) -> dict[int, str]:
    """Return each pair's votes as `rater: value`, or as the value alone where the rater has no name."""
    cast = defaultdict(list)
    for pair, rater, value in zip(votes.pair, votes.rater, votes.value, strict=True):
        cast[pair].append(f"{votes.raters[rater]}: {value:.3g}" if rater >= 0 else f"{value:.3g}")
    return {pair: "; ".join(texts) for pair, texts in cast.items()}
