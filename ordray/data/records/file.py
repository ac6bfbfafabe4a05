"""A file whose schema is decided, ready to be read into records."""

from collections.abc import Iterator

from ordray.data.files.data_source import DataSource
from ordray.data.records.gathering import gathered
from ordray.data.records.row_reader import RowReader
from ordray.data.rows import Row, Rows
from ordray.data.schema.file_schema import FileSchema


class File:
    """A source of rows with its schema, and what reading it has seen so far: its labels and its row count."""

    def __init__(self, source: DataSource, schema: FileSchema) -> None:
        self.source = source
        self.schema = schema
        self.reader = RowReader(schema)
        self.row_count = 0
        self.sample_repeats_an_id = False
        """True if the first rows already show that the file's ids are those of pairs, not of votes."""

    def rows(self) -> Rows:
        """Return the numbered rows, with nested values lifted and the rows of one ranking gathered into one row."""
        if self.schema.ranking_columns:
            return self._rankings()
        return self._lifted_rows()

    def readable_rows(self) -> Iterator[Row]:
        """Return the rows without their numbers, leaving out any that could not be parsed."""
        return (row for _, row in self.rows() if isinstance(row, dict))

    def _rankings(self) -> Rows:
        with self.source.held_open():
            yield from gathered(self._lifted_rows, self.schema.roles, self.schema.ranking_columns)

    def _lifted_rows(self) -> Rows:
        """Yield the numbered rows with nested values lifted, and set `row_count` after the last."""
        count = 0
        for number, row in self.source.rows():
            count += 1
            if isinstance(row, dict):
                row = self.schema.columns.lifted(row, self.schema.fields)
            yield number, row
        self.row_count = count
