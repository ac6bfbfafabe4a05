"""Running any Ray Data pipeline quietly, with retries, and with ordray's own errors unwrapped."""

import contextlib
import logging
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
from ray.exceptions import RayTaskError

from ordray import logs
from ordray.errors import RunError, TransientError, UserError
from ordray.logs import log

Block = dict[str, np.ndarray]
Row = Mapping[str, Any]

_RETRIES = 3


def of_items(items: Sequence[Row]) -> Any:
    """Return a quiet data set with one block for each item."""
    from ray.data import from_items  # takes a second, and work in this process does without

    return quiet(from_items(items, override_num_blocks=len(items)))


def quiet(dataset: Any) -> Any:
    """Turn off a data set's progress output, set how it retries and reports errors, and return it."""
    context = dataset.context  # its own copy, so the calling program's data sets are as they were
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.raise_original_map_exception = True  # otherwise a UserError arrives only as text in a traceback
    context.actor_init_retry_on_errors = False
    context.wait_for_min_actors_s = -1  # new nodes may take many minutes
    context.retried_map_errors = [TransientError.__name__, "AWS Error"]
    context.max_map_retries = _RETRIES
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
            for values in zip(*block.values(), strict=True):
                yield dict(zip(block.keys(), values, strict=True))


def finish(results: Generator[Row], what: str, total: int) -> None:
    """Take all the rows, with a progress meter named `what` that sums their `done` up to `total`.

    If the first row has a `note`, it is logged.
    """
    done = 0
    with contextlib.closing(results), logs.Meter(what, total) as meter:  # a pipeline must stop before Ray does
        for row in results:
            if done == 0 and "note" in row:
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
