"""What every Ray Data pipeline here shares: quiet, retried after a lost process, and with plain errors."""

import contextlib
import logging
import time
from collections.abc import Generator
from typing import Any

import ray.data
from ray.exceptions import RayTaskError

from ordray.errors import RunError, UserError

log = logging.getLogger("ordray")

_NEWS_SECONDS = 15


def start(items: list[dict[str, Any]]) -> Any:
    """A data set with one block for each item."""
    quiet()
    return ray.data.from_items(items, override_num_blocks=len(items))


def quiet() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.actor_init_retry_on_errors = False
    context.wait_for_min_actors_s = -1  # new nodes may take many minutes
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def results(dataset: Any) -> Generator[dict[str, Any]]:
    """The data set's blocks as they are made."""
    try:
        yield from dataset.iter_batches(batch_size=None, prefetch_batches=0)
    except RayTaskError as error:
        raise plain_cause(error) from None


def finish(dataset: Any, what: str, total: int) -> None:
    """Run a pipeline whose rows say how much they have `done`, and log its progress."""
    done, told = 0, time.monotonic()
    with contextlib.closing(results(dataset)) as blocks:  # on Ctrl-C the pipeline must stop before Ray does
        for block in blocks:
            if not done and "news" in block:
                log.info("%s", block["news"][0])
            done += int(block["done"].sum())
            if time.monotonic() - told > _NEWS_SECONDS:
                log.info("%s: %s of %s", what, f"{done:,}", f"{total:,}")
                told = time.monotonic()


def plain_cause(error: BaseException) -> BaseException:
    """The UserError or RunError that Ray has wrapped, else the error itself."""
    cause: BaseException | None = error
    while cause is not None:
        if type(cause) in (UserError, RunError):
            return cause
        cause = getattr(cause, "cause", None) or cause.__cause__
    return error
