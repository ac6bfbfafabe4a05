"""The pool of pairs being read: each pair once, with the judgements of every row that lists it. No text is kept."""

import math
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.data import cells
from ordray.data.messages import said
from ordray.data.types import TEXTS, Texts, Turns, Votes

_BATCH_PAIRS = 8192
_BATCH_CHARACTERS = 24 << 20


class Clash(Exception):
    """Error for a row that contradicts an earlier one. It is never skipped, since either may be the wrong one."""


class Listing(NamedTuple):
    """One row's description of a pair, apart from its label and votes."""

    id: str
    texts: Texts | None
    group: str = ""
    subset: str = ""
    split: int = 0
    score_a: float = math.nan
    score_b: float = math.nan
    weight: float = 1.0
    model_a: str = ""
    model_b: str = ""
    derived_group: str = ""
    """The group to use if the file gives none and it does not follow from this pair's texts alone."""

    @property
    def lengths(self) -> list[int]:
        """The character counts of the prompt, response A and response B."""
        return [sum([len(said(turn)) for turn in turns]) for turns in self.texts or ([], [], [])]


class Identity(NamedTuple):
    content: int
    """A hash of the texts that does not depend on their sides."""
    prompt: int
    """A hash of the prompt."""
    flipped: bool
    """True if response A sorts after response B."""


def identify(texts: Texts) -> Identity:
    """Hash a pair's texts with the responses in sorted order, so that swapping A and B gives the same hashes."""
    prompt, a, b = map(_serialised, texts)
    prompt_key = hashing.key_of(prompt)
    low, high = (b, a) if a > b else (a, b)
    return Identity(hashing.key_of(f"{prompt_key}\0{len(low)}\0{low}{high}"), prompt_key, a > b)


def _serialised(turns: Turns) -> str:
    """Serialise turns into one NUL-separated string, for hashing and sorting."""
    return "".join([f"{turn['role']}\0{turn['content']}\0{turn.get('more', '')}\0" for turn in turns])


class VoteLog:
    """An append-only log of labels or votes, in the order read."""

    def __init__(self) -> None:
        self._pair, self._value, self._rater, self._swapped = array("q"), array("d"), array("q"), array("b")
        self._raters = {"": -1}

    def __len__(self) -> int:
        return len(self._pair)

    @property
    def raters(self) -> list[str]:
        return list(self._raters)[1:]

    def add(self, pair: int, value: float, rater: str, swapped: bool) -> None:
        """Append a vote on the pair at index `pair`, flipping its value if the rater saw the sides swapped."""
        self._pair.append(pair)
        self._value.append(1 - value if swapped else value)
        self._rater.append(self._raters.setdefault(rater, len(self._raters) - 1))
        self._swapped.append(swapped)

    def votes(self, kept: np.ndarray) -> Votes | None:
        """Return the votes on the pairs in the mask `kept`, with pairs and raters renumbered, or None if empty."""
        pair = np.array(self._pair, np.int64)
        on_kept = kept[pair]
        if not on_kept.any():
            return None
        rater = np.array(self._rater, np.int64)[on_kept]
        names = self.raters
        present = sorted(np.unique(rater[rater >= 0]).tolist(), key=names.__getitem__)
        rank = np.full(len(names) + 1, -1)  # the last entry keeps -1 as it is
        rank[present] = np.arange(len(present))
        return Votes(
            pair=(np.cumsum(kept) - 1)[pair[on_kept]],
            value=np.array(self._value)[on_kept],
            rater=rank[rater],
            swapped=np.array(self._swapped, bool)[on_kept],
            raters=tuple(names[index] for index in present),
        )


