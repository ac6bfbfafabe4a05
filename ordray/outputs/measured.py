"""What a run or an evaluation measured: metrics.json, and the tables that it follows from."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from ordray import storage
from ordray.documents import to_json
from ordray.evaluation.results import Metrics
from ordray.outputs.folder import File, Folder

Kind = TypeVar("Kind", bound=Metrics)


@dataclass(frozen=True)
class Measured(Generic[Kind]):
    metrics: Kind
    tables: dict[File, pa.Table | None]
    """A table is None if the data gives none."""

    def write(self, folder: Folder) -> None:
        """Write the tables, and then metrics.json, which marks the folder as finished."""
        for file, table in self.tables.items():
            if table is not None:
                storage.write_table(folder / file, table)
        storage.write_json(folder / File.METRICS, to_json(self.metrics))
