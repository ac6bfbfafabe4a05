"""Dividing pairs among ranks and micro-batches deterministically, so that every rank computes the same plan."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ordray.data.tokens.tokenizer import common_prefix

_PREFIX_DISCOUNT = 16
"""Divisor of a shared prefix's cost: its keys and values are copied for each prompt, at about 1/16 of its memory."""


@dataclass(frozen=True)
class Costs:
    """Compute cost of each sequence, in tokens. The arrays have shape (sequences,)."""

    prompt: np.ndarray
    """Prompt id, equal for the sequences of one prompt."""
    shared: np.ndarray
    """Tokens paid for once per prompt in a micro-batch."""
    own: np.ndarray
    """Tokens paid for once per sequence."""
    enough: float = math.inf
    """Micro-batch size beyond which adding other prompts only takes memory, unless they share a long prefix."""
    prompt_ids: Callable[[int], np.ndarray] = lambda sequence: np.empty(0, np.int32)
    """Function from a sequence to its prompt's token ids, for packs, in which prompts share their common prefix."""


@dataclass
class _Bundle:
    """Pairs that are computed together, with their total cost in tokens and the token ids of the latest prompt."""

    pairs: list[int] = field(default_factory=list)
    tokens: int = 0
    prompt: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))


def balance(sides: np.ndarray, costs: Costs, ranks: int, budget: int) -> list[list[list[int]]]:
    """Return each rank's micro-batches, as lists of rows of `sides`, which holds each pair's sequence indices.

    All ranks get equally many micro-batches; the last ones may be empty. The pairs of one prompt stay together while
    they fit the token `budget`, so that what they share is computed once.
    """
    bundles = _bundles(sides, costs, budget)
    dealt = [bundles]
    if ranks > 1:
        lead = min((common_prefix(bundles[0].prompt, bundle.prompt) for bundle in bundles), default=0)
        mean_load = sum(bundle.tokens - lead for bundle in bundles) / ranks
        dealt = _assign_to_ranks(bundles, ranks, lead)
        if max(sum(bundle.tokens - lead for bundle in assigned) for assigned in dealt) > 1.05 * mean_load:
            dealt = _assign_to_ranks(_bundles(sides, costs, min(budget, lead + int(mean_load / 2))), ranks, lead)
    plans = [_micro_batches(assigned, budget, costs.enough) for assigned in dealt]
    return [plan + [[]] * (max(map(len, plans)) - len(plan)) for plan in plans]


def _bundles(sides: np.ndarray, costs: Costs, limit: int) -> list[_Bundle]:
    """Group the pairs by prompt, into bundles of at most `limit` tokens unless a single pair exceeds it."""
    low, high = sides.min(1), sides.max(1)
    bundles: list[_Bundle] = []
    prompt = None
    counted: set[int] = set()
    for pair in np.lexsort((high, low, costs.prompt[low])).tolist():
        members = {int(low[pair]), int(high[pair])}
        added = sum(int(costs.own[member]) for member in members - counted)
        if costs.prompt[low[pair]] != prompt or (added and bundles[-1].tokens + added > limit):
            prompt, counted = costs.prompt[low[pair]], set()
            bundles.append(_Bundle([], int(costs.shared[low[pair]]), costs.prompt_ids(int(low[pair]))))
            added = sum(int(costs.own[member]) for member in members)
        counted |= members
        bundles[-1].pairs.append(pair)
        bundles[-1].tokens += added
    return bundles


def _assign_to_ranks(bundles: list[_Bundle], ranks: int, lead: int) -> list[list[_Bundle]]:
    """Give each bundle, largest first, to the least loaded rank, not counting the `lead` tokens that all share."""
    dealt: list[list[_Bundle]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for bundle in sorted(bundles, key=lambda bundle: -bundle.tokens):
        rank = loads.index(min(loads))
        dealt[rank].append(bundle)
        loads[rank] += bundle.tokens - lead
    return dealt


def _micro_batches(bundles: list[_Bundle], budget: int, enough: float) -> list[list[int]]:
    """Merge bundles into micro-batches of at most `budget` tokens, and return the pairs of each.

    Bundles go in the order of their prompts' tokens, so that those which begin alike are neighbours; then largest
    first.
    """
    batches: list[_Bundle] = []
    for bundle in sorted(bundles, key=lambda bundle: (bundle.prompt.tobytes(), -bundle.tokens)):
        for batch in reversed(batches[-16:]):
            shared = common_prefix(batch.prompt, bundle.prompt)
            added = bundle.tokens - shared + shared // _PREFIX_DISCOUNT
            if batch.tokens + added <= budget and batch.tokens < max(enough, _PREFIX_DISCOUNT * shared):
                break
        else:
            batches.append(batch := _Bundle())
            added = bundle.tokens
        batch.pairs += bundle.pairs
        batch.tokens, batch.prompt = batch.tokens + added, bundle.prompt
    return [batch.pairs for batch in batches]
