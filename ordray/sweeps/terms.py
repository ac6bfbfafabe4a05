"""Reading the trials' predictions as the per-pair terms that paired comparisons need."""

import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.config.schema import MetricName
from ordray.evaluation import held_out
from ordray.metrics.paired import Terms
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Chosen, Ledger

ByMetric = dict[MetricName, Terms]


def arm_terms(ledger: Ledger, trials: Chosen, source: str = "") -> ByMetric:
    """Return each metric's terms on the trials' test pairs, or on those of one data source if named."""
    seeds = []
    for seed, table in _predictions(ledger, trials).items():
        test = held_out.part(table, "test")
        if source:
            test = test.filter(pc.field("source") == source)
        calibration = ledger.metrics(trials[seed]).held_out.calibration
        seeds.append(held_out.terms_of(test, test["margin"].to_numpy(), calibration, seed))
    return _join_seeds(seeds, ledger.best_of(trials))


def set_terms(ledger: Ledger, trials: Chosen) -> dict[str, ByMetric]:
    """Return each metric's terms on each of `evaluate.sets`, from the trials that kept predictions on it."""
    seeds: dict[str, list[ByMetric]] = {}
    for seed, trial in trials.items():
        folder = ledger.folder(trial)
        if not folder.has(File.SET_PREDICTIONS):
            continue
        table = storage.read_table(folder / File.SET_PREDICTIONS)
        calibration = ledger.metrics(trial).held_out.calibration
        for name in table["set"].unique().to_pylist():
            rows = table.filter(pc.field("set") == name)
            seeds.setdefault(name, []).append(held_out.terms_of(rows, rows["margin"].to_numpy(), calibration, seed))
    return {name: _join_seeds(per_seed, ledger.best_of(trials)) for name, per_seed in seeds.items()}


def terms_without_source(ledger: Ledger, trials: Chosen, source: str) -> ByMetric | None:
    """Return each metric's terms (its value for each test pair and seed), leaving out the pairs of one data `source`.

    The calibration, a factor on the margins, is fitted again without that source too: a bad source's own pairs would
    shrink it. Return None if the other sources have no validation pairs or no test pairs.
    """
    seeds = []
    for seed, table in _predictions(ledger, trials).items():
        others = table.filter(pc.field("source") != source)
        validation = held_out.part(others, "validation")
        test = held_out.part(others, "test")
        if len(validation) and len(test):
            calibration = held_out.calibration_on(validation)
            seeds.append(held_out.terms_of(test, test["margin"].to_numpy(), calibration, seed))
    if not seeds:
        return None
    return _join_seeds(seeds, ledger.best_of(trials))


def baseline_terms(ledger: Ledger, trials: Chosen) -> dict[str, ByMetric]:
    """Return each baseline's terms (a coin flip, length alone) on the trials' test pairs."""
    seeds: dict[str, list[ByMetric]] = {}
    for seed, table in _predictions(ledger, trials).items():
        for name, (margin, factor) in held_out.baselines(table).items():
            seeds.setdefault(name, []).append(held_out.terms_of(held_out.part(table, "test"), margin, factor, seed))
    return {name: _join_seeds(per_seed) for name, per_seed in seeds.items()}


def _predictions(ledger: Ledger, trials: Chosen) -> dict[int, pa.Table]:
    return {seed: storage.read_table(ledger.folder(trial) / File.PREDICTIONS) for seed, trial in trials.items()}


def _join_seeds(seeds: list[ByMetric], best_of: int = 1) -> ByMetric:
    """Concatenate the seeds' per-pair terms, metric by metric."""
    return {metric: Terms.join([terms[metric] for terms in seeds], best_of) for metric in METRICS}
