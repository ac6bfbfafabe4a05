"""Parquet and Arrow files, read a few rows at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ordray import storage
from ordray.cache_layout import TABLES, entry_within
from ordray.data.files.data_source import DataSource
from ordray.data.rows import Rows
from ordray.errors import UserError

BATCH_ROWS = 512
FORMATS = ("parquet", "arrow", "hub")
"""The formats that are read through Arrow, whose nested cells may need `without_padding`."""


def source(path: str, name: str, format: str) -> DataSource:
    """Open a Parquet or Arrow file as a DataSource, with its metadata as the stamp if it is ordray's output.

    A table that a program passed in memory, which the cache stores under TABLES, gets no stamp.
    """
    first = next(_batches(path, name, format), None)
    metadata = (first is not None and first.schema.metadata) or {}
    is_ordray_output = b"format_version" in metadata and entry_within(path) != TABLES
    stamp = {key.decode(): value.decode() for key, value in metadata.items()} if is_ordray_output else {}
    return DataSource(name, format, lambda: rows(_batches(path, name, format)), stamp=stamp)


def rows(batches: Iterable[pa.RecordBatch | pa.Table]) -> Rows:
    """Yield the rows of Arrow batches as dicts, numbered from 1."""
    number = 1
    for batch in batches:
        for start in range(0, len(batch), BATCH_ROWS):
            yield from enumerate(batch.slice(start, BATCH_ROWS).to_pylist(), number + start)
        number += len(batch)


def without_padding(cell: Any) -> Any:
    """Remove the null keys, other than `content` and `value`, from the dicts in a nested cell.

    Arrow gives all of a column's dicts the same keys, so each tool's schema is padded with the others' keys as nulls.
    """
    if isinstance(cell, dict):
        return {
            key: without_padding(item) for key, item in cell.items() if item is not None or key in ("content", "value")
        }
    return list(map(without_padding, cell)) if isinstance(cell, list) else cell


def _batches(path: str, name: str, format: str) -> Iterator[pa.RecordBatch]:
    with storage.open_input(path) as stream:
        try:
            if format == "parquet":
                # With a buffer, a row group of gigabytes is read page by page.
                file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
                yield from file.iter_batches(BATCH_ROWS, use_threads=False)
            elif stream.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(stream)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                stream.seek(0)
                yield from pa.ipc.open_stream(stream)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{name} is damaged or cut short ({error}). Fetch or export it again.") from None
