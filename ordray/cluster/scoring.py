"""Running a frozen model over the sequences that the cache lacks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ordray.cache.contents import note_use
from ordray.cache.corpus import Corpus
from ordray.cache.outputs import OutputCache
from ordray.cache.tokens import TokenizedCorpora
from ordray.cluster import pool, ray_data
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.shared_files import for_any_node
from ordray.config.resolved import ResolvedConfig
from ordray.data.tokens.shards import Sequences
from ordray.logs import log
from ordray.models.files.source import ModelSource
from ordray.models.scoring_model import ScoringModel
from ordray.planning.hardware import Resources

# A chunk is the most work that a fault can lose.
_CHUNK_TOKENS_ON_CPU = 32_768
_CHUNK_TOKENS_ON_GPU = 262_144


def pair_scores(model: ScoringModel, corpora: Sequence[Corpus], config: ResolvedConfig) -> list[np.ndarray]:
    """Return the model's scores of responses A and B for each corpus, each of shape (pairs, 2)."""
    return scores_of_tokens(model, tokenize_on_cluster(corpora, model.source, config), config)


def scores_of_tokens(model: ScoringModel, tokens: TokenizedCorpora, config: ResolvedConfig) -> list[np.ndarray]:
    """Return what `pair_scores` does, for corpora that are tokenised already."""
    terms = []
    for _, source in model.terms:
        cache = fill_cache(source, model.output, tokens.sequences, config)
        terms.append(cache.get(tokens.sequences.key).values)
    scores = model.scores(terms, tokens.sequences.start, tokens.sequences.length)
    return [scores[sides] for sides in tokens.sides]


def fill_cache(source: ModelSource, output: Any, sequences: Sequences, config: ResolvedConfig) -> OutputCache:
    """Compute and store the frozen model's `output` for the sequences that the cache lacks, and return the cache."""
    cache = OutputCache.of(config.cache, source, output, config.train.precision)
    note_use(config.cache, cache.folder)
    missing = np.flatnonzero(cache.lacks(sequences.key))
    if not len(missing):
        log.info("All %s texts are in the cache for %s (%s)", f"{len(sequences):,}", source.name, output)
        return cache
    log.info(
        "Scoring %s of %s distinct texts with %s (%s)", f"{len(missing):,}", f"{len(sequences):,}", source.name, output
    )
    shared, precision, longest = for_any_node(source, config.cache), config.train.precision, int(sequences.length.max())
    compiled = config.train.compile is True

    def start(resources: Resources) -> pool.Work:
        from ordray.models.inference import start_frozen

        model = start_frozen(shared, output, precision, longest, int(resources.cpus), resources.gpus, compiled)

        def score(chunk: Sequence[int]) -> dict[str, object]:
            values = model(sequences.tokens(indices := np.asarray(chunk)))
            shared.require_unchanged()  # weights may be mapped from their files, not copied
            cache.add(sequences.key[indices], values, model.scorer.arithmetic)
            return {"done": len(indices), "note": f"Scoring path: {model.compute_path}"}

        return score

    chunks = _chunks(sequences, missing, _CHUNK_TOKENS_ON_GPU if config.oracle.gpus else _CHUNK_TOKENS_ON_CPU)
    ray_data.finish(pool.results(start, chunks, config), "Texts scored", len(missing))
    return cache


def _chunks(sequences: Sequences, missing: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Split the indices `missing` into even chunks of about `tokens` tokens at most.

    They are sorted to put a prompt's responses side by side, so that a pack can share the prompt.
    """
    ordered = missing[np.lexsort((sequences.prompt[missing], sequences.shard[missing]))]
    ends = np.cumsum(sequences.length[ordered], dtype=np.int64)
    size = ends[-1] / math.ceil(ends[-1] / tokens)
    return np.split(ordered, np.flatnonzero(np.diff((ends - 1) // size)) + 1)
