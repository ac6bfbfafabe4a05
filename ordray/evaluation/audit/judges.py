"""The raters that are models: how far each agrees with people, and its biases."""

from dataclasses import dataclass

import numpy as np

from ordray.data.types import Pairs, Votes
from ordray.evaluation.audit.agreement import first_side, longer_side, sides
from ordray.evaluation.audit.jackknife import ratio
from ordray.labels.model_raters import people_votes
from ordray.labels.votes import mean_by_rater
from ordray.metrics.figure import Figure


@dataclass(frozen=True, kw_only=True)
class ModelRater:
    rater: str
    pairs: int
    with_people: Figure
    """Rate at which the model takes the same side as a person, where both take one."""
    among_people: Figure
    """Rate at which two people take the same side, on the pairs that the model judged."""
    first_side: Figure
    longer_side: Figure
    changes_mind: Figure
    """Fraction of the pairs seen in both orders on which the model's side changed."""


def model_rater_table(pairs: Pairs, cluster: np.ndarray) -> list[ModelRater]:
    """Return a row for each model that voted, with its agreement with people and its biases.

    `cluster` gives each pair's cluster, the unit that confidence intervals treat as independent.
    """
    votes = pairs.votes
    if votes is None:
        return []
    people = people_votes(pairs)
    if people:
        people_for_a, people_for_b = sides(mean_by_rater(people), len(pairs))
    else:
        people_for_a, people_for_b = np.zeros((2, len(pairs)))
    n_people = people_for_a + people_for_b
    # For each pair: the sum, over its people, of the fraction of the other people who took the same side.
    people_alike = (people_for_a * (people_for_a - 1) + people_for_b * (people_for_b - 1)) / np.maximum(n_people - 1, 1)

    rows = []
    for rater in np.unique(votes.rater[votes.by_model]):
        model_votes = votes.where(votes.rater == rater)
        one_per_pair = mean_by_rater(model_votes)
        says_a, says_b = sides(one_per_pair, len(pairs))
        people_agreeing = says_a * people_for_a + says_b * people_for_b
        people_compared = (says_a + says_b) * n_people  # 0 where the model took no side
        judged = np.isin(np.arange(len(pairs)), model_votes.pair)
        judged_with_several_people = judged & (n_people > 1)
        row = ModelRater(
            rater=votes.raters[rater],
            pairs=int(judged.sum()),
            with_people=ratio(people_agreeing, people_compared, cluster),
            among_people=ratio(people_alike, n_people * judged_with_several_people, cluster),
            first_side=first_side(model_votes, cluster),
            longer_side=longer_side(one_per_pair, pairs, cluster),
            changes_mind=_changes_mind(model_votes, pairs, cluster),
        )
        rows.append(row)
    return rows


def _changes_mind(votes: Votes, pairs: Pairs, cluster: np.ndarray) -> Figure:
    """Of the pairs that one rater saw in both orders, return the fraction on which the rater's choice changed.

    `votes` are that rater's. Two pairs with the same texts count as one, whichever response each lists as A.
    """
    identity = pairs.content if pairs.has_texts else pairs.key  # a hash of the texts, or else of the id
    _, first_pair, distinct_pair = np.unique(identity, return_index=True, return_inverse=True)
    # Copies of a pair may differ in which response is A, so restate each vote for the responses in sorted order.
    # `flipped` says that A sorts after B, and `swapped` that the rater saw B first.
    flipped = pairs.flipped[votes.pair]
    order_shown = flipped ^ votes.swapped
    preference = np.where(flipped, -1, 1) * (votes.value - 0.5)

    cell = 2 * distinct_pair[votes.pair] + order_shown
    n_cells = 2 * len(first_pair)
    count = np.bincount(cell, minlength=n_cells).reshape(-1, 2)  # (distinct pairs, orders)
    net_preference = np.bincount(cell, weights=preference, minlength=n_cells).reshape(-1, 2)
    side = np.sign(net_preference.round(12))  # rounding error must not break a tie
    seen_in_both_orders = count.min(axis=1) > 0
    return ratio(side[:, 0] != side[:, 1], seen_in_both_orders, cluster[first_pair])
