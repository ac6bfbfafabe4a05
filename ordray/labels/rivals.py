"""Pairs that have several kinds of label (votes, scores, the file's own), and where those contradict each other."""

from typing import NamedTuple

import numpy as np

from ordray.data.types import Pairs, Votes

_MAX_OVERRULED = 0.01
_MAX_DISAGREEMENT = 0.1


class Overruled(NamedTuple):
    """A file whose scores contradict its own labels."""

    name: str
    rows: np.ndarray
    """Indices of the pairs that it labels."""
    against: int
    """The number of those whose scores prefer the other side."""


def overruled_files(pairs: Pairs) -> list[Overruled]:
    """Return the files whose scores prefer the other side than their labels do, on over 1% of the labelled pairs.

    Equal scores prefer neither side. A pair with votes is labelled by those, so its scores overrule nothing.
    """
    given = pairs.given
    if given is None:
        return []
    is_against = (given.value - 0.5) * pairs.given_margin[given.pair] < 0  # false without scores
    if pairs.votes is not None:
        is_against &= ~np.isin(given.pair, pairs.votes.pair)
    if not is_against.any():
        return []
    overruled = []
    for index in np.unique(given.file[is_against]):
        in_file = given.file == index
        rows = np.unique(given.pair[in_file])
        against = len(np.unique(given.pair[in_file & is_against]))
        if against > _MAX_OVERRULED * len(rows):
            overruled.append(Overruled(given.files[index].name, rows, against))
    return overruled


def disagreements(pairs: Pairs) -> list[str]:
    """Return a warning for the labels, and the scores, if they prefer the other side than the votes on over a tenth."""
    assert pairs.votes is not None
    by_votes = _net_preference(pairs.votes, len(pairs))
    rivals = {("oracle", "scores"): pairs.given_margin}
    if pairs.given is not None and not pairs.votes.by_model.all():  # beside a judge's votes, they are trained on too
        rivals["given", "labels"] = _net_preference(pairs.given, len(pairs))
    opening = f"In {pairs.source[0]}, training" if len(pairs.source) else "Training"

    warnings = []
    for (origin, noun), by_rival in rivals.items():
        agreement = np.sign(by_votes * by_rival)
        against = int((agreement < 0).sum())
        decisive = int((np.abs(agreement) > 0).sum())
        if against > _MAX_DISAGREEMENT * decisive:
            warnings.append(
                f"{opening} labels come from the votes, and the {noun} disagree on {against:,} of {decisive:,} pairs. "
                f"To train on the {noun}, set labels.source={origin}."
            )
    return warnings


def _net_preference(votes: Votes, n_pairs: int) -> np.ndarray:
    """Return each pair's sum of (vote - 0.5): above 0 where A is preferred, and 0 without votes."""
    return np.bincount(votes.pair, weights=votes.value - 0.5, minlength=n_pairs).round(9)
