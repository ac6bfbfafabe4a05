"""Assignment of whole groups of pairs to train, validation and test, so that no text is in two splits."""

from collections.abc import Iterable

import numpy as np

from ordray import hashing
from ordray.config.data import Data
from ordray.data.types import SPLITS, Pairs
from ordray.errors import UserError


class Splitter:
    """The splits of one set of pairs, for any number of seeds. Each entry of `data.sources` is split separately.

    A group with a pair that the starting model has trained on goes to train, whatever split the file names.
    """

    def __init__(self, pairs: Pairs, data: Data) -> None:
        self._data = data
        # `group` is each pair's group, as an index into the arrays below, which have an entry for each group.
        self._keys, self.group = np.unique(hashing.keys_of(_group_names(pairs)), return_inverse=True)
        self._sizes = np.bincount(self.group, weights=~pairs.is_training_only).astype(int)
        self._has_edits = np.bincount(self.group, weights=pairs.is_training_only) > 0
        self._file_split = np.zeros(len(self._keys), np.int8)
        np.maximum.at(self._file_split, self.group, pairs.split)  # test comes before validation, and that before train
        self._is_trained_on = np.zeros(len(self._keys), bool)
        self._is_trained_on[self.group[np.flatnonzero(pairs.trained_on)]] = True
        self._file_split[self._is_trained_on] = SPLITS.index("train")
        self._source_groups = self._groups_by_source(pairs)

    def _groups_by_source(self, pairs: Pairs) -> list[np.ndarray]:
        """Return each source's groups. One in several sources belongs to that which holds it out, else to the first."""
        if not len(pairs.source):
            return [np.arange(len(self._keys))]
        _, source = np.unique(pairs.source, return_inverse=True)
        # Sort by group, and within it the pair that decides first: held out, not an edit, of the first source.
        order = np.lexsort((source, pairs.by_rule, -pairs.split, self.group))
        _, first_of_group = np.unique(self.group[order], return_index=True)
        owner = source[order][first_of_group]
        return [np.flatnonzero(owner == index) for index in np.unique(owner)]

    @property
    def is_fixed(self) -> bool:
        """Whether all seeds get the same split."""
        return self._data.split_seed is not None or all(map(self._is_given, self._source_groups))

    def split(self, seed: int) -> np.ndarray:
        """Return each pair's split for this seed, as an index into SPLITS. Raise UserError if there can be none."""
        split = self._file_split.copy()
        for groups in self._source_groups:
            if not self._is_given(groups):
                split[groups] = self._draw_splits(groups, seed)
        if self._is_trained_on.any() and not (split == SPLITS.index("test")).any():
            raise UserError(
                f"Nothing is left to validate and test on: the model that training starts from has trained on prompts "
                f"in {self._is_trained_on.sum():,} of the {len(split):,} groups of {self._data.name}. Add pairs with "
                "new prompts, or start from a model that has not seen these."
            )
        return split[self.group]

    def share_of(self, pairs: np.ndarray, share: float, seed: int) -> np.ndarray:
        """Return a mask of the pairs in a seeded `share` of the groups of the mask `pairs`. Shares are nested."""
        groups = np.unique(self.group[pairs])
        order = hashing.uniform(self._keys[groups], seed, "train share").argsort()
        count = max(round(share * len(groups)), 1)
        return np.isin(self.group, groups[order[:count]])

    def _is_given(self, groups: np.ndarray) -> bool:
        """Return whether `groups` need no draw: the data puts some in each split, or they hold nothing but edits."""
        return len(np.unique(self._file_split[groups])) == len(SPLITS) or not self._sizes[groups].any()

    def _draw_splits(self, groups: np.ndarray, seed: int) -> np.ndarray:
        """Return a seeded split, as an index into SPLITS, for each of the `groups` of one data source.

        A group is a set of pairs that must stay together, such as those of one prompt. `groups` are indices into the
        splitter's arrays, which have an entry for each group. Raise UserError if no group is left to train on.
        """
        data = self._data
        if data.split_seed is not None:
            seed = data.split_seed

        # Shuffle the groups, but put first those that the data file marks as held out. Put last those with edits
        # (synthetic pairs from `ordray check`), which are meant to be trained on, and after them those that the
        # model has trained on already.
        is_held_out = self._file_split[groups] != SPLITS.index("train")
        draw = hashing.uniform(self._keys[groups], seed, "split")
        is_trained_on = self._is_trained_on[groups]
        order = np.lexsort((draw, self._has_edits[groups], ~is_held_out, is_trained_on))  # the last key sorts first
        sizes = self._sizes[groups][order]  # in pairs

        # In that order, the groups go to test, then to validation, and the rest to train.
        test_end, validation_end = self._split_ends(sizes, held_out_groups=int(is_held_out.sum()))
        new_groups = int((~is_trained_on).sum())
        if is_trained_on.any() and validation_end > new_groups:  # so all that are new to the model are held out
            test_end, validation_end = self._divide(sizes, new_groups)
        split = np.full(len(groups), SPLITS.index("train"), np.int8)
        leaves_some_to_train = validation_end < len(groups)
        if leaves_some_to_train:
            split[order[:test_end]] = SPLITS.index("test")
            split[order[test_end:validation_end]] = SPLITS.index("validation")
            return split

        has_other_sources = len(self._source_groups) > 1
        if has_other_sources and len(groups) < len(SPLITS):
            return split  # a source that is too small to split is only trained on
        raise UserError(
            f"The train split is empty: {data.name} has {sizes.sum()} pairs in {len(groups)} groups, and "
            f"data.validation={data.validation:g} and data.test={data.test:g} each take whole groups. "
            "Hold out less, add prompts, or set data.columns.group to a finer column."
        )

    def _split_ends(self, sizes: np.ndarray, held_out_groups: int) -> tuple[int, int]:
        """Return where test ends and where validation ends, in a source's shuffled groups of `sizes` pairs.

        The first `held_out_groups` of them are those that the file itself holds out.
        """
        if 2 <= held_out_groups < len(sizes):  # the file has one held-out split of its own
            return self._divide(sizes, held_out_groups)
        test_end = _nearest_end(sizes, self._pairs_wanted(self._data.test, sizes))
        validation_groups = _nearest_end(sizes[test_end:], self._pairs_wanted(self._data.validation, sizes))
        return test_end, test_end + validation_groups

    def _divide(self, sizes: np.ndarray, count: int) -> tuple[int, int]:
        """Return where test and validation end if they share just the first `count` groups, which needs two or more."""
        if count < 2:
            return 0, 0
        test_pairs = self._pairs_wanted(self._data.test, sizes)
        validation_pairs = self._pairs_wanted(self._data.validation, sizes)
        test_pairs = sizes[:count].sum() * test_pairs / (test_pairs + validation_pairs)
        return _nearest_end(sizes[: count - 1], test_pairs), count

    def _pairs_wanted(self, setting: float, sizes: np.ndarray) -> float:
        """Return how many pairs `data.test` or `data.validation` asks of the source whose groups have `sizes`."""
        if setting < 1:  # a share
            return setting * sizes.sum()
        return setting * (sizes.sum() / self._sizes.sum())  # a count, to which each source gives its part


