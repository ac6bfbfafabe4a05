"""Knowing text again that a model trained on, by its hashes, and leaving it out of a test."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.cache.corpus import Corpus
from ordray.data.types import Turns
from ordray.errors import UserError

_COLUMNS = ("pair", "prompt", "text_a", "text_b")


@dataclass(frozen=True)
class TextHashes:
    """Hashes of some pairs, as a model stores those that it trained on. Each array has an entry for every pair."""

    pair: np.ndarray
    """`Pairs.content`: the exact texts."""
    prompt: np.ndarray
    """`Pairs.prompt_key`: the exact prompt."""
    text_a: np.ndarray
    """The prompt, whatever its case and spacing; in a pair without one, response A."""
    text_b: np.ndarray
    """The same, with response B."""

    @classmethod
    def of(cls, corpus: Corpus) -> "TextHashes":
        pairs = corpus.pairs
        texts = np.repeat(prompt_hashes(corpus)[:, None], 2, axis=1)
        if not pairs.has_prompt.all():
            texts = np.where(pairs.has_prompt[:, None], texts, side_hashes(corpus))
        return cls(pairs.content, pairs.prompt_key, texts[:, 0], texts[:, 1])

    @classmethod
    def from_table(cls, table: pa.Table) -> "TextHashes":
        """Read a stored table. A column that it lacks is 0 throughout."""
        unknown = np.zeros(len(table), np.uint64)
        return cls(*(table[name].to_numpy() if name in table.column_names else unknown for name in _COLUMNS))

    @classmethod
    def union(cls, records: Iterable["TextHashes"] = ()) -> "TextHashes":
        """Return each pair of the records once, as the first record that has it gives it."""
        no_pairs = pa.schema(dict.fromkeys(_COLUMNS, pa.uint64())).empty_table()
        joined = cls.from_table(pa.concat_tables([no_pairs, *(record.table() for record in records)]))
        _, first = np.unique(joined.pair, return_index=True)
        return joined.take(first)

    def __len__(self) -> int:
        return len(self.pair)

    def table(self) -> pa.Table:
        return pa.table({name: getattr(self, name) for name in _COLUMNS})

    def take(self, rows: np.ndarray) -> "TextHashes":
        return TextHashes(self.pair[rows], self.prompt[rows], self.text_a[rows], self.text_b[rows])

    def shares_text_with(self, trained: "TextHashes") -> np.ndarray:
        """Return a mask of these pairs whose prompt, or without one either response, is among the `trained` pairs."""
        # A record may lack all but `pair`. A pair that it has then supplies the other hashes.
        is_recorded = np.isin(self.pair, trained.pair) | np.isin(self.prompt, trained.prompt)
        texts = np.concatenate([trained.text_a, trained.text_b, self.text_a[is_recorded], self.text_b[is_recorded]])
        return is_recorded | np.isin(self.text_a, texts) | np.isin(self.text_b, texts)


def prompt_hashes(corpus: Corpus) -> np.ndarray:
    """Return a hash of each pair's prompt that ignores case and spacing, as many tokenizers do."""
    tables = (shard.read() for shard in corpus.shards)
    return hashing.keys_of(_plain(prompt) for texts in tables for prompt in texts["prompt"].to_pylist())


def side_hashes(corpus: Corpus) -> np.ndarray:
    """Return a hash of the prompt with each response, shape (pairs, 2), that ignores case and spacing."""
    hashes = []
    for shard in corpus.shards:
        for pair in shard.read().to_pylist():
            prompt = _plain(pair["prompt"])
            hashes.append([hashing.key_of(f"{prompt}\1{_plain(pair[side])}") for side in ("response_a", "response_b")])
    return np.array(hashes, np.uint64)


def _plain(turns: Turns) -> str:
    """Return the turns' words in lower case. Stored models hold hashes of this, so it must never change."""
    texts = (f"{turn['content']} {turn.get('more') or ''}" for turn in turns)
    return "\0".join(" ".join(text.casefold().split()) for text in texts)


def marked(corpus: Corpus, trained: TextHashes, hashes: TextHashes | None = None) -> Corpus:
    """Return the corpus with `pairs.trained_on` also true for the pairs that share text with the `trained` pairs.

    `hashes` are the corpus's own, if they are at hand.
    """
    is_trained_on = np.zeros(len(corpus.pairs), bool)
    if len(trained):
        is_trained_on = (hashes or TextHashes.of(corpus)).shares_text_with(trained)
    is_trained_on[np.flatnonzero(corpus.pairs.trained_on)] = True
    return replace(corpus, pairs=replace(corpus.pairs, trained_on=is_trained_on))


class Tested(NamedTuple):
    """The part of a corpus that a model is measured on."""

    corpus: Corpus
    rows: np.ndarray
    """The indices of its pairs in the whole corpus."""


def part_to_test(corpus: Corpus, name: str, setting: Literal["leave-out", "keep"]) -> Tested:
    """Apply `evaluate.trained_on` to a `marked` corpus, called `name`. Raise UserError if that leaves nothing."""
    pairs = corpus.pairs
    if setting == "keep" or not pairs.trained_on.any():
        return Tested(corpus, np.arange(len(pairs)))
    if (pairs.trained_on | pairs.is_training_only).all():
        raise UserError(
            f"Every prompt of {name} is in the model's training data, so none can test it. Give data with other "
            "prompts. To measure how well the model fits its training data, set evaluate.trained_on=keep."
        )
    return Tested(_without(corpus, pairs.trained_on), np.flatnonzero(~pairs.trained_on))


def _without(corpus: Corpus, is_trained_on: np.ndarray) -> Corpus:
    """Return the corpus without the masked pairs, which are counted as `trained_on`."""
    shards = []
    start = 0
    for shard in corpus.shards:
        end = start + int(shard.used.sum())
        used = shard.used.copy()
        used[shard.used] = ~is_trained_on[start:end]
        if used.any():
            shards.append(replace(shard, used=used))
        start = end
    pairs = corpus.pairs.take(np.flatnonzero(~is_trained_on))
    counts = pairs.counts | {"trained_on": int(is_trained_on.sum())}
    return replace(corpus, pairs=replace(pairs, counts=counts), shards=tuple(shards))
