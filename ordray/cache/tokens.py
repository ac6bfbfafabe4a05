"""The cache of tokenised texts: for each model's tokenizer, one shard of tokens for each shard of texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ordray import hashing
from ordray.cache.contents import note_use
from ordray.cache.corpus import Corpus, Shard
from ordray.cache_layout import TOKENS
from ordray.data.tokens.cutting import training_limit
from ordray.data.tokens.shards import Changes, Sequences, is_whole, read_shards, write_shard
from ordray.data.tokens.tokenizer import LosesText
from ordray.errors import BadRow, UserError
from ordray.logs import Meter, log
from ordray.models.files.source import ModelSource


@dataclass(frozen=True)
class TokenizedCorpora:
    sequences: Sequences
    sides: list[np.ndarray]
    """The indices into `sequences` of each pair's responses A and B: one array per corpus, shape (pairs, 2).

    After `tokenize_to_train`, those of the first corpus are cut to `limit`.
    """
    scored_sides: list[np.ndarray]
    """The same as they are scored: whole, unless `data.max_length` cuts them."""
    changes: Changes
    """The changes that tokenising made to each pair (such as truncation), one corpus after another."""
    limit: int
    """The most tokens in a sequence of the first corpus's `sides`."""

    def is_in_pieces(self, corpus: int) -> np.ndarray:
        """Return a mask of a corpus's pairs that have a response too long for the model to read at once."""
        has_pieces = np.isin(self.scored_sides[corpus], self.sequences.pieces[:, 0])
        return has_pieces[:, 0] | has_pieces[:, 1]


@dataclass(frozen=True)
class MissingShard:
    """A shard of tokens that is not cached yet, with all that any node needs to write it."""

    path: str
    texts: Shard
    source: ModelSource
    max_length: int | None

    @property
    def pairs(self) -> int:
        return int(self.texts.used.sum())

    def write(self) -> None:
        """Tokenise the texts and write the shard. Raise UserError if a pair cannot be tokenised."""
        try:
            write_shard(self.path, self.texts.read(), self.source.pair_tokenizer(self.max_length))
        except BadRow as error:
            raise UserError(f"A pair cannot be tokenised: {error}. Use another model or template.") from None


def write_here(shards: list[MissingShard]) -> None:
    """Tokenise and write the shards one after another in this process, logging progress."""
    with Meter("Pairs encoded", sum(shard.pairs for shard in shards)) as meter:
        done = 0
        for shard in shards:
            meter.update(done)
            shard.write()
            done += shard.pairs


Write = Callable[[list[MissingShard]], None]
"""A function that writes the shards of tokens that are not cached yet, here or on a cluster."""


def tokenize(
    corpora: Sequence[Corpus], source: ModelSource, max_length: int | None, cache: str, write: Write = write_here
) -> TokenizedCorpora:
    """Return the tokens of several data sets (corpora) as one model scores them: whole, or cut to `max_length`.

    Raise UserError if its chat template leaves any text out.
    """
    shards = [shard for corpus in corpora for shard in corpus.shards]
    sequences, all_sides, changes = read_shards(_token_files(shards, source, max_length, cache, write))
    if changes.lost.any():
        ids = np.concatenate([corpus.pairs.id for corpus in corpora])[changes.lost]
        raise UserError(f"Pair {ids[0]}, one of {len(ids):,}, cannot be read whole: {LosesText(source.name)}.")
    if changes.typed_marks.any():
        log.warning("%s", typed_marks_warning(changes.typed_marks, source.name))

    reader = source.pair_tokenizer(max_length)
    if changes.cut.any():
        fate = "are longer than the" if reader.in_pieces else "are cut to the"
        count = f"{changes.cut.sum():,} of {len(all_sides):,}"
        log.info("%s pairs %s %d tokens that %s reads at once", count, fate, reader.max_length, source.name)
    sides = _by_corpus(all_sides, corpora)
    return TokenizedCorpora(sequences, sides, sides, changes, reader.max_length)


def tokenize_to_train(
    corpora: Sequence[Corpus], source: ModelSource, max_length: int | None, cache: str, write: Write = write_here
) -> TokenizedCorpora:
    """Return what `tokenize` does, and for training on the first corpus also its few longest pairs, cut.

    The limit follows from all of that corpus, so that it is the same for every seed's split.
    """
    whole = tokenize(corpora, source, max_length, cache, write)
    if not source.pair_tokenizer(max_length).in_pieces:  # all is cut already
        return whole
    lengths = whole.sequences.length[whole.sides[0]]
    limit = min(training_limit(lengths), whole.limit)
    is_long = (lengths > limit).any(axis=1) | whole.changes.cut[: len(lengths)]
    if not is_long.any():
        return replace(whole, limit=limit)
    log.info("Training reads up to %d tokens, which cuts %d of %s pairs", limit, is_long.sum(), f"{len(lengths):,}")

    cut_files = _token_files(_only(corpora[0].shards, is_long), source, limit, cache, write)
    sequences, all_sides, all_changes = read_shards([*whole.sequences.shards, *cut_files])
    pairs = len(whole.changes.cut)
    trained_rows = np.arange(pairs)  # for each pair, its row among the whole pairs or the cut ones that follow them
    trained_rows[np.flatnonzero(is_long)] = np.arange(pairs, len(all_sides))
    return TokenizedCorpora(
        sequences,
        sides=_by_corpus(all_sides[trained_rows], corpora),
        scored_sides=_by_corpus(all_sides[:pairs], corpora),
        changes=Changes(*(column[trained_rows] for column in all_changes)),
        limit=limit,
    )


def _token_files(
    shards: Sequence[Shard], source: ModelSource, max_length: int | None, cache: str, write: Write
) -> list[str]:
    """Return the cached file of tokens for each file of texts, after writing those that are missing."""
    folder = f"{cache}/{TOKENS}/{source.tokens_key(max_length)}"
    paths = [f"{folder}/{_token_shard_name(shard)}.arrow" for shard in shards]
    texts_by_path = dict(zip(paths, shards, strict=True))  # two corpora may have a shard in common
    missing = [path for path in texts_by_path if not is_whole(path)]
    write([MissingShard(path, texts_by_path[path], source, max_length) for path in missing])
    note_use(cache, folder)
    return paths


def _only(shards: Sequence[Shard], is_kept: np.ndarray) -> list[Shard]:
    """Return a corpus's shards with only the pairs in the mask, and without the shards that have none of them."""
    ends = np.cumsum([shard.used.sum() for shard in shards])
    kept = []
    for shard, mask in zip(shards, np.split(is_kept, ends[:-1]), strict=True):
        used = shard.used.copy()
        used[shard.used] = mask
        if used.any():
            kept.append(replace(shard, used=used))
    return kept


def _by_corpus(sides: np.ndarray, corpora: Sequence[Corpus]) -> list[np.ndarray]:
    ends = np.cumsum([len(corpus.pairs) for corpus in corpora])
    return np.split(sides, ends[:-1])


def typed_marks_warning(typed_marks: np.ndarray, model: str) -> str:
    """Return the warning about the pairs, in this mask, whose texts spell a special token such as `<|im_end|>`."""
    return (
        f"{typed_marks.sum():,} of {len(typed_marks):,} pairs have special tokens of {model} typed in their texts. "
        "These are read as plain text; if they stand for turns, give the turns as messages."
    )


def _token_shard_name(shard: Shard) -> str:
    """Return the name of a text shard's token file: a hash of the shard's file name and of which rows are used."""
    return hashing.digest(shard.path.rsplit("/", 1)[1], hashing.key_of(shard.used.tobytes()))
