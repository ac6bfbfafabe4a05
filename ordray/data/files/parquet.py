"""Parquet and Arrow files, read a few rows at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ordray.cache_layout import TABLES, entry_within
from ordray.data.files.data_source import DataSource
from ordray.data.files.stored import StoredFile
from ordray.data.rows import Rows
from ordray.errors import UserError

BATCH_ROWS = 512
FORMATS = ("parquet", "arrow", "hub")
"""The formats that are read through Arrow, whose nested cells may need `without_padding`."""


def source(file: StoredFile, format: str) -> DataSource:
    """Open a Parquet or Arrow file as a DataSource."""
    return DataSource(file.name, format, lambda: rows(_batches(file, format)), stamp=_stamp(file, format))


def _stamp(file: StoredFile, format: str) -> dict[str, str]:
    """Return the file's metadata if it is ordray's output, else {}.

    A table that a program passed in memory, which the cache stores under TABLES, gets no stamp.
    """
    first = next(_batches(file, format), None)
    if first is None:
        return {}
    metadata = first.schema.metadata or {}
    if b"format_version" not in metadata or entry_within(file.path) == TABLES:
        return {}
    return {key.decode(): value.decode() for key, value in metadata.items()}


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
    if isinstance(cell, list):
        return list(map(without_padding, cell))
    return cell


def _batches(file: StoredFile, format: str) -> Iterator[pa.RecordBatch]:
    """Yield the batches of a Parquet file, an Arrow file or an Arrow stream. Damage becomes a UserError."""
    with file.open() as stream:
        try:
            if format == "parquet":
                # With a buffer, a row group of gigabytes is read page by page.
                table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
                yield from table.iter_batches(BATCH_ROWS, use_threads=False)
            elif stream.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(stream)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                stream.seek(0)
                yield from pa.ipc.open_stream(stream)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{file.name} is damaged or cut short ({error}). Fetch or export it again.") from None