class Pool:
    """The distinct pairs read so far, in compact arrays. Texts go to `keep_texts` in batches and are not kept."""

    def __init__(self, keep_texts: Callable[[pa.Table], None] | None) -> None:
        self.index: dict[str, int] = {}
        self.given, self.votes = VoteLog(), VoteLog()
        self.listings = 0
        self.sides_as_listed = 0
        """A checksum over the listings, which changes if one has its sides swapped."""
        self.gold = array("d")
        self._content, self._flipped, self._split = array("Q"), array("b"), array("b")
        self._lengths, self._scores = array("q"), array("d")
        self._weights, self._own_group, self._has_prompt = array("d"), array("b"), array("b")
        self._prompt_key, self._files, self._last_file, self._file = array("Q"), array("Q"), array("Q"), 0
        self._models: list[str] = []
        self._groups: list[str] = []
        self._subsets: list[str] = []
        self._interned: dict[str, str] = {}
        self._keep_texts = keep_texts
        self._batch: list[tuple[str, Turns, Turns, Turns]] = []
        self._characters = 0

    def begin_file(self) -> None:
        """Start a new file, to which the listings that follow are attributed."""
        self._file = hashing.key_of(str(self._file))

    def has(self, listing: Listing) -> bool:
        return (listing.id or (listing.texts and f"{identify(listing.texts).content:016x}")) in self.index

    def add(self, listing: Listing) -> tuple[int, bool]:
        """Add a listing, and return its pair's index and whether its sides are swapped relative to the first listing.

        Raise Clash if its id belongs to other texts, or if its scores differ from earlier ones.
        """
        content, prompt, flipped = identify(listing.texts) if listing.texts else (0, 0, False)
        name = listing.id or f"{content:016x}"
        index = self.index.setdefault(name, len(self.index))
        if index == len(self._content):
            has_prompt = listing.texts and listing.texts[0]
            group = listing.derived_group or (f"{prompt if has_prompt else content:016x}" if listing.texts else name)
            self._append(name, listing._replace(derived_group=group), content, flipped)
            self._prompt_key.append(prompt if has_prompt else content)
        elif content != self._content[index]:
            raise Clash(
                f"the id {cells.shown(name)} already belongs to a pair with other texts. Make the ids unique, or "
                "ignore them with data.columns.id=null."
            )
        swapped = flipped != self._flipped[index]
        prior = self._scores[2 * index + swapped], self._scores[2 * index + 1 - swapped]
        if abs(prior[0] - listing.score_a) > 1e-9 or abs(prior[1] - listing.score_b) > 1e-9:
            raise Clash(
                f"its scores differ from the {prior[0]:g} and {prior[1]:g} of an earlier row of the same pair. Ignore "
                "them with data.columns.score_a=null data.columns.score_b=null. They are read as people's votes only "
                "beside a column of raters (data.columns.rater) and no other vote or label."
            )
        if self._last_file[index] != self._file:
            self._files[index], self._last_file[index] = self._files[index] ^ self._file, self._file
        self._split[index] = max(self._split[index], listing.split)
        self._weights[index] = max(self._weights[index], listing.weight)
        if math.isnan(self._scores[2 * index]):
            self._scores[2 * index + swapped] = listing.score_a
            self._scores[2 * index + 1 - swapped] = listing.score_b
        self.add_again(index, swapped)
        return index, swapped

    def add_again(self, index: int, swapped: bool) -> None:
        """Count one more listing of the pair at `index`, without changing what is stored for the pair."""
        self.listings += 1
        self.sides_as_listed += self._content[index] * (self._flipped[index] != swapped)

    def name_models(self, index: int, a: str, b: str) -> None:
        """Record the models that wrote a pair's two responses, unless they are known already."""
        if a and b and not self._models[2 * index]:
            self._models[2 * index : 2 * index + 2] = (self._interned.setdefault(name, name) for name in (a, b))

    def flush(self) -> None:
        """Hand the buffered texts to `keep_texts` as one Arrow table."""
        if self._batch and self._keep_texts:
            columns = zip(TEXTS, zip(*self._batch, strict=True), strict=True)
            table = pa.table([pa.array(values, field.type) for field, values in columns], schema=TEXTS)
            self._batch, self._characters = [], 0
            self._keep_texts(table)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the per-pair arrays of `Pairs`, plus `files`, a hash of the files that list each pair."""
        lengths, scores = np.array(self._lengths, np.int64).reshape(-1, 2), np.array(self._scores).reshape(-1, 2)
        return {
            "id": np.array(list(self.index), object),
            "key": hashing.keys_of(self.index),
            "flipped": np.array(self._flipped, bool),
            "group": np.array(self._groups, object),
            "own_group": np.array(self._own_group, bool),
            "has_prompt": np.array(self._has_prompt, bool),
            "subset": np.array(self._subsets, object),
            "split": np.array(self._split, np.int8),
            "length_a": lengths[:, 0],
            "length_b": lengths[:, 1],
            "score_a": scores[:, 0],
            "score_b": scores[:, 1],
            "gold": np.array(self.gold),
            "weight": np.array(self._weights),
            "model_a": np.array(self._models[::2], object),
            "model_b": np.array(self._models[1::2], object),
            "content": np.array(self._content, np.uint64),
            "prompt_key": np.array(self._prompt_key, np.uint64),
            "files": np.array(self._files, np.uint64),
        }

    def _append(self, name: str, listing: Listing, content: int, flipped: bool) -> None:
        """Add the entries of a new pair. Its split, scores, weight and files are placeholders that `add` fills in."""
        prompt, a, b = listing.lengths
        self._content.append(content)
        self._flipped.append(flipped)
        self._split.append(0)
        self._files.append(0)
        self._last_file.append(0)
        self._lengths.extend((a, b))
        self._scores.extend((math.nan, math.nan))
        self.gold.append(math.nan)
        self._weights.append(0)
        self._models += [self._interned.setdefault(model, model) for model in (listing.model_a, listing.model_b)]
        self._groups.append(listing.group or listing.derived_group)
        self._own_group.append(bool(listing.group))
        self._has_prompt.append(bool(listing.texts and listing.texts[0]))
        self._subsets.append(self._interned.setdefault(listing.subset, listing.subset))
        if listing.texts and self._keep_texts:
            self._batch.append((name, *listing.texts))
            self._characters += prompt + a + b
            if len(self._batch) >= _BATCH_PAIRS or self._characters >= _BATCH_CHARACTERS:
                self.flush()
