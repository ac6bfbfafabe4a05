"""The pool of pairs being read: each pair once, with the judgements of every row that lists it. No text is kept."""

import math
from array import array
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.data import cells
from ordray.data.pairs.vote_log import VoteLog
from ordray.data.records.record import Identity, Listing, identify
from ordray.data.types import TEXTS, Turns

KeepTexts = Callable[[pa.Table], None]

_NO_TEXTS = Identity(content=0, prompt=0, flipped=False)
_BATCH_PAIRS = 8192
_BATCH_CHARACTERS = 24 << 20


class Clash(Exception):
    """Error for a row that contradicts an earlier one. It is never skipped, since either may be the wrong one."""


class Pool:
    """The distinct pairs read so far, in compact arrays. Texts go to `keep_texts` in batches and are not kept."""

    def __init__(self, keep_texts: KeepTexts | None) -> None:
        self.index: dict[str, int] = {}
        """Each pair's place in the arrays, by its id."""
        self.given = VoteLog()
        """The rows' own labels, as opposed to raters' votes."""
        self.votes = VoteLog()
        self.listings = 0
        """How many times a row has listed a pair, repeats included."""
        self.sides_as_listed = 0
        """A checksum over the listings, which changes if one has its sides swapped."""

        # An entry for each pair. `arrays` turns them into the fields of `Pairs`, where they are described.
        self.gold = array("d")
        self._content = array("Q")
        self._prompt_key = array("Q")
        self._flipped = array("b")
        self._split = array("b")
        self._weights = array("d")
        self._own_group = array("b")
        self._has_prompt = array("b")
        self._is_rated = array("b")
        self._rankings = array("i")  # how many rankings have judged both of its responses
        self._groups: list[str] = []
        self._subsets: list[str] = []
        self._row_key = array("Q")
        self._source_weights = array("d")
        self._by_rule = array("b")

        # Two entries for each pair: A's, then B's.
        self._lengths = array("q")
        self._scores = array("d")
        self._sides = array("Q")
        self._worth_sums = array("d")
        self._models: list[str] = []

        self._interned: dict[str, str] = {}  # one copy of each name that repeats, to save memory
        self._keep_texts = keep_texts
        self._batch: list[tuple[str, Turns, Turns, Turns]] = []  # (id, prompt, A, B), waiting for `keep_texts`
        self._batch_characters = 0

    def has(self, listing: Listing) -> bool:
        """Return whether the listing's pair is in the pool already."""
        if listing.id or not listing.texts:
            return listing.id in self.index
        return f"{identify(listing.texts).content:016x}" in self.index

    def add(self, listing: Listing) -> tuple[int, bool]:
        """Add a listing, which is what one row says of a pair, either as a new pair or to the pair that it repeats.

        Return the pair's index, and whether this row has A and B the other way round from the pair's first row. Raise
        Clash if its id belongs to other texts, or if its scores differ from earlier ones.
        """
        # `content` is a hash of the texts with the two responses sorted, and `flipped` says that sorting swapped them.
        identity = identify(listing.texts) if listing.texts else _NO_TEXTS
        name = listing.id or f"{identity.content:016x}"
        index = self.index.setdefault(name, len(self.index))
        is_new = index == len(self._content)
        if is_new:
            self._append(name, listing, identity)
        elif identity.content != self._content[index]:
            raise Clash(
                f"the id {cells.shown(name)} already belongs to a pair with other texts. Make the ids unique, or "
                "ignore them with data.columns.id=null."
            )
        swapped = identity.flipped != self._flipped[index]
        self._set_scores(index, swapped, listing)
        self._add_worth(index, swapped, listing)
        self._split[index] = max(self._split[index], listing.split)  # train < validation < test
        self._weights[index] = max(self._weights[index], listing.weight)
        self._source_weights[index] = max(self._source_weights[index], listing.source_weight)
        self._by_rule[index] |= listing.by_rule
        if listing.row_key:
            self._row_key[index] = listing.row_key
        self.count_listing(index, swapped)
        return index, swapped

    def _set_scores(self, index: int, swapped: bool, listing: Listing) -> None:
        """Store the listing's scores if its pair has none yet. Raise Clash if it has others."""
        place_a = 2 * index + swapped
        place_b = 2 * index + 1 - swapped
        earlier_a = self._scores[place_a]
        earlier_b = self._scores[place_b]
        if abs(earlier_a - listing.score_a) > 1e-9 or abs(earlier_b - listing.score_b) > 1e-9:  # false for NaN
            raise Clash(
                f"its scores differ from the {earlier_a:g} and {earlier_b:g} of an earlier row of the same pair. "
                "Ignore them with data.columns.score_a=null data.columns.score_b=null. They are read as people's "
                "votes only beside a column of raters (data.columns.rater) and no other vote or label."
            )
        if math.isnan(self._scores[2 * index]):
            self._scores[place_a] = listing.score_a
            self._scores[place_b] = listing.score_b

    def _add_worth(self, index: int, swapped: bool, listing: Listing) -> None:
        """Count the listing's ratings or scaled ranks, if it has both, towards the pair's means."""
        worth_a, worth_b = listing.worth
        if not math.isnan(worth_a + worth_b):
            self._rankings[index] += 1
            self._worth_sums[2 * index + swapped] += worth_a
            self._worth_sums[2 * index + 1 - swapped] += worth_b

    def is_swapped(self, index: int, shown: Listing) -> bool:
        """Return whether a vote's own copy of the responses has them the other way round from the pair at `index`.

        The texts are not kept, so they are known by their lengths and their order. Raise Clash if they are others.
        """
        assert shown.texts is not None
        swapped = identify(shown.texts).flipped != self._flipped[index]
        _, length_a, length_b = shown.lengths
        if length_a != self._lengths[2 * index + swapped] or length_b != self._lengths[2 * index + 1 - swapped]:
            raise Clash(
                f"its responses are not those of the pair {cells.shown(shown.id)}. If its A and B are that pair's all "
                "the same, set data.vote_columns.response_a=null."
            )
        return swapped

    def count_listing(self, index: int, swapped: bool) -> None:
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
            self._batch = []
            self._batch_characters = 0
            self._keep_texts(table)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the per-pair arrays of `Pairs`, plus the `row_key` of their listings."""
        lengths = np.array(self._lengths, np.int64).reshape(-1, 2)
        scores = np.array(self._scores).reshape(-1, 2)
        sides = np.array(self._sides, np.uint64).reshape(-1, 2)
        with np.errstate(invalid="ignore"):  # NaN for a pair from no ranking
            worth = np.array(self._worth_sums).reshape(-1, 2) / np.array(self._rankings)[:, None]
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
            "source_weight": np.array(self._source_weights),
            "by_rule": np.array(self._by_rule, bool),
            "row_key": np.array(self._row_key, np.uint64),
            "side_a": sides[:, 0],
            "side_b": sides[:, 1],
            "worth_a": worth[:, 0],
            "worth_b": worth[:, 1],
            "is_rated": np.array(self._is_rated, bool),
        }

    def _append(self, name: str, listing: Listing, identity: Identity) -> None:
        """Add the entries of a new pair. Some, such as its split and scores, are placeholders that `add` fills in.

        `name` is its id, `listing` is what its row says of it, and `identity` has the hashes of its texts.
        """
        prompt_length, length_a, length_b = listing.lengths
        has_prompt = bool(listing.texts and listing.texts[0])  # `texts` is (prompt, A, B), or None
        prompt_key = identity.prompt if has_prompt else identity.content
        # A group of pairs stays in one split. It is the one that the file names, else that of the row or the prompt.
        default_group = f"{listing.row_key or prompt_key:016x}" if listing.texts else name
        group = listing.group or default_group

        self._content.append(identity.content)
        self._prompt_key.append(prompt_key)
        self._flipped.append(identity.flipped)
        self._has_prompt.append(has_prompt)
        self._sides.extend(identity.sides)
        self._is_rated.append(listing.is_rated)
        self._lengths.extend((length_a, length_b))
        self._models += [self._interned.setdefault(model, model) for model in (listing.model_a, listing.model_b)]
        self._groups.append(group)
        self._own_group.append(bool(listing.group))
        self._subsets.append(self._interned.setdefault(listing.subset, listing.subset))

        self._split.append(0)
        self._scores.extend((math.nan, math.nan))
        self._worth_sums.extend((0, 0))
        self._rankings.append(0)
        self._weights.append(0)
        self._source_weights.append(0)
        self._by_rule.append(False)
        self._row_key.append(0)
        self.gold.append(math.nan)

        if listing.texts and self._keep_texts:
            self._batch.append((name, *listing.texts))
            self._batch_characters += prompt_length + length_a + length_b
            if len(self._batch) >= _BATCH_PAIRS or self._batch_characters >= _BATCH_CHARACTERS:
                self.flush()
