"""Ray Data: the work on all pairs that comes before training.

    pairs ─▶ 1. tokens ─▶ 2. the oracle's scores ─▶ 3. labels

1. Tasks tokenise the texts, one shard each.
2. A pool of actors, each of which loads the oracle once, scores the distinct token sequences. The same pool runs any
   other frozen model: DPO's reference, the backbone under a head, or a judge.
3. Tasks turn the scores into labels on an ordinal scale.

In the first two, a row of the data set only names a piece of work, and the worker writes the result to the cache. So
the texts stay out of Ray's object store, and a job that is stopped keeps what it has done. When not connected to Ray,
each stage does the same work in this process. `ray.data` is imported late, since it takes a second.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray

from ordray.cache.corpus import Corpus
from ordray.cache.outputs import OutputCache
from ordray.cache.tokens import MissingShard, TokenizedCorpora, tokenize, tokenize_to_train, write_here
from ordray.cluster.runtime import pipelines
from ordray.cluster.runtime.pipelines import Block, Row
from ordray.cluster.runtime.resources import cluster_hardware, restrict_to
from ordray.cluster.runtime.shared_files import for_any_node
from ordray.config import Config
from ordray.config.resolved import LocatedConfig, ResolvedConfig
from ordray.data.tokens.shards import Sequences
from ordray.data.types import Pairs
from ordray.labels.labelling import draw, draw_labels, is_drawn
from ordray.models.files.source import ModelSource
from ordray.planning.hardware import Resources

Work = Callable[[Any], Row]
"""A function that holds a loaded model, and turns one item into a row of results."""
Start = Callable[[Resources], Work]
"""A function that loads a model on a worker's resources, and returns the `Work` that uses it."""

_MAX_PAIRS_ON_DRIVER = 20_000
"""This many pairs are tokenised before a worker would have started."""
_MAX_CPUS_PER_ACTOR = 4
_BLOCK_ROWS = 65_536


# 1. Tokens


def tokenize_on_cluster(
    corpora: Sequence[Corpus], source: ModelSource, config: LocatedConfig, to_train: bool = False
) -> TokenizedCorpora:
    """Tokenize the corpora for a model. Shards that the cache lacks are written here if small, else by Ray workers."""

    def write_missing(shards: list[MissingShard]) -> None:
        is_small = sum(shard.pairs for shard in shards) <= _MAX_PAIRS_ON_DRIVER
        if is_small or not ray.is_initialized():
            write_here(shards)
        else:
            shared = for_any_node(source, config.cache)
            _write_in_workers([replace(shard, source=shared) for shard in shards])

    if to_train:
        return tokenize_to_train(corpora, source, config.data.max_length, config.cache, write_missing)
    return tokenize(corpora, source, config.data.max_length, config.cache, write_missing)


def _write_in_workers(shards: list[MissingShard]) -> None:
    """Tokenise each shard and write it to the cache, in a Ray Data task of its own."""

    def write_one(row: Row) -> Row:
        shard = shards[row["index"]]
        shard.write()
        return {"done": shard.pairs}

    dataset = pipelines.of_items([{"index": index} for index in range(len(shards))]).map(write_one)
    pipelines.finish(pipelines.rows(dataset), "Pairs encoded", total=sum(shard.pairs for shard in shards))


# 2. Scores


def score_on_cluster(
    source: ModelSource,
    output: Any,
    sequences: Sequences,
    chunks: list[np.ndarray],
    cache: OutputCache,
    config: ResolvedConfig,
) -> None:
    """Run a frozen model on a pool of actors, and add its outputs to `cache`.

    `output` names what is wanted of the model, such as "score" or "logprob". An actor takes one chunk at a time, which
    holds indices into `sequences`, the distinct token sequences.
    """
    shared_source = for_any_node(source, config.cache)  # at a location that every node can read
    precision = config.train.precision
    compiled = config.train.compile is True  # "auto" does not compile a frozen model
    longest = int(sequences.length.max())

    def load_model(resources: Resources) -> Work:
        from ordray.models.inference import start_frozen  # imports torch

        model = start_frozen(
            shared_source,
            output,
            precision,
            longest,
            threads=int(resources.cpus),
            gpus=resources.gpus,
            compiled=compiled,
        )

        def score(chunk: Sequence[int]) -> Row:
            indices = np.asarray(chunk)
            values = model(sequences.tokens(indices))
            # The weights may be memory-mapped, so a change to their files would have spoilt these values.
            shared_source.require_unchanged()
            # Stored by each sequence's hash. `arithmetic` names the device, kernel and dtype, which decide rounding.
            cache.add(sequences.key[indices], values, model.scorer.arithmetic)
            return {"done": len(indices), "note": f"Scoring path: {model.compute_path}"}

        return score

    results = map_on_pool(load_model, chunks, config)
    pipelines.finish(results, "Texts scored", total=sum(len(chunk) for chunk in chunks))


