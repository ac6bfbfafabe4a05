"""Running a frozen model over the sequences that the cache lacks, in a Ray Data pool of actors."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray.data

from ordray import storage
from ordray.config import Config
from ordray.models.judge import Judge
from ordray.models.source import FACTS, ModelSource
from ordray.pairs.sequences import Sequences
from ordray.stages import pipelines
from ordray.stages.cache import UNRECORDED, OutputCache
from ordray.stages.encode import encode
from ordray.stages.resources import Hardware, Need, claim
from ordray.stages.texts import Corpus

log = logging.getLogger("ordray")

# A chunk is the most work that a fault can lose.
_CHUNK_TOKENS_ON_CPU = 32_768
_CHUNK_TOKENS_ON_GPU = 262_144
_MOST_CPUS_AN_ACTOR = 4


def judge_scores(judge: Judge, corpora: Sequence[Corpus], config: Config) -> list[np.ndarray]:
    """For each corpus, each pair's scores of A and B. `config` is resolved."""
    encoding = encode(corpora, judge.source, config.data.max_length, str(config.cache))
    terms = []
    for weight, source in judge.terms:
        cache = fill_cache(source, judge.output, encoding.sequences, config)
        outputs = cache.get(encoding.sequences.key)
        if (judge.output, config.train.precision) == ("score", "bf16") and UNRECORDED in outputs.arithmetic:
            log.warning(
                "An earlier ordray rounded the scores in %s to bf16, which makes false ties. "
                "Delete that folder to have them computed again, but not in the middle of a sweep",
                cache.folder,
            )
        terms.append(weight * outputs.values.astype(float))
    return [np.sum(terms, axis=0)[sides] for sides in encoding.sides]


def fill_cache(source: ModelSource, output: str, sequences: Sequences, config: Config) -> OutputCache:
    cache = OutputCache.of(str(config.cache), source, output, config.train.precision)
    missing = np.flatnonzero(cache.lacks(sequences.key))
    if not len(missing):
        log.info("All %s texts are in the cache for %s (%s)", f"{len(sequences):,}", source.name, output)
        return cache
    log.info(
        "Scoring %s of %s distinct texts with %s (%s)", f"{len(missing):,}", f"{len(sequences):,}", source.name, output
    )
    hardware, gpus = Hardware.of_cluster(config.cluster), float(config.oracle.gpus)
    need = hardware.share(config.oracle.actors or 1, gpus, _MOST_CPUS_AN_ACTOR)
    hardware.require(1, need, "oracle.gpus")
    chunks = _chunks(sequences, missing, _CHUNK_TOKENS_ON_GPU if gpus else _CHUNK_TOKENS_ON_CPU)
    actors = min(len(chunks), hardware.holds(need), config.oracle.actors or len(chunks))
    arguments = (for_any_node(source, config), output, config.train.precision, sequences, cache, need)
    scored = pipelines.start([{"indices": chunk} for chunk in chunks]).map(
        _Actor,
        fn_constructor_args=arguments,
        compute=ray.data.ActorPoolStrategy(
            min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=2
        ),
        num_cpus=need.cpus,
        num_gpus=need.gpus,
    )
    pipelines.finish(scored, "Texts scored", len(missing))
    return cache


def for_any_node(source: ModelSource, config: Config) -> ModelSource:
    """With a cache on an object store, a model in a local folder goes there too, for the other nodes."""
    if source.on_hub or storage.is_remote(source.location) or not storage.is_remote(str(config.cache)):
        return source
    copy = f"{config.cache}/models/{source.revision}"
    there = storage.files(copy)
    for name, entry in storage.files(source.location).items():
        if name != FACTS and not name.startswith(".") and (name not in there or there[name].size != entry.size):
            storage.copy(f"{source.location}/{name}", f"{copy}/{name}")
    return dataclasses.replace(source, location=copy)


def _chunks(sequences: Sequences, missing: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Runs of about so many tokens. A prompt's responses stay together, so that a pack can share the prompt."""
    ordered = missing[np.lexsort((sequences.prompt[missing], sequences.shard[missing]))]
    before = np.cumsum(sequences.length[ordered], dtype=np.int64)
    size = before[-1] / math.ceil(before[-1] / tokens)
    return np.split(ordered, np.flatnonzero(np.diff((before - 1) // size)) + 1)


class _Actor:
    """Holds one copy of the model, and writes each chunk to the cache."""

    def __init__(
        self, source: ModelSource, output: Any, precision: str, sequences: Sequences, cache: OutputCache, need: Need
    ) -> None:
        claim(need)
        self._arguments, self._need = (source, output, precision, int(sequences.length.max())), need
        self._sequences, self._cache = sequences, cache
        self._model: Any = None

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        if self._model is None:  # not in __init__, from where an error reaches the user only as a dead actor
            from ordray.models.inference import start_frozen

            self._model = start_frozen(*self._arguments, threads=int(self._need.cpus), gpus=self._need.gpus)
        indices = np.asarray(item["indices"])
        values = self._model(self._sequences.tokens(indices))
        self._cache.add(self._sequences.key[indices], values, self._model.scorer.arithmetic)
        return {"done": len(indices), "news": f"Scoring path: {self._model.path}"}
