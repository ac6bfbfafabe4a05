"""Turning scores into the table of predictions, and that table into metrics."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing
from ordray.config.schema import MetricName
from ordray.data.types import SPLITS, Pairs
from ordray.evaluation.results import HeldOut, SourceResult
from ordray.labels.model_raters import people_votes
from ordray.labels.votes import aggregate
from ordray.metrics.length import COIN, baseline_margins, fit_length_model, length_bias, log_ratio
from ordray.metrics.paired import Difference, Terms, compare
from ordray.metrics.quality import Accuracy, Quality, Targets, fit_calibration, measure
from ordray.metrics.rewardbench import by_subset


def people_targets(pairs: Pairs, against: str = "votes") -> Targets:
    """Return targets from the votes if `against` is "votes" and there are any, else from the given labels.

    Models' votes count only in data that has no votes by people.
    """
    if against == "votes" and pairs.votes is not None:
        return Targets.of_votes(people_votes(pairs) or pairs.votes, len(pairs)).weighted(pairs.weight)
    assert pairs.given is not None
    return Targets.of_shares(aggregate(pairs.given, pairs, "mean", seed=0)).weighted(pairs.weight)


def margins(scores: np.ndarray) -> np.ndarray:
    """Return A's score minus B's: shape (pairs, 2) to (pairs,)."""
    return scores[:, 0] - scores[:, 1]


def predicted(pairs: Pairs, scores: np.ndarray, length_weight: float) -> np.ndarray:
    """Return each pair's margin, plus the length term that `loss.length_control` keeps out of the (pairs, 2) scores."""
    return margins(scores) + length_weight * log_ratio(pairs.length_a, pairs.length_b)


def predictions(
    pairs: Pairs, rows: np.ndarray, split: np.ndarray, scores: np.ndarray, targets: Targets, length_weight: float
) -> pa.Table:
    """Return the table of predictions.parquet for the pairs at `rows`.

    `split`, `scores` and `targets` have one entry for each of `rows`. The table holds the targets and lengths too, so
    that every metric and baseline can be computed from it alone.
    """
    columns = {
        "id": pa.array(pairs.id[rows], pa.string()),
        "group": pa.array(pairs.group[rows], pa.string()),
        "split": pa.array(SPLITS).take(split),
        "score_a": scores[:, 0],
        "score_b": scores[:, 1],
        "margin": margins(scores) + length_weight * log_ratio(pairs.length_a[rows], pairs.length_b[rows]),
        "target": targets.share,
        "for_a": targets.for_a,
        "for_b": targets.for_b,
        "length_a": pairs.length_a[rows],
        "length_b": pairs.length_b[rows],
        "subset": pa.array(pairs.subset[rows], pa.string()),
    }
    if (pairs.weight != 1).any():
        columns["weight"] = targets.weight
    if len(pairs.source):
        columns["source"] = pa.array(pairs.source[rows], pa.string())
    is_trained_on = np.isin(rows, np.flatnonzero(pairs.trained_on))  # only under `evaluate.trained_on=keep`
    if is_trained_on.any():
        columns["trained_on"] = is_trained_on
    return pa.table(columns)


def part(table: pa.Table, split: str) -> pa.Table:
    """Return the rows of a predictions table that are in the named split."""
    return table.filter(pc.field("split") == split)


def targets_of(table: pa.Table) -> Targets:
    """Return the targets that a predictions table stores."""
    weight = table["weight"].to_numpy() if "weight" in table.column_names else np.ones(len(table))
    return Targets(table["target"].to_numpy(), table["for_a"].to_numpy(), table["for_b"].to_numpy(), weight)


def calibration_on(table: pa.Table) -> float:
    """Return the calibration factor that suits these rows of a predictions table best."""
    return fit_calibration(table["margin"].to_numpy(), targets_of(table))


def quality_on(table: pa.Table, calibration: float) -> Quality:
    """Return every metric on these rows of a predictions table."""
    return measure(table["margin"].to_numpy(), targets_of(table), calibration)


class Baseline(NamedTuple):
    """The predictions of a rule that reads no text."""

    test_margin: np.ndarray
    calibration: float