def map_on_pool(start: Start, items: Sequence[object], config: ResolvedConfig) -> Generator[Row]:
    """Yield one row of results for each item, in any order, from a pool of actors that each hold a model.

    Each actor calls `start` once, to load its model and get the function that it applies to items.
    """
    most_actors, resources = pool_capacity(config)
    if not ray.is_initialized():
        work = start(resources)
        yield from map(work, items)
        return
    from ray.data import ActorPoolStrategy

    actors = min(most_actors, len(items))
    tasks_per_actor = 2 if len(items) > most_actors else 1  # with few items, none should queue behind another
    pool = ActorPoolStrategy(
        min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=tasks_per_actor
    )
    dataset = pipelines.of_items([{"item": item} for item in items]).map(
        _Actor,
        fn_constructor_args=(start, resources),
        compute=pool,
        num_cpus=resources.cpus,
        num_gpus=resources.gpus,
    )
    yield from pipelines.rows(dataset)


class _Actor:
    """One actor of the pool. It loads its model at its first row, and keeps it for the others."""

    def __init__(self, start: Start, resources: Resources) -> None:
        restrict_to(resources)
        self._start = start
        self._resources = resources
        self._work: Work | None = None

    def __call__(self, row: Row) -> Row:
        if self._work is None:  # not in __init__, from where an error reaches the user only as a dead actor
            self._work = self._start(self._resources)
        return self._work(row["item"])


class PoolCapacity(NamedTuple):
    most_actors: int
    resources: Resources
    """What each actor gets."""


def pool_capacity(config: ResolvedConfig) -> PoolCapacity:
    """Size the pool from `oracle.actors`, `oracle.gpus` and the cluster. Raise UserError if not one actor fits."""
    hardware = cluster_hardware(config.cluster)
    asked_actors = config.oracle.actors
    if ray.is_initialized():
        resources = hardware.resources_for(asked_actors or 1, config.oracle.gpus, most_cpus=_MAX_CPUS_PER_ACTOR)
    else:  # this process is the only worker, and may have all the CPUs
        resources = hardware.resources_for(asked_actors or 1, config.oracle.gpus)
    hardware.require(1, resources, "oracle.gpus")
    most_actors = hardware.holds(resources)
    if asked_actors:
        most_actors = min(most_actors, asked_actors)
    return PoolCapacity(most_actors, resources)


# 3. Labels


def draw_on_cluster(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """Draw each pair's label in a Ray Data map. `shares` holds each pair's probability that response A is the better.

    The result has shape (pairs, epochs), or (pairs, 1) if all epochs use the same labels. It equals that of
    `draw_labels`, which works in this process: a pair's random number is a hash of the seed and its key, so it does not
    depend on the blocks.
    """
    settings = config.labels
    seed = config.seed
    labels_are_shares = not is_drawn(settings)  # soft labels, with nothing to sample or round
    if labels_are_shares or not ray.is_initialized():
        return draw_labels(pairs, shares, config, epochs)
    from ray.data import from_arrow

    def label_block(block: Block) -> Block:
        return {"row": block["row"], "labels": draw(block, settings, seed, epochs)}

    # `flipped` marks the pairs whose A sorts after B. With it, swapping A and B mirrors a label.
    table = pa.table({"share": shares, "key": pairs.key, "flipped": pairs.flipped, "row": np.arange(len(pairs))})
    dataset = from_arrow([table.slice(begin, _BLOCK_ROWS) for begin in range(0, len(table), _BLOCK_ROWS)])
    # The map asks for no CPU, as the trials of a sweep may hold them all.
    labelled = pipelines.quiet(dataset).map_batches(label_block, batch_size=None, num_cpus=0)

    labels_per_pair = epochs if settings.resample else 1
    labels = np.empty((len(pairs), labels_per_pair))
    for block in pipelines.blocks(labelled):
        labels[block["row"]] = block["labels"]
    return labels
