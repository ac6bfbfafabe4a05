"""The votes that training labels are made of."""

import numpy as np

from ordray import hashing
from ordray.config import Config
from ordray.feedback.model_raters import as_training_votes, people_votes
from ordray.feedback.votes import without_raters
from ordray.pairs.schema import Pairs, Votes


def training_votes(config: Config, pairs: Pairs, source: str, fit_on: np.ndarray, needs_levels: bool) -> Votes:
    """`source` is `votes` or `given`. Whatever is picked or fitted, is so among the pairs in `fit_on`."""
    labels, every = config.labels, pairs.votes if source == "votes" else pairs.given
    assert every is not None
    votes = without_raters(every, labels.exclude_raters)
    of_models, people = votes.where(votes.by_model), votes.where(~votes.by_model)
    if every.by_model.all() and (given := people_votes(pairs)) is not None:
        people = given
    if labels.votes_per_pair:
        people = _fewer(people, pairs, labels.votes_per_pair, config.seed)
    to_calibrate = people.where(fit_on[people.pair])
    if labels.people_pairs is not None:
        voted = np.unique(to_calibrate.pair)
        kept = voted[hashing.uniform(pairs.key[voted], config.seed, "people pairs").argsort()[: labels.people_pairs]]
        people = people.where(np.isin(people.pair, kept))
        to_calibrate = people if labels.people_pairs else to_calibrate
    if labels.judge == "ignore" or not len(of_models):
        return people
    of_models = as_training_votes(of_models, to_calibrate, config, needs_levels)
    return Votes.join([people, of_models])


def _fewer(votes: Votes, pairs: Pairs, most: int, seed: int) -> Votes:
    """The same for any order of the rows and of the sides. A smaller number keeps a part of what a larger keeps."""
    votes = votes.where(
        np.lexsort((np.where(pairs.flipped[votes.pair], -votes.value, votes.value), votes.rater, votes.pair))
    )
    place = np.arange(len(votes)) - np.searchsorted(votes.pair, votes.pair)
    draw = hashing.uniform(pairs.key[votes.pair] + place.astype(np.uint64), seed, "votes per pair")
    return votes.where(np.lexsort((draw, votes.pair))[place < most])
