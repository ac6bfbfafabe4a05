"""Train, validation and test, by whole groups, so that no text is on two sides."""

import numpy as np

from ordray import hashing
from ordray.config.data import Data
from ordray.errors import UserError
from ordray.pairs.schema import SPLITS, Pairs


class Splitter:
    """Splits the same pairs for any number of seeds. Each of `data.sources` is split by itself."""

    def __init__(self, pairs: Pairs, data: Data) -> None:
        keys = hashing.keys_of(pairs.group)
        self._keys, self.group, self._sizes = np.unique(keys, return_inverse=True, return_counts=True)
        self._own = np.zeros(len(self._keys), np.int8)
        np.maximum.at(self._own, self.group, pairs.split)
        self._data, self._sources = data, [np.arange(len(self._keys))]
        if len(pairs.source):  # a group that sources share goes with the one that marks it as held out, else the first
            source = np.unique(pairs.source, return_inverse=True)[1]
            order = np.lexsort((source, -pairs.split, self.group))
            owner = source[order][np.unique(self.group[order], return_index=True)[1]]
            self._sources = [np.flatnonzero(owner == each) for each in np.unique(owner)]

    @property
    def is_fixed(self) -> bool:
        """All seeds have the same split."""
        return self._data.split_seed is not None or all(map(self._has_all_splits, self._sources))

    def split(self, seed: int) -> np.ndarray:
        """Each pair's index into SPLITS."""
        split = self._own.copy()
        for groups in self._sources:
            if not self._has_all_splits(groups):
                split[groups] = self._drawn(groups, seed)
        return split[self.group]

    def _has_all_splits(self, groups: np.ndarray) -> bool:
        return len(np.unique(self._own[groups])) == len(SPLITS)

    def _drawn(self, groups: np.ndarray, seed: int) -> np.ndarray:
        """The split of each of one source's groups."""
        data, is_marked = self._data, self._own[groups] > 0
        draw = hashing.uniform(self._keys[groups], seed if data.split_seed is None else data.split_seed, "split")
        order = np.lexsort((draw, ~is_marked))
        sizes = self._sizes[groups][order]
        of_all = sizes.sum() / self._sizes.sum()
        test, validation = (size * (of_all if size >= 1 else sizes.sum()) for size in (data.test, data.validation))
        if 2 <= (marked := int(is_marked.sum())) < len(order):
            # The file has one held-out split of its own: those and no others are shared out.
            held_out = sizes[:marked].sum()
            test_end = _nearest_end(sizes[: marked - 1], held_out * test / (test + validation))
            validation_end = marked
        else:
            test_end = _nearest_end(sizes, test)
            validation_end = test_end + _nearest_end(sizes[test_end:], validation)
        split = np.zeros(len(order), np.int8)
        if validation_end < len(order):
            split[order[:test_end]] = SPLITS.index("test")
            split[order[test_end:validation_end]] = SPLITS.index("validation")
        elif len(self._sources) == 1 or len(order) >= len(SPLITS):  # a source with fewer groups is only trained on
            raise UserError(
                f"The train split is empty: {data.name} has {sizes.sum()} pairs in {len(order)} groups, and "
                f"data.validation={data.validation:g} and data.test={data.test:g} each take whole groups. "
                "Hold out less, add prompts, or set data.columns.group to a finer column."
            )
        return split


def joined_groups(groups: np.ndarray, alike: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each pair's group once some are joined. `alike` has masks of pairs with their keys; equal keys join groups.

    Joined groups take the first of their names, so that data with nothing to join keeps its split.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    names, group = np.unique(groups, return_inverse=True)
    links = []
    for rows, keys in alike:
        _, first, same = np.unique(keys[rows], return_index=True, return_inverse=True)
        links.append((group[rows], group[rows][first][same]))
    ends = np.concatenate(links, axis=1)
    joined = connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(names),) * 2), False)[1]
    return names[np.unique(joined, return_index=True)[1][joined[group]]]


def _nearest_end(sizes: np.ndarray, count: float) -> int:
    """How many of the first groups come nearest to `count` pairs; at least one."""
    return int(np.abs(np.cumsum(sizes) - count).argmin()) + 1 if len(sizes) else 1
