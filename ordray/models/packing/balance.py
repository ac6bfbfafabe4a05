"""Sharing pairs out among ranks and micro-batches, from their lengths alone, so that every rank makes the same plan."""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Costs:
    """What computing each sequence takes, in tokens."""

    prompt: np.ndarray
    """Equal for the sequences of one prompt."""
    shared: np.ndarray
    """Paid once for a prompt in a micro-batch."""
    own: np.ndarray
    enough: float = math.inf
    """Joining other prompts' pairs beyond this size would only take memory."""


@dataclass
class _Bundle:
    pairs: list[int] = field(default_factory=list)
    tokens: int = 0


def balance(sides: np.ndarray, costs: Costs, ranks: int, budget: int) -> list[list[list[int]]]:
    """For each rank, its micro-batches, as rows of `sides`. All ranks have as many; the last may be empty.

    The pairs of one prompt stay together while they fit the budget, so that what they share is computed once.
    """
    bundles = _bundles(sides, costs, budget)
    if ranks > 1:
        total = sum(bundle.tokens for bundle in bundles)
        dealt = _deal(bundles, ranks)
        if max(sum(bundle.tokens for bundle in mine) for mine in dealt) > 1.05 * total / ranks:
            dealt = _deal(_bundles(sides, costs, min(budget, total // (2 * ranks))), ranks)
    else:
        dealt = [bundles]
    plans = [_fill(mine, min(budget, costs.enough)) for mine in dealt]
    return [plan + [[]] * (max(map(len, plans)) - len(plan)) for plan in plans]


def _bundles(sides: np.ndarray, costs: Costs, limit: int) -> list[_Bundle]:
    """Runs of pairs with one prompt, each within the limit unless a single pair exceeds it."""
    low, high = sides.min(1), sides.max(1)
    bundles: list[_Bundle] = []
    prompt, held = None, set[int]()
    for pair in np.lexsort((high, low, costs.prompt[low])).tolist():
        members = {int(low[pair]), int(high[pair])}
        added = sum(int(costs.own[member]) for member in members - held)
        if costs.prompt[low[pair]] != prompt or (added and bundles[-1].tokens + added > limit):
            prompt, held = costs.prompt[low[pair]], set()
            bundles.append(_Bundle(tokens=int(costs.shared[low[pair]])))
            added = sum(int(costs.own[member]) for member in members)
        held |= members
        bundles[-1].pairs.append(pair)
        bundles[-1].tokens += added
    return bundles


def _deal(bundles: list[_Bundle], ranks: int) -> list[list[_Bundle]]:
    """The largest first, each to the rank with the least so far."""
    dealt: list[list[_Bundle]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for bundle in sorted(bundles, key=lambda bundle: -bundle.tokens):
        rank = loads.index(min(loads))
        dealt[rank].append(bundle)
        loads[rank] += bundle.tokens
    return dealt


def _fill(bundles: list[_Bundle], budget: float) -> list[list[int]]:
    """The largest first, each into one of the last micro-batches that has room."""
    batches: list[_Bundle] = []
    for bundle in sorted(bundles, key=lambda bundle: -bundle.tokens):
        batch = next((batch for batch in batches[-16:] if batch.tokens + bundle.tokens <= budget), None)
        if batch is None:
            batches.append(batch := _Bundle())
        batch.pairs += bundle.pairs
        batch.tokens += bundle.tokens
    return [batch.pairs for batch in batches]
