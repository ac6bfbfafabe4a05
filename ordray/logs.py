"""Keeping another library quiet while ordray uses it, and no longer."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def at_level(level: int, name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
