"""What a run or an evaluation measured: metrics.json, and the tables that it follows from."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from ordray import storage
from ordray.documents import to_json
from ordray.evaluation.results import Metrics
from ordray.evaluation.selection import picks_table
from ordray.evaluation.sets import SetsResults
from ordray.metrics.selection import Picks
from ordray.outputs.folder import File, Folder

Kind = TypeVar("Kind", bound=Metrics)


@dataclass(frozen=True)
class Measured(Generic[Kind]):
    metrics: Kind
    predictions: pa.Table
    picks: Picks | None
    """Each test prompt's best-of-n picks, if the data ranks answers."""
    on_sets: SetsResults

    def write(self, folder: Folder) -> None:
        """Write the tables, and then metrics.json, which marks the folder as finished."""
        storage.write_table(folder / File.PREDICTIONS, self.predictions)
        if self.on_sets.predictions is not None:
            storage.write_table(folder / File.SET_PREDICTIONS, self.on_sets.predictions)
        picks_by_set = {"": self.picks} if self.picks else {}
        picks_by_set |= self.on_sets.picks
        if picks_by_set:
            storage.write_table(folder / File.SELECTION, picks_table(picks_by_set))
        storage.write_json(folder / File.METRICS, to_json(self.metrics))
