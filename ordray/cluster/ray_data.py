"""Ray Data pipelines: tokenising and drawing labels, and helpers that keep any pipeline quiet, retried and plain."""

import contextlib
import logging
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.exceptions import RayTaskError

from ordray import logs
from ordray.cache.corpus import Corpus
from ordray.cache.tokens import MissingShard, TokenizedCorpora, tokenize, write_here
from ordray.cluster.runtime.shared_files import for_any_node
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.data.types import Pairs
from ordray.errors import RunError, TransientError, UserError
from ordray.labels.labelling import draw, draw_labels, is_drawn
from ordray.logs import log
from ordray.models.files.source import ModelSource

Block = dict[str, np.ndarray]
Row = Mapping[str, Any]

_RETRIES = 3
_BLOCK_ROWS = 65_536
_MAX_PAIRS_ON_DRIVER = 20_000


def of_items(items: Sequence[Mapping[str, object]]) -> Any:
    """Return a quiet data set with one block for each item."""
    from ray.data import from_items  # takes a second, and work in this process does without

    return quiet(from_items(items, override_num_blocks=len(items)))


def quiet(dataset: Any) -> Any:
    """Turn off a data set's progress output, set how it retries and reports errors, and return it."""
    context = dataset.context  # its own copy, so the calling program's data sets are as they were
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True  # otherwise a UserError arrives only as text in a traceback
    context.actor_init_retry_on_errors = False
    context.wait_for_min_actors_s = -1  # new nodes may take many minutes
    context.retried_map_errors, context.max_map_retries = [TransientError.__name__, "AWS Error"], _RETRIES
    return dataset


def blocks(dataset: Any) -> Generator[Block]:
    """Run a pipeline and yield its blocks as they are made. A task's UserError or RunError is raised unwrapped."""
    try:
        with logs.at_level(logging.CRITICAL, "ray.data"):
            yield from dataset.iter_batches(batch_size=None, prefetch_batches=0)
    except RayTaskError as error:
        raise plain_cause(error) from None


def rows(dataset: Any) -> Generator[Row]:
    """Run a pipeline and yield its rows as they are made."""
    with contextlib.closing(blocks(dataset)) as stream:
        for block in stream:
            yield from (dict(zip(block, values, strict=True)) for values in zip(*block.values(), strict=True))


def finish(results: Generator[Row], what: str, total: int) -> None:
    """Take all the rows, with a progress meter named `what` that sums their `done` up to `total`.

    If the first row has a `note`, it is logged.
    """
    done = 0
    with contextlib.closing(results), logs.Meter(what, total) as meter:  # a pipeline must stop before Ray does
        for row in results:
            if not done and "note" in row:
                log.info("%s", row["note"])
            done += int(row["done"])
            meter.update(done)


def plain_cause(error: BaseException) -> BaseException:
    """Return the UserError or RunError that Ray has wrapped in `error`, else `error` itself."""
    cause: BaseException | None = error
    while cause is not None:
        if type(cause) in (UserError, RunError, TransientError):
            return cause
        cause = getattr(cause, "cause", None) or cause.__cause__
    return error


def tokenize_on_cluster(corpora: Sequence[Corpus], source: ModelSource, config: LocatedConfig) -> TokenizedCorpora:
    """Tokenize the corpora for a model. Shards that the cache lacks are written here if small, else by Ray workers."""

    def write(shards: list[MissingShard]) -> None:
        is_small = sum(shard.pairs for shard in shards) <= _MAX_PAIRS_ON_DRIVER  # done before a worker would start
        if is_small or not ray.is_initialized():
            write_here(shards)
        else:
            shared = for_any_node(source, config.cache)
            _write_in_workers([replace(shard, source=shared) for shard in shards])

    return tokenize(corpora, source, config.data.max_length, config.cache, write)


def _write_in_workers(shards: list[MissingShard]) -> None:
    def write_one(item: dict[str, int]) -> dict[str, int]:
        shards[item["index"]].write()
        return {"done": shards[item["index"]].pairs}

    items = of_items([{"index": index} for index in range(len(shards))])
    finish(rows(items.map(write_one)), "Pairs encoded", sum(shard.pairs for shard in shards))


def draw_on_cluster(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int) -> np.ndarray:
    """Return the same labels as `labelling.draw_labels`, drawn block by block in a Ray Data map."""
    settings, seed = config.labels, config.seed
    if not (is_drawn(settings) and ray.is_initialized()):
        return draw_labels(pairs, shares, config, epochs)
    from ray.data import from_arrow

    def label_block(block: Block) -> Block:
        return {"row": block["row"], "labels": draw(block, settings, seed, epochs)}

    table = pa.table({"share": shares, "key": pairs.key, "flipped": pairs.flipped, "row": np.arange(len(pairs))})
    dataset = from_arrow([table.slice(begin, _BLOCK_ROWS) for begin in range(0, len(table), _BLOCK_ROWS)])
    labels = np.empty((len(pairs), epochs if settings.resample else 1))
    # The map asks for no CPU, as the trials of a sweep may hold them all.
    for block in blocks(quiet(dataset).map_batches(label_block, batch_size=None, num_cpus=0)):
        labels[block["row"]] = block["labels"]
    return labels
