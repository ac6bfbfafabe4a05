"""The cache of tokenised texts: for each model's tokenizer, one shard of tokens for each shard of texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ordray import hashing
from ordray.cache.contents import note_use
from ordray.cache.corpus import Corpus, Shard
from ordray.cache_layout import TOKENS
from ordray.data.tokens.shards import Changes, Sequences, is_whole, read_shards, write_shard
from ordray.errors import BadRow, UserError
from ordray.logs import Meter, log
from ordray.models.files.source import ModelSource


@dataclass(frozen=True)
class TokenizedCorpora:
    sequences: Sequences
    sides: list[np.ndarray]
    """The indices into `sequences` of each pair's responses A and B: one array per corpus, shape (pairs, 2)."""
    changes: Changes
    """The changes that tokenising made to each pair (such as truncation), one corpus after another."""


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


def tokenize(
    corpora: Sequence[Corpus],
    source: ModelSource,
    max_length: int | None,
    cache: str,
    write: Callable[[list[MissingShard]], None] = write_here,
) -> TokenizedCorpora:
    """Return the tokens of several data sets (corpora) for one model, and warn of text that was truncated or lost.

    Each file of texts, a shard, has one cached file of tokens. `write` is called with those that are not cached yet,
    and must write them, here or on a cluster.
    """
    folder = f"{cache}/{TOKENS}/{source.tokens_key(max_length)}"
    text_shards = [shard for corpus in corpora for shard in corpus.shards]
    paths = [f"{folder}/{_token_shard_name(shard)}.arrow" for shard in text_shards]
    texts_by_path = dict(zip(paths, text_shards, strict=True))  # two corpora may have a shard in common
    missing = [path for path in texts_by_path if not is_whole(path)]
    write([MissingShard(path, texts_by_path[path], source, max_length) for path in missing])
    note_use(cache, folder)

    sequences, sides, changes = read_shards(paths)  # `sides` has each pair's two indices into `sequences`
    if changes.cut.any():
        count = f"{changes.cut.sum():,} of {len(sides):,}"
        log.info("%s pairs are cut to %d tokens for %s", count, source.limit(max_length), source.name)
    for warning in text_warnings(changes.lost, changes.typed_marks, source.name):
        log.warning("%s", warning)

    corpus_ends = np.cumsum([len(corpus.pairs) for corpus in corpora])
    return TokenizedCorpora(sequences, np.split(sides, corpus_ends[:-1]), changes)


def text_warnings(lost: np.ndarray, typed_marks: np.ndarray, model: str) -> list[str]:
    """Return warnings about texts that the model will not read as the user may expect.

    `lost` masks the pairs of which the chat template leaves text out, and `typed_marks` those whose texts spell a
    special token, such as `<|im_end|>`.
    """
    warnings = []
    if lost.any():
        warnings.append(
            f"{lost.sum():,} of {len(lost):,} pairs lose text: the chat template of {model} leaves out their "
            "reasoning, tools or whole turns. See `ordray inspect`, and use a template that keeps them."
        )
    if typed_marks.any():
        warnings.append(
            f"{typed_marks.sum():,} of {len(lost):,} pairs have special tokens of {model} typed in their texts. "
            "These are read as plain text; if they stand for turns, give the turns as messages."
        )
    return warnings


def _token_shard_name(shard: Shard) -> str:
    """Return the name of a text shard's token file: a hash of the shard's file name and of which rows are used."""
    return hashing.digest(shard.path.rsplit("/", 1)[1], hashing.key_of(shard.used.tobytes()))
