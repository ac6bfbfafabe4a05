"""Dividing pairs among ranks and micro-batches deterministically, so that every rank computes the same plan."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ordray.data.tokens.tokenizer import common_prefix

_PREFIX_DISCOUNT = 16
"""Divisor of a shared prefix's cost: its keys and values are copied for each prompt, at about 1/16 of its memory."""
_OPEN_BATCHES = 16
"""Number of the latest micro-batches that a bundle may still join."""
_TOLERATED_LOAD = 1.05
"""The most work that one rank may get, as a multiple of the mean, before bundles are made smaller."""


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
    dealt = _deal(sides, costs, ranks, budget)
    plans = [_micro_batches(bundles, budget, costs.enough) for bundles in dealt]
    most = max(len(plan) for plan in plans)
    return [plan + [[]] * (most - len(plan)) for plan in plans]


def _deal(sides: np.ndarray, costs: Costs, ranks: int, budget: int) -> list[list[_Bundle]]:
    """Bundle the pairs by prompt, and return each rank's bundles, so that all ranks have about as many tokens.

    A bundle is pairs of one prompt that are computed together, within `budget` tokens. `sides` holds each pair's two
    sequence indices.
    """
    bundles = _bundles(sides, costs, budget)
    if ranks == 1:
        return [bundles]
    # Tokens that all prompts begin with, such as a system prompt, are computed only once in each micro-batch. So they
    # do not count towards a rank's load.
    common_tokens = min((common_prefix(bundles[0].prompt, bundle.prompt) for bundle in bundles), default=0)

    def load(assigned: list[_Bundle]) -> int:
        return sum(bundle.tokens - common_tokens for bundle in assigned)

    mean_load = load(bundles) / ranks
    dealt = _assign_to_ranks(bundles, ranks, common_tokens)
    if max(load(assigned) for assigned in dealt) <= _TOLERATED_LOAD * mean_load:
        return dealt
    # Bundles of at most half a rank's load divide more evenly, though they compute some prompts twice.
    smaller = _bundles(sides, costs, limit=min(budget, common_tokens + int(mean_load / 2)))
    return _assign_to_ranks(smaller, ranks, common_tokens)


def _bundles(sides: np.ndarray, costs: Costs, limit: int) -> list[_Bundle]:
    """Group the pairs by prompt, into bundles of at most `limit` tokens unless a single pair exceeds it.

    `sides` holds each pair's two sequence indices. A bundle pays once for the prompt's shared tokens, and once for each
    distinct sequence's own tokens. So a pair whose sequences are both in the bundle already joins it for free.
    """
    first = sides.min(axis=1)  # the lower of each pair's two sequence indices
    second = sides.max(axis=1)
    prompts = costs.prompt[first]

    def own_tokens(sequences: set[int]) -> int:
        return sum(int(costs.own[sequence]) for sequence in sequences)

    bundles: list[_Bundle] = []
    open_prompt = None
    counted: set[int] = set()  # the sequences in the last bundle; one that is in several pairs is computed once
    for pair in np.lexsort((second, first, prompts)).tolist():  # by prompt, and then by sequences
        members = {int(first[pair]), int(second[pair])}
        added = own_tokens(members - counted)
        is_new_prompt = prompts[pair] != open_prompt
        overflows = not is_new_prompt and added and bundles[-1].tokens + added > limit
        if is_new_prompt or overflows:
            sequence = int(first[pair])
            bundles.append(_Bundle(tokens=int(costs.shared[sequence]), prompt=costs.prompt_ids(sequence)))
            open_prompt = prompts[pair]
            counted = set()
            added = own_tokens(members)
        counted |= members
        bundles[-1].pairs.append(pair)
        bundles[-1].tokens += added
    return bundles


def _assign_to_ranks(bundles: list[_Bundle], ranks: int, common_tokens: int) -> list[list[_Bundle]]:
    """Give each bundle, largest first, to the least loaded rank, not counting the leading tokens that all share."""
    dealt: list[list[_Bundle]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for bundle in sorted(bundles, key=lambda bundle: -bundle.tokens):
        rank = loads.index(min(loads))
        dealt[rank].append(bundle)
        loads[rank] += bundle.tokens - common_tokens
    return dealt


def _micro_batches(bundles: list[_Bundle], budget: int, enough: float) -> list[list[int]]:
    """Merge bundles into micro-batches of at most `budget` tokens, and return the pairs of each.

    A bundle holds pairs of one prompt. It joins the latest batch that takes it, or else starts one. A batch of more
    than `enough` tokens is no faster, so it takes a bundle only if that saves computing a long prefix again.
    """
    batches: list[_Bundle] = []
    # Sorting by the prompts' token ids makes neighbours of those that begin alike. Within a prompt, largest go first.
    for bundle in sorted(bundles, key=lambda bundle: (bundle.prompt.tobytes(), -bundle.tokens)):
        for batch in reversed(batches[-_OPEN_BATCHES:]):
            shared = common_prefix(batch.prompt, bundle.prompt)
            copying_cost = shared // _PREFIX_DISCOUNT  # a shared prefix is computed once, but its keys are copied
            added = bundle.tokens - shared + copying_cost
            fits = batch.tokens + added <= budget
            is_small = batch.tokens < enough
            shares_long_prefix = batch.tokens < _PREFIX_DISCOUNT * shared
            if fits and (is_small or shares_long_prefix):
                batch.pairs += bundle.pairs
                batch.tokens += added
                batch.prompt = bundle.prompt  # the next bundle is compared with its nearest neighbour
                break
        else:
            batches.append(_Bundle(list(bundle.pairs), bundle.tokens, bundle.prompt))
    return [batch.pairs for batch in batches]
