"""Assignment of whole groups of pairs to train, validation and test, so that no text is in two splits."""

import numpy as np

from ordray import hashing
from ordray.config.data import Data
from ordray.data.types import SPLITS, Pairs
from ordray.errors import UserError


class Splitter:
    """The splits of one set of pairs, for any number of seeds. Each entry of `data.sources` is split separately."""

    def __init__(self, pairs: Pairs, data: Data) -> None:
        keys = hashing.keys_of(pairs.group)
        self._keys, self.group = np.unique(keys, return_inverse=True)
        self._sizes = np.bincount(self.group, ~pairs.is_training_only).astype(int)
        self._has_edits = np.bincount(self.group, pairs.is_training_only) > 0
        self._file_split = np.zeros(len(self._keys), np.int8)
        np.maximum.at(self._file_split, self.group, pairs.split)
        self._data = data
        self._source_groups = [np.arange(len(self._keys))]
        if len(pairs.source):  # a group in several sources belongs to the one that holds it out, else to the first
            source = np.unique(pairs.source, return_inverse=True)[1]
            order = np.lexsort((source, pairs.by_rule, -pairs.split, self.group))
            owner = source[order][np.unique(self.group[order], return_index=True)[1]]
            self._source_groups = [np.flatnonzero(owner == index) for index in np.unique(owner)]

    @property
    def is_fixed(self) -> bool:
        """Whether all seeds get the same split."""
        return self._data.split_seed is not None or all(map(self._is_given, self._source_groups))

    def split(self, seed: int) -> np.ndarray:
        """Return each pair's split for this seed, as an index into SPLITS."""
        split = self._file_split.copy()
        for groups in self._source_groups:
            if not self._is_given(groups):
                split[groups] = self._draw_splits(groups, seed)
        return split[self.group]

    def share_of(self, pairs: np.ndarray, share: float, seed: int) -> np.ndarray:
        """Return a mask of the pairs in a seeded `share` of the groups of the mask `pairs`. Shares are nested."""
        groups = np.unique(self.group[pairs])
        order = hashing.uniform(self._keys[groups], seed, "train share").argsort()
        return np.isin(self.group, groups[order[: max(round(share * len(groups)), 1)]])

    def _is_given(self, groups: np.ndarray) -> bool:
        """Return whether `groups` need no draw: the data puts some in each split, or they hold nothing but edits."""
        return len(np.unique(self._file_split[groups])) == len(SPLITS) or not self._sizes[groups].any()

    def _draw_splits(self, groups: np.ndarray, seed: int) -> np.ndarray:
        """Draw a split for each of one source's groups. Raise UserError if that leaves none to train on."""
        data, is_held_out = self._data, self._file_split[groups] > 0
        draw = hashing.uniform(self._keys[groups], seed if data.split_seed is None else data.split_seed, "split")
        order = np.lexsort((draw, self._has_edits[groups], ~is_held_out))  # edits are there to be trained on
        sizes = self._sizes[groups][order]
        fraction = sizes.sum() / self._sizes.sum()
        test, validation = (size * (fraction if size >= 1 else sizes.sum()) for size in (data.test, data.validation))
        if 2 <= (held_out_groups := int(is_held_out.sum())) < len(order):
            # The file has one held-out split of its own: only its groups are divided into test and validation.
            held_out_pairs = sizes[:held_out_groups].sum()
            test_end = _nearest_end(sizes[: held_out_groups - 1], held_out_pairs * test / (test + validation))
            validation_end = held_out_groups
        else:
            test_end = _nearest_end(sizes, test)
            validation_end = test_end + _nearest_end(sizes[test_end:], validation)
        split = np.zeros(len(order), np.int8)
        if validation_end < len(order):
            split[order[:test_end]] = SPLITS.index("test")
            split[order[test_end:validation_end]] = SPLITS.index("validation")
        elif len(self._source_groups) == 1 or len(order) >= len(SPLITS):  # a smaller source is only trained on
            raise UserError(
                f"The train split is empty: {data.name} has {sizes.sum()} pairs in {len(order)} groups, and "
                f"data.validation={data.validation:g} and data.test={data.test:g} each take whole groups. "
                "Hold out less, add prompts, or set data.columns.group to a finer column."
            )
        return split


def joined_groups(groups: np.ndarray, alike: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return each pair's group name after merging the groups that are linked by equal keys.

    Each item of `alike` is a mask of pairs and a key for every pair; masked pairs with equal keys link their groups.
    Merged groups take the first of their names, so that data with nothing to merge keeps its split.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    names, group = np.unique(groups, return_inverse=True)
    links = []
    for rows, keys in alike:
        _, first, key_index = np.unique(keys[rows], return_index=True, return_inverse=True)
        links.append((group[rows], group[rows][first][key_index]))
    edges = np.concatenate(links, axis=1)
    component = connected_components(coo_array((np.ones(edges.shape[1]), tuple(edges)), (len(names),) * 2), False)[1]
    return names[np.unique(component, return_index=True)[1][component[group]]]


def _nearest_end(sizes: np.ndarray, count: float) -> int:
    """Return the number of leading groups, at least one, whose sizes add up nearest to `count` pairs."""
    return int(np.abs(np.cumsum(sizes) - count).argmin()) + 1 if len(sizes) else 1
