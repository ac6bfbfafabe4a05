"""The votes that training labels are made from, once the `labels` settings have chosen and converted them."""

import numpy as np

from ordray import hashing
from ordray.data.types import Pairs, Votes
from ordray.labels.model_raters import as_training_votes
from ordray.labels.origins import Part
from ordray.labels.votes import without_raters


def training_votes(part: Part, fit_on: np.ndarray, *, needs_levels: bool) -> Votes:
    """Return the votes to train on, for a part of the data that is labelled by votes or by its file's own labels.

    The votes of judges (raters that are models) are calibrated on people's votes in `fit_on`, the mask of training
    pairs. With `needs_levels` they are rounded to a discrete scale instead.
    """
    config = part.config
    settings = config.labels
    all_votes = part.pairs.votes if part.origin == "votes" else part.pairs.given
    assert all_votes is not None
    votes = without_raters(all_votes, settings.exclude_raters)
    by_models = votes.where(votes.by_model)
    by_people = votes.where(~votes.by_model)
    if all_votes.by_model.any() and part.pairs.given is not None:
        # Beside a judge's votes, the file's labels stand for people on the pairs that no person voted on.
        has_peoples_votes = np.isin(part.pairs.given.pair, all_votes.pair[~all_votes.by_model])
        by_people = Votes.join([by_people, part.pairs.given.where(~has_peoples_votes)])

    if settings.votes_per_pair:
        by_people = _limit_votes_per_pair(by_people, part.pairs, settings.votes_per_pair, config.seed)
    to_calibrate_on = by_people.where(fit_on[by_people.pair])
    if settings.people_pairs is not None:  # only so many training pairs keep people's votes
        by_people = _limit_pairs(to_calibrate_on, part.pairs, settings.people_pairs, config.seed)
        if settings.people_pairs > 0:  # at 0 no person's vote is trained on, but they all still calibrate the judges
            to_calibrate_on = by_people

    if settings.judge == "ignore" or not len(by_models):
        return by_people
    by_models = as_training_votes(by_models, to_calibrate_on, config, needs_levels=needs_levels)
    return Votes.join([by_people, by_models])


def _limit_pairs(votes: Votes, pairs: Pairs, limit: int, seed: int) -> Votes:
    """Keep the votes on a seeded sample of at most `limit` of the pairs that have any."""
    voted = np.unique(votes.pair)
    shuffled = voted[hashing.uniform(pairs.key[voted], seed, "people pairs").argsort()]
    return votes.where(np.isin(votes.pair, shuffled[:limit]))


def _limit_votes_per_pair(votes: Votes, pairs: Pairs, limit: int, seed: int) -> Votes:
    """Keep a seeded sample of at most `limit` votes on each pair.

    The sample does not depend on the order of the rows or of the sides. A smaller limit keeps a subset of what a larger
    one keeps.
    """
    oriented_value = np.where(pairs.flipped[votes.pair], -votes.value, votes.value)
    votes = votes.where(np.lexsort((oriented_value, votes.rater, votes.pair)))  # by pair, then rater, then value
    place_in_pair = np.arange(len(votes)) - np.searchsorted(votes.pair, votes.pair)
    vote_keys = pairs.key[votes.pair] + place_in_pair.astype(np.uint64)
    random_number = hashing.uniform(vote_keys, seed, "votes per pair")
    shuffled_within_pairs = np.lexsort((random_number, votes.pair))
    return votes.where(shuffled_within_pairs[place_in_pair < limit])
