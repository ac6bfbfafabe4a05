"""Joining groups of pairs that share text, so that no split is tested on what another trains on."""

import numpy as np

from ordray.cache.corpus import Corpus
from ordray.cache.tokens import TokenizedCorpora
from ordray.data.splits import joined_groups
from ordray.data.types import SPLITS, Pairs
from ordray.evaluation.trained_on import prompt_hashes, side_hashes

_FEW_GROUPS = 10


def groups_by_texts(corpus: Corpus) -> np.ndarray:
    """Return each pair's group, after merging those that share a side, or a prompt across the file's own splits.

    A group is a set of pairs that always share a split, and a side is a prompt with one response. By default a group
    has all the pairs of a prompt, so only groups that the file gives, and pairs without a prompt, can share a side.
    """
    pairs = corpus.pairs
    groups = pairs.group
    if pairs.own_group.any() or not pairs.has_prompt.all():
        groups = _joined_by_sides(groups, side_hashes(corpus))
    if not pairs.split.any():
        return groups

    prompts = prompt_hashes(corpus)
    prompts_by_split = [np.unique(prompts[pairs.split == index]) for index in range(len(SPLITS))]
    distinct, splits_with_it = np.unique(np.concatenate(prompts_by_split), return_counts=True)
    crosses_splits = pairs.has_prompt & np.isin(prompts, distinct[splits_with_it > 1])
    joined = joined_groups(groups, [(crosses_splits, prompts)])
    if len(set(joined)) < len(SPLITS):  # data with one prompt throughout can be split only by its responses
        return groups
    return joined


def _joined_by_sides(groups: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Merge the groups that have a side in common. `sides` has a hash of each pair's A and B, shape (pairs, 2)."""
    group_of_side = np.repeat(groups, 2)
    every_side = np.ones(len(group_of_side), bool)
    return joined_groups(group_of_side, [(every_side, sides.ravel())])[::2]


def groups_by_tokens(pairs: Pairs, tokens: TokenizedCorpora) -> np.ndarray:
    """Return each pair's group, after merging groups whose prompts, or sides, differ in text but not in tokens.

    Groups that the user gave are merged only by their sides. If too few groups would remain, return the original ones.
    """
    mergeable = ~pairs.own_group  # the data names no group for these
    # `pairs` is the first of the corpora in `tokens`. Its `sides` are the indices of each pair's two token sequences.
    sides = np.sort(tokens.sides[0], axis=1)  # sorted, so that it does not matter which is A
    prompt = tokens.sequences.prompt[sides[:, 0]]
    end_of_cut_prompt = tokens.changes.prompt_end[: len(pairs)]  # a hash of what truncation kept; 0 if it cut nothing
    # Each rule is a mask and a key: among the masked pairs, those with equal keys join their groups.
    rules = [(mergeable & pairs.has_prompt, prompt), (mergeable & (end_of_cut_prompt != 0), end_of_cut_prompt)]
    joined = _joined_by_sides(joined_groups(pairs.group, rules), sides)

    count = len(set(joined))
    if count < 3:  # too few for training, validation and test
        return pairs.group
    if count < min(_FEW_GROUPS, len(set(pairs.group)) / 2):  # truncation left too little to tell prompts apart
        return pairs.group
    return joined


def count_leaks(trained: np.ndarray, held_out: np.ndarray) -> int:
    """Count the held-out pairs with a side that was trained on. Both arrays hold sequence indices, shape (pairs, 2)."""
    return int(np.isin(held_out, trained).any(axis=1).sum())
