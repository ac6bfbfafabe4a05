"""The labels or votes that have been read, in compact arrays."""

from array import array

import numpy as np

from ordray.data.types import VoteFile, Votes


class VoteLog:
    """An append-only log of labels or votes, in the order read."""

    def __init__(self) -> None:
        self._pair = array("q")
        self._value = array("d")
        self._rater = array("q")
        self._swapped = array("b")
        self._raters = {"": -1}
        """Each rater's number, in the order of their first votes; -1 for no name."""
        self._files: list[VoteFile] = []
        self._file_starts: list[int] = []
        """The number of votes that had been read when each file began."""

    def __len__(self) -> int:
        return len(self._pair)

    @property
    def raters(self) -> list[str]:
        return list(self._raters)[1:]

    def begin_file(self, file: VoteFile) -> None:
        """Attribute the votes that follow to `file`."""
        self._files.append(file)
        self._file_starts.append(len(self))

    def add(self, pair: int, value: float, rater: str, swapped: bool) -> None:
        """Append a vote on the pair at index `pair`, flipping its value if the rater saw the sides swapped."""
        self._pair.append(pair)
        self._value.append(1 - value if swapped else value)
        self._rater.append(self._raters.setdefault(rater, len(self._raters) - 1))
        self._swapped.append(swapped)

    def votes(self, kept: np.ndarray) -> Votes | None:
        """Return the votes on the pairs in the mask `kept`, or None if there are none.

        Pairs are renumbered among those kept, and raters in the order of their names. A vote without a rater's name has
        the rater -1.
        """
        pair = np.array(self._pair, np.int64)
        on_kept = kept[pair]
        if not on_kept.any():
            return None
        new_pair = np.cumsum(kept) - 1
        rater = np.array(self._rater, np.int64)[on_kept]
        names = self.raters
        by_name = sorted(np.unique(rater[rater >= 0]).tolist(), key=lambda number: names[number])
        new_rater = np.full(len(names) + 1, -1)  # the last entry keeps -1 as it is
        new_rater[by_name] = np.arange(len(by_name))
        votes_per_file = np.diff(self._file_starts, append=len(self))
        file = np.repeat(np.arange(len(self._files), dtype=np.int32), votes_per_file)
        return Votes(
            pair=new_pair[pair[on_kept]],
            value=np.array(self._value)[on_kept],
            rater=new_rater[rater],
            swapped=np.array(self._swapped, bool)[on_kept],
            raters=tuple(names[number] for number in by_name),
            file=file[on_kept],
            files=tuple(self._files),
        )