def baselines(table: pa.Table) -> dict[str, Baseline]:
    """Return a coin flip and the baselines by length, by name.

    They are fitted on the validation pairs. Without any they are fitted on test, which favours them.
    """
    test = part(table, "test")
    validation = part(table, "validation")
    fitted_on = validation if len(validation) else test
    targets = targets_of(fitted_on)
    weight = fit_length_model(_log_ratio(fitted_on), targets)
    fitting_margins = baseline_margins(_log_ratio(fitted_on), weight)
    test_margins = baseline_margins(_log_ratio(test), weight)
    return {
        name: Baseline(test_margins[name], fit_calibration(fitting_margins[name], targets)) for name in test_margins
    }


def terms_of(test: pa.Table, margin: np.ndarray, calibration: float, seed: int) -> dict[MetricName, Terms]:
    """Return each metric's per-pair terms, which paired comparisons need, for these margins on the test rows."""
    pair = hashing.keys_of(test["id"].to_pylist())
    group = hashing.keys_of(test["group"].to_pylist())
    return Terms.of(seed, pair, group, margin, targets_of(test), calibration)


def against_baselines(table: pa.Table, calibration: float) -> dict[str, Difference]:
    """Return the model's calibrated cross-entropy on test minus that of the best length baseline, and of a coin."""
    test = part(table, "test")

    def loss_terms(margin: np.ndarray, factor: float) -> Terms:
        return terms_of(test, margin, factor, seed=0)["calibrated_cross_entropy"]

    model = loss_terms(test["margin"].to_numpy(), calibration)
    by_length = {name: loss_terms(margin, factor) for name, (margin, factor) in baselines(table).items()}
    coin = by_length.pop(COIN)
    strongest = min(by_length, key=lambda name: by_length[name].total.sum())
    rivals = {strongest: (by_length[strongest], model), COIN: (coin, model)}
    return compare(rivals, lower_is_better=True, fewest_seeds=1)


def _log_ratio(table: pa.Table) -> np.ndarray:
    return log_ratio(table["length_a"].to_numpy(), table["length_b"].to_numpy())


def evaluate(table: pa.Table, calibration: float) -> HeldOut:
    """Compute the held-out metrics of a predictions table. `calibration` is the factor on its margins.

    A margin is A's score minus B's, plus a term for their lengths if the model was trained with `loss.length_control`.
    In that case the scores are also measured without the term.
    """
    test = part(table, "test")
    validation = part(table, "validation")
    margin = test["margin"].to_numpy()
    targets = targets_of(test)
    result = HeldOut(
        calibration=calibration,
        test=measure(margin, targets, calibration),
        baselines={
            name: measure(baseline.test_margin, targets, baseline.calibration)
            for name, baseline in baselines(table).items()
        },
        differences=against_baselines(table, calibration),
        subsets=subsets_of(test),
        length=length_bias(_log_ratio(test), margin, targets),
        validation=quality_on(validation, calibration) if len(validation) else None,
    )

    score_margin = pc.subtract(table["score_a"], table["score_b"])
    scores_only = table.set_column(table.column_names.index("margin"), "margin", score_margin)
    has_length_term = not scores_only["margin"].equals(table["margin"])
    if not has_length_term:
        return result
    if len(validation):
        calibration = calibration_on(part(scores_only, "validation"))
    without_length = evaluate(scores_only, calibration)
    # The length bias to report is that of the scores, since the added term follows length by design.
    return replace(result, without_length=without_length.test, length=without_length.length)


def by_source(pairs: Pairs, table: pa.Table, calibration: float, trained: np.ndarray) -> dict[str, SourceResult] | None:
    """Return the counts and test metrics of each of `data.sources`; None if there are none.

    `table` holds the predictions of the held-out pairs, and `trained` the training pairs' indices.
    """
    results = {}
    for name, reading in pairs.reading.get("sources", {}).items():
        held_out = table.filter(pc.field("source") == name)
        training_pairs = int((pairs.source[trained] == name).sum())
        used = training_pairs + len(held_out)
        usable = reading["counts"]["used"]  # counted when the source was read, before the run left any out
        results[name] = SourceResult(
            test=quality_on(part(held_out, "test"), calibration),
            training_pairs=training_pairs,
            rows=reading["rows"],
            counts=reading["counts"] | {"used": used, "left_out": usable - used},
        )
    return results or None


def subsets_of(table: pa.Table) -> dict[str, Accuracy]:
    """Return the accuracy on each named subset of these rows of a predictions table."""
    subset = table["subset"].to_numpy()
    if not subset.any():
        return {}
    return by_subset(subset, table["margin"].to_numpy(), targets_of(table))
