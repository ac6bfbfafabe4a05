"""Several models side by side, on the test pairs that they share."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from ordray.config.schema import MetricName
from ordray.documents import flattened
from ordray.errors import UserError
from ordray.evaluation import held_out
from ordray.metrics.paired import Differences, OverSeeds, Terms, compare_all, summarise

_MAX_SUBSETS = 40
_MAX_DISAGREEMENTS = 10


@dataclass(frozen=True, kw_only=True)
class OnSubset:
    """One model's test metrics on one subset of the shared pairs."""

    pairs: int
    test: dict[MetricName, OverSeeds]
    difference: Differences | None = None
    """This model's metrics minus the first model's; None for the first model."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """One model's test metrics on all shared pairs, and on each of the largest subsets."""

    name: str
    overall: OnSubset = flattened()
    subsets: dict[str, OnSubset]


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    id: str
    target: float
    predicted: list[float]
    """Each model's calibrated share for A."""
    prompt: str | None = None
    response_a: str | None = None
    response_b: str | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of `ordray compare`."""

    decision: str
    next: str
    pairs: int
    models: list[Model]
    disagreements: list[Disagreement]
    note: str
    warnings: list[str]


@dataclass(frozen=True)
class TrainedPairsLeftOut:
    model: str
    pairs: int


@dataclass(frozen=True)
class TrainedOnAll:
    model: str


@dataclass(frozen=True)
class OtherTargets:
    model: str
    first: str
    pairs: int


@dataclass(frozen=True)
class FewerShared:
    shared: int
    most: int


ComparisonWarning = TrainedPairsLeftOut | TrainedOnAll | OtherTargets | FewerShared


class _ModelOnSubset(NamedTuple):
    """One model, by its index, on one subset of the pairs."""

    model: int
    subset: str


@dataclass(frozen=True)
class Compared:
    """Several models' predictions of the test pairs that they all have."""

    names: list[str]
    pairs: pa.Table
    """The first model's predictions of the shared pairs. Its A/B order and targets are used for all models."""
    margins: np.ndarray
    """Each model's margin for each pair, shape (models, pairs)."""
    calibrations: list[float]
    warnings: list[ComparisonWarning]

    def models(self) -> list[Model]:
        """Return each model's metrics and differences from the first, on all pairs and on the largest subsets."""
        subset = self.pairs["subset"].to_numpy()
        largest = [name for name, _ in Counter(filter(None, subset)).most_common(_MAX_SUBSETS)]
        on_all = self._results_on({"": np.ones(len(subset), bool)})
        on_subsets = self._results_on({name: subset == name for name in largest})
        models = []
        for index, name in enumerate(self.names):
            subsets = {key: on_subsets[_ModelOnSubset(index, key)] for key in largest}
            models.append(Model(name=name, overall=on_all[_ModelOnSubset(index, "")], subsets=subsets))
        return models

    def disagreements(self) -> list[Disagreement]:
        """Return the pairs on which the models' calibrated shares for A lie furthest apart, largest gap first."""
        shares = expit(self.margins * np.array(self.calibrations)[:, None])
        spread = np.ptp(shares, axis=0)
        if not spread.any():  # as when all calibrations are 0
            spread = np.ptp(expit(self.margins), axis=0)
        widest = np.argsort(-spread, kind="stable")[:_MAX_DISAGREEMENTS].tolist()
        return [
            Disagreement(
                id=self.pairs["id"][row].as_py(),
                target=self.pairs["target"][row].as_py(),
                predicted=shares[:, row].tolist(),
            )
            for row in widest
            if spread[row]
        ]

    def _results_on(self, subsets: dict[str, np.ndarray]) -> dict[_ModelOnSubset, OnSubset]:
        """Return each model's metrics on each subset, and their differences from the first model's.

        `subsets` maps names to masks of the pairs. `Terms` hold a metric's value for each pair.
        """
        terms: dict[_ModelOnSubset, dict[MetricName, Terms]] = {}
        for model, (margin, calibration) in enumerate(zip(self.margins, self.calibrations, strict=True)):
            for name, rows in subsets.items():
                pairs = self.pairs.filter(rows)
                # Results are paired by seed, so every model counts as one run with the same seed.
                terms[_ModelOnSubset(model, name)] = held_out.terms_of(pairs, margin[rows], calibration, seed=0)

        with_first = {}
        for part in terms:
            if part.model > 0:
                first = _ModelOnSubset(model=0, subset=part.subset)
                with_first[part] = (terms[first], terms[part])
        differences = compare_all(with_first, fewest_seeds=1)  # Holm's correction spans all models and subsets

        results = {}
        for part, by_metric in terms.items():
            results[part] = OnSubset(
                pairs=int(subsets[part.subset].sum()),
                test={metric: summarise(values) for metric, values in by_metric.items()},
                difference=differences.get(part),
            )
        return results


