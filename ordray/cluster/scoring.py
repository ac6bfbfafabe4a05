"""A frozen model's scores of pairs: from the cache, which Ray Data first fills with what it lacks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ordray.cache.contents import note_use
from ordray.cache.corpus import Corpus
from ordray.cache.outputs import OutputCache
from ordray.cache.tokens import TokenizedCorpora
from ordray.cluster.ray_data import score_on_cluster, tokenize_on_cluster
from ordray.config.resolved import ResolvedConfig
from ordray.data.tokens.shards import Sequences
from ordray.errors import UserError
from ordray.logs import log
from ordray.models.files.source import ModelSource
from ordray.models.scoring_model import ScoringModel

# A chunk is the most work that a fault can lose.
_CHUNK_TOKENS_ON_CPU = 32_768
_CHUNK_TOKENS_ON_GPU = 262_144


def pair_scores(model: ScoringModel, corpora: Sequence[Corpus], config: ResolvedConfig) -> list[np.ndarray]:
    """Return the model's scores of responses A and B for each corpus, each of shape (pairs, 2)."""
    return scores_of_tokens(model, tokenize_on_cluster(corpora, model.source, config), config)


def scores_of_tokens(model: ScoringModel, tokens: TokenizedCorpora, config: ResolvedConfig) -> list[np.ndarray]:
    """Return what `pair_scores` does, for corpora that are tokenised already."""
    if model.output == "logprob":
        require_one_piece(model.source, tokens, corpora=range(len(tokens.sides)))
    outputs = []  # of a reward model, or of a policy and its reference
    for _, source in model.terms:
        cache = fill_cache(source, model.output, tokens.sequences, config)
        outputs.append(cache.get(tokens.sequences.key).values)
    piece_scores = model.scores(outputs, tokens.sequences.start, tokens.sequences.length)
    scores = tokens.sequences.text_scores(piece_scores)
    return [scores[sides] for sides in tokens.scored_sides]


def require_one_piece(policy: ModelSource, tokens: TokenizedCorpora, corpora: range) -> None:
    """Raise UserError if a response in these corpora is too long for a policy, whose score has no pieces."""
    too_long = sum(int(tokens.is_in_pieces(corpus).sum()) for corpus in corpora)
    if too_long:
        raise UserError(
            f"{policy.name} is a policy, and cannot score a response that does not fit its {policy.longest:,} "
            f"positions; {too_long:,} pairs have one. Remove them, or set data.max_length={policy.longest} to cut them."
        )


def fill_cache(source: ModelSource, output: Any, sequences: Sequences, config: ResolvedConfig) -> OutputCache:
    """Compute and store the frozen model's `output` for the sequences that the cache lacks, and return the cache."""
    cache = OutputCache.of(config.cache, source, output, config.train.precision)
    note_use(config.cache, cache.folder)
    missing = np.flatnonzero(cache.lacks(sequences.key))
    if len(missing) == 0:
        log.info("All %s texts are in the cache for %s (%s)", f"{len(sequences):,}", source.name, output)
        return cache

    log.info(
        "Scoring %s of %s distinct texts with %s (%s)", f"{len(missing):,}", f"{len(sequences):,}", source.name, output
    )
    chunk_tokens = _CHUNK_TOKENS_ON_GPU if config.oracle.gpus else _CHUNK_TOKENS_ON_CPU
    chunks = _chunks(sequences, missing, chunk_tokens)
    score_on_cluster(source, output, sequences, chunks, cache, config)
    return cache


def _chunks(sequences: Sequences, missing: np.ndarray, most_tokens: int) -> list[np.ndarray]:
    """Split the indices `missing` into even chunks of about `most_tokens` tokens at most.

    They are sorted to put a prompt's responses side by side, so that a pack can share the prompt.
    """
    ordered = missing[np.lexsort((sequences.prompt[missing], sequences.shard[missing]))]
    ends = np.cumsum(sequences.length[ordered], dtype=np.int64)
    total_tokens = ends[-1]
    tokens_per_chunk = total_tokens / math.ceil(total_tokens / most_tokens)
    chunk_of = (ends - 1) // tokens_per_chunk  # a sequence goes to the chunk in which its last token falls
    chunk_starts = np.flatnonzero(np.diff(chunk_of)) + 1
    return np.split(ordered, chunk_starts)
