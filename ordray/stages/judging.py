"""From scores to the table of predictions, and from that to metrics."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray.metrics.quality import Targets, baseline_margins, fit_calibration, measure
from ordray.metrics.rewardbench import benchmark, by_subset
from ordray.pairs.schema import SPLITS, Pairs
from ordray.stages.study import Study, people_targets


def margins(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] - scores[:, 1]


def predictions(pairs: Pairs, rows: np.ndarray, split: np.ndarray, scores: np.ndarray, targets: Targets) -> pa.Table:
    """It holds the targets and lengths too, so that every metric and baseline follows from it alone."""
    return pa.table(
        {
            "id": pa.array(pairs.id[rows], pa.string()),
            "group": pa.array(pairs.group[rows], pa.string()),
            "split": pa.array(SPLITS).take(split),
            "score_a": scores[:, 0],
            "score_b": scores[:, 1],
            "margin": margins(scores),
            "target": targets.share,
            "for_a": targets.for_a,
            "for_b": targets.for_b,
            "length_a": pairs.length_a[rows],
            "length_b": pairs.length_b[rows],
            "subset": pa.array(pairs.subset[rows], pa.string()),
        }
    )


def part(table: pa.Table, split: str) -> pa.Table:
    return table.filter(pc.field("split") == split)


def targets_of(table: pa.Table) -> Targets:
    return Targets(*(table[name].to_numpy() for name in ("target", "for_a", "for_b")))


def baselines(table: pa.Table) -> dict[str, tuple[np.ndarray, float]]:
    """Each baseline's test margins and calibration. Without validation it is calibrated on test, in its favour."""
    test = part(table, "test")
    fitted_on = part(table, "validation") or test
    fit, judged = (
        baseline_margins(rows["length_a"].to_numpy(), rows["length_b"].to_numpy()) for rows in (fitted_on, test)
    )
    return {name: (judged[name], fit_calibration(fit[name], targets_of(fitted_on))) for name in judged}


def judge(table: pa.Table, calibration: float) -> dict[str, Any]:
    parts = {split: rows for split in SPLITS[1:] if len(rows := part(table, split))}
    test, targets = parts["test"], targets_of(parts["test"])
    return {
        "calibration": calibration,
        **{split: measure(rows["margin"].to_numpy(), targets_of(rows), calibration) for split, rows in parts.items()},
        "baselines": {name: measure(margin, targets, factor) for name, (margin, factor) in baselines(table).items()},
        "subsets": _subsets(test["subset"].to_numpy(), test["margin"].to_numpy(), targets),
    }


def judge_sets(study: Study, scores: list[np.ndarray], calibration: float) -> dict[str, dict[str, Any]]:
    """Each of `evaluate.sets`, from the scores of its pairs' sides."""
    judged = {}
    for (name, corpus), sides in zip(study.sets.items(), scores, strict=True):
        targets = people_targets(study, f"evaluate.sets.{name}")
        judged[name] = measure(margins(sides), targets, calibration) | {
            "subsets": _subsets(corpus.pairs.subset, margins(sides), targets),
            "rewardbench": benchmark(corpus.pairs, sides[:, 0], sides[:, 1]),
        }
    return judged


def _subsets(subset: np.ndarray, margin: np.ndarray, targets: Targets) -> dict[str, Any]:
    return by_subset(subset, margin, targets) if subset.any() else {}
