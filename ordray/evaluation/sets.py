"""The results on `evaluate.sets`: more data that a run or an evaluation is measured on."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray.data.types import SPLITS, Pairs
from ordray.evaluation import held_out
from ordray.evaluation.results import SetResult
from ordray.evaluation.selection import measure_selection
from ordray.labels.origins import target_parts_of_set
from ordray.metrics.quality import Targets
from ordray.metrics.rewardbench import benchmark
from ordray.metrics.selection import Picks


class ScoredSet(NamedTuple):
    pairs: Pairs
    scores: np.ndarray
    """The scores of each pair's A and B, shape (pairs, 2)."""


class SetsResults(NamedTuple):
    metrics: dict[str, SetResult]
    predictions: pa.Table | None
    """The table of set-predictions.parquet; None without sets."""
    picks: dict[str, Picks]
    """Each prompt's best-of-n picks, for the sets that rank answers."""


def evaluate_sets(sets: dict[str, ScoredSet], calibration: float, length_weight: float) -> SetsResults:
    """Measure a model on each set. `length_weight` is that of the term which `loss.length_control` adds to margins."""
    metrics = {}
    tables = []
    picks = {}
    for name, (pairs, scores) in sets.items():
        targets = _targets(pairs)
        rows = np.flatnonzero(~np.isnan(targets.share))
        split = np.full(len(rows), SPLITS.index("test"))
        table = held_out.predictions(pairs, rows, split, scores[rows], targets[rows], length_weight)
        selection, picked = measure_selection(pairs, rows, scores, targets.share)
        if picked:
            picks[name] = picked
        metrics[name] = SetResult(
            quality=held_out.quality_on(table, calibration),
            subsets=held_out.subsets_of(table),
            rewardbench=benchmark(pairs, scores[:, 0], scores[:, 1]),
            selection=selection,
            trained_on=pairs.counts.get("trained_on", 0),
            trained_on_kept=int(pairs.trained_on.sum()),
        )
        tables.append(_with_name(table, name, targets[rows]))
    predictions = pa.concat_tables(tables, promote_options="default") if tables else None
    return SetsResults(metrics, predictions, picks)


def _targets(pairs: Pairs) -> Targets:
    """Return targets from raters' votes, else the file's labels. A set may join files with different kinds."""
    parts = [(part.rows, held_out.people_targets(part.pairs, part.origin)) for part in target_parts_of_set(pairs)]
    return Targets.of_parts(parts, pairs.weight)


def _with_name(table: pa.Table, name: str, targets: Targets) -> pa.Table:
    """Add the column `set`; and `weight` if it is missing, as it would be null beside a set that has weights."""
    if "weight" not in table.column_names:
        table = table.append_column("weight", [targets.weight])
    return table.append_column("set", pa.repeat(name, len(table)))
