"""Several models side by side, on the test pairs that they share."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit

from ordray.config.schema import MetricName
from ordray.documents import flattened
from ordray.evaluation import held_out
from ordray.evaluation.shared_pairs import SharedPairs, without_trained_pairs
from ordray.metrics.paired import Differences, OverSeeds, Terms, Verdict, compare_all, summarise

SHOWN_METRICS: tuple[MetricName, ...] = ("accuracy", "calibrated_cross_entropy")
"""The metrics whose differences are shown."""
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
    about: str = ""
    """What the folder is: a run, a sweep, a trial or an evaluation, of which model and on which data."""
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
    passed_over: list[str]
    """A line on each folder that could not be compared."""
    disagreements: list[Disagreement]
    note: str
    warnings: list[str]


@dataclass(frozen=True)
class TrainedPairsLeftOut:
    model: str
    pairs: int


@dataclass(frozen=True)
class OtherTargets:
    model: str
    first: str
    pairs: int


@dataclass(frozen=True)
class FewerShared:
    shared: int
    most: int


ComparisonWarning = TrainedPairsLeftOut | OtherTargets | FewerShared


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


def compared(shared: SharedPairs, names: list[str], tests: list[pa.Table], calibrations: list[float]) -> Compared:
    """Return the comparison of the `shared` pairs. The lists have an entry for each of their models."""
    warnings: list[ComparisonWarning] = []
    for name, test, targets in zip(names, tests, shared.targets, strict=True):
        trained_on = len(test) - len(without_trained_pairs(test))
        if trained_on:
            warnings.append(TrainedPairsLeftOut(model=name, pairs=trained_on))
        differs = ~np.isclose(targets, shared.targets[0])
        if differs.any():
            warnings.append(OtherTargets(model=name, first=names[0], pairs=int(differs.sum())))
    most = max(len(without_trained_pairs(test)) for test in tests)
    if len(shared.pairs) < most:
        warnings.append(FewerShared(shared=len(shared.pairs), most=most))
    return Compared(names, shared.pairs, shared.margins, calibrations, warnings)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A detectable difference of one model from the first."""

    model: str
    metric: MetricName
    subset: str
    """Empty for all the pairs."""
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Preference:
    """Which model to use. `over` names the models that it detectably beats, and is empty if the tests cannot tell."""

    best: str
    over: list[str]
    despite: list[Finding]
    """The differences in the table that say otherwise, those on all pairs first."""
    hardened: str | None
    """A model that trained on more edits than the best, and so has a merit that test pairs cannot show."""


def decide(models: list[Model], edit_sources: list[int]) -> Preference:
    """Prefer the first model, unless another has a detectably lower calibrated cross-entropy.

    `edit_sources` counts the files of `ordray check`'s edits that each model has trained on.
    """
    first = models[0].name
    from_first = {
        model.name: model.overall.difference["calibrated_cross_entropy"] for model in models if model.overall.difference
    }
    findings = _findings(models)
    better = [name for name, difference in from_first.items() if difference.verdict == "better"]
    if better:
        best = min(better, key=lambda name: from_first[name].mean or 0)
        over = [first]
        despite = [found for found in findings if found.model == best and found.verdict == "worse"]
    else:
        best = first
        over = [name for name, difference in from_first.items() if difference.verdict == "worse"]
        despite = [found for found in findings if found.verdict == "better" or not over]

    edits_of = dict(zip((model.name for model in models), edit_sources, strict=True))
    most_hardened = max(edits_of, key=edits_of.__getitem__)
    hardened = most_hardened if edits_of[most_hardened] > edits_of[best] else None
    return Preference(best=best, over=over, despite=despite, hardened=hardened)


def _findings(models: list[Model]) -> list[Finding]:
    """Return every detectable difference in the metrics that are shown, those on all pairs first."""
    findings = []
    for subset, model, metric in itertools.product(["", *models[0].subsets], models, SHOWN_METRICS):
        differences = model.subsets.get(subset, model.overall).difference
        if differences and differences[metric].verdict in ("better", "worse"):
            findings.append(
                Finding(model=model.name, metric=metric, subset=subset, verdict=differences[metric].verdict)
            )
    return findings