def align(names: list[str], tests: list[pa.Table], calibrations: list[float]) -> Compared | None:
    """Line up the models' test predictions on the pairs that all of them have. Return None if there are none.

    All margins (A's score minus B's) are turned to the first model's order of A and B.
    """
    tests, warnings = _without_trained_pairs(names, tests)
    shared = functools.reduce(np.intersect1d, [test["id"].to_numpy() for test in tests])
    if not len(shared):
        return None
    first, *others = [_rows_with_ids(test, shared) for test in tests]

    margins = [first["margin"].to_numpy()]
    for name, test in zip(names[1:], others, strict=True):
        sign = _swap_signs(first, test, both=f"{names[0]} and {name}")
        margins.append(sign * test["margin"].to_numpy())
        target_in_first_order = 0.5 + sign * (test["target"].to_numpy() - 0.5)
        differs = ~np.isclose(target_in_first_order, first["target"].to_numpy())
        if differs.any():
            warnings.append(OtherTargets(model=name, first=names[0], pairs=int(differs.sum())))

    most = max(map(len, tests))
    if len(shared) < most:
        warnings.append(FewerShared(shared=len(shared), most=most))
    return Compared(names, first, np.array(margins), calibrations, warnings)


def _without_trained_pairs(names: list[str], tests: list[pa.Table]) -> tuple[list[pa.Table], list[ComparisonWarning]]:
    """Drop from each model's predictions the pairs whose prompts it was trained on, unless that leaves none.

    `ordray evaluate` writes the column `trained_on` only if it is true for some pair.
    """
    kept = []
    warnings: list[ComparisonWarning] = []
    for name, test in zip(names, tests, strict=True):
        if "trained_on" not in test.column_names:
            kept.append(test)
            continue
        unseen = test.filter(~pc.field("trained_on"))
        if len(unseen):
            kept.append(unseen)
            warnings.append(TrainedPairsLeftOut(model=name, pairs=len(test) - len(unseen)))
        else:
            kept.append(test)
            warnings.append(TrainedOnAll(model=name))
    return kept, warnings


def _rows_with_ids(test: pa.Table, ids: np.ndarray) -> pa.Table:
    """Return the rows that have these ids, sorted by id."""
    _, rows, _ = np.intersect1d(test["id"].to_numpy(), ids, return_indices=True)
    return test.take(rows)


def _swap_signs(first: pa.Table, other: pa.Table, both: str) -> np.ndarray:
    """Return 1 for each pair that `other` lists as `first` does, and -1 where it has A and B swapped.

    Sides are matched by their lengths. Raise UserError, naming the two models as `both`, if a pair matches neither way.
    """

    def equal(first_column: str, other_column: str) -> np.ndarray:
        return first[first_column].to_numpy() == other[other_column].to_numpy()

    fits_as_listed = equal("length_a", "length_a") & equal("length_b", "length_b")
    fits_swapped = equal("length_a", "length_b") & equal("length_b", "length_a")
    fits = fits_as_listed | fits_swapped
    if not fits.all():
        name = first["id"][int(np.argmin(fits))]
        raise UserError(f"{both} have other texts under the id {name}. Evaluate both on the same data.")

    is_swapped = ~fits_as_listed
    # Lengths cannot show a swap where A and B are equally long, but a target of 1 - the first's can. That may also be
    # a changed label, so it counts as a swap only if the lengths show that some other pair is swapped.
    if is_swapped.any():
        target = first["target"].to_numpy()
        other_target = other["target"].to_numpy()
        is_mirrored = np.isclose(target, 1 - other_target) & ~np.isclose(target, other_target)
        is_swapped |= fits_swapped & is_mirrored
    return np.where(is_swapped, -1, 1)


@dataclass(frozen=True, kw_only=True)
class Preference:
    """Which model to use. `over` names the models that it detectably beats, and is empty if the tests cannot tell."""

    best: str
    over: list[str]


def decide(models: list[Model]) -> Preference:
    """Prefer the first model, unless another has a detectably lower calibrated cross-entropy."""
    first = models[0].name
    from_first = {
        model.name: model.overall.difference["calibrated_cross_entropy"] for model in models if model.overall.difference
    }
    others = [model.name for model in models[1:]]
    better = [name for name in others if from_first[name].verdict == "better"]
    if better:
        return Preference(best=min(better, key=lambda name: from_first[name].mean or 0), over=[first])
    return Preference(best=first, over=[name for name in others if from_first[name].verdict == "worse"])