def _group_names(pairs: Pairs) -> Iterable[str]:
    """Return the names that seed the groups' draws. One source beside edits draws as it does without them."""
    if not len(pairs.source) or not pairs.by_rule.any():
        return pairs.group
    sources = set(pairs.source[~pairs.by_rule])
    if len(sources) != 1:
        return pairs.group
    prefix = f"{sources.pop()}/"
    return (name.removeprefix(prefix) for name in pairs.group)


def joined_groups(groups: np.ndarray, linking_keys: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return each pair's group name, after merging groups that hold pairs with equal keys, such as one prompt's hash.

    Each item of `linking_keys` is a mask of the pairs that it applies to, and a key for every pair. Merged groups take
    the first of their names, so that data with nothing to merge keeps its split.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Make a graph of the groups, with an edge from each pair's group to that of the first pair with the same key.
    names, group = np.unique(groups, return_inverse=True)
    links = []
    for mask, keys in linking_keys:
        _, first_with_key, key_index = np.unique(keys[mask], return_index=True, return_inverse=True)
        masked_group = group[mask]
        first_group_of_key = masked_group[first_with_key]
        links.append((masked_group, first_group_of_key[key_index]))
    starts, ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(names), len(names)))

    _, component = connected_components(graph, directed=False)
    _, first_in_component = np.unique(component, return_index=True)
    merged_names = names[first_in_component[component]]  # for each old group
    return merged_names[group]


def _nearest_end(sizes: np.ndarray, count: float) -> int:
    """Return the number of leading groups, at least one, whose sizes add up nearest to `count` pairs."""
    if not len(sizes):
        return 1
    return int(np.abs(np.cumsum(sizes) - count).argmin()) + 1
