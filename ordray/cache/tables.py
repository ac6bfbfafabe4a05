"""Data that is given in memory, written to the cache so that a run can be repeated from its config.yaml."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from ordray import storage
from ordray.cache_layout import TABLES
from ordray.errors import UserError


def store_table(data: Any, cache: str) -> str:
    """Write rows, a mapping of columns, a DataFrame, an Arrow table or a Dataset to the cache. Returns the path."""
    try:
        table = _as_table(data)
    except UserError:  # a ValueError too, but one that already says what is wrong
        raise
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UserError(
            f"Cannot read a {type(data).__name__} as a table ({error}). "
            "Give a path, one split of a Dataset, or a DataFrame or dicts with one type in each column."
        ) from None

    # The file is named by a hash of the table's bytes, so the same data gives the same path.
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table)
    path = f"{cache}/{TABLES}/{hashlib.sha256(content.getvalue()).hexdigest()[:24]}.parquet"
    storage.write_table(path, table)
    return path


def is_table(data: object) -> bool:
    """Return whether the data has columns, so that iterating over it would not give its rows one by one."""
    return isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__") or _is_dataset(data)


def _is_dataset(data: object) -> bool:
    """Return whether the data is a `datasets.Dataset`. One that streams has no length, and gives its rows."""
    return hasattr(data, "with_format") and hasattr(data, "__len__") and not isinstance(data, Mapping)


def _as_table(data: Any) -> pa.Table:
    if _is_dataset(data):
        return data.with_format("arrow")[:]
    if is_table(data):
        return pa.table(data)
    return _table_of_rows(data)


def _table_of_rows(data: Iterable[object]) -> pa.Table:
    """Return a table with a column for every key that any row has. A row that lacks one has null there."""
    rows = []
    for number, row in enumerate(data, 1):
        if not isinstance(row, Mapping):
            raise UserError(
                f"Row {number:,} of the data is a {type(row).__name__}, which names no columns. Give each row as a "
                'dict, such as {"prompt": ..., "chosen": ..., "rejected": ...}.'
            )
        rows.append(row)
    if not rows:
        raise UserError("The data has no rows. A generator gives its rows only once; keep them in a list.")
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})
