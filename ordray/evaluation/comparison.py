"""Finished runs and evaluations, side by side on the test pairs that they share."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from ordray import hashing, storage
from ordray.config import Config, load_config
from ordray.config.command_line import command, data_settings
from ordray.config.schema import MetricName
from ordray.errors import UserError
from ordray.evaluation import held_out
from ordray.metrics.paired import Differences, OverSeeds, Terms, compare_all, summarise
from ordray.models.files.stored import read_metadata
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record

_MAX_SUBSETS = 40
_MAX_DISAGREEMENTS = 10


class OnSubset(TypedDict):
    """One model's test metrics on one subset of the shared pairs."""

    pairs: int
    test: dict[MetricName, OverSeeds]
    difference: NotRequired[Differences]
    """This model's metrics minus the first model's; absent for the first model."""


class Model(OnSubset):
    """One model's test metrics on all shared pairs, and on each of the largest subsets."""

    name: str
    subsets: dict[str, OnSubset]


@dataclass(frozen=True)
class Compared:
    """Several models' predictions of the test pairs that they all have."""

    names: list[str]
    pairs: pa.Table
    """The first model's predictions of the shared pairs. Its A/B order and targets are used for all models."""
    margins: np.ndarray
    """Each model's margin for each pair, shape (models, pairs)."""
    calibrations: list[float]
    warnings: list[str]

    def models(self) -> list[Model]:
        """Return each model's metrics and differences from the first, on all pairs and on the largest subsets."""
        subset = self.pairs["subset"].to_numpy()
        largest = [name for name, _ in Counter(filter(None, subset)).most_common(_MAX_SUBSETS)]
        whole = self._results_on({"": np.ones(len(subset), bool)})
        parts = self._results_on({name: subset == name for name in largest})
        return [
            {"name": name, **whole[index, ""], "subsets": {key: parts[index, key] for key in largest}}
            for index, name in enumerate(self.names)
        ]

    def disagreements(self) -> list[dict[str, object]]:
        """Return the pairs on which the models' calibrated shares for A lie furthest apart, largest gap first."""
        shares = expit(self.margins * np.array(self.calibrations)[:, None])
        spread = np.ptp(shares, axis=0)
        spread = spread if spread.any() else np.ptp(expit(self.margins), axis=0)  # e.g. if all calibrations are 0
        rows = [row for row in np.argsort(-spread, kind="stable")[:_MAX_DISAGREEMENTS] if spread[row]]
        listed = self.pairs.select(["id", "target"]).take(np.array(rows, int)).to_pylist()
        return [pair | {"predicted": shares[:, row].tolist()} for pair, row in zip(listed, rows, strict=True)]

    def _results_on(self, subsets: dict[str, np.ndarray]) -> dict[tuple[int, str], OnSubset]:
        """Return metrics and differences from the first model, keyed by (model index, subset name).

        `subsets` maps names to boolean masks. Holm's correction is applied over all of these comparisons together.
        """
        terms: dict[tuple[int, str], dict[MetricName, Terms]] = {
            (index, name): held_out.terms_of(self.pairs.filter(rows), margin[rows], calibration, seed=0)
            for index, (margin, calibration) in enumerate(zip(self.margins, self.calibrations, strict=True))
            for name, rows in subsets.items()
        }
        differences = compare_all({key: (terms[0, key[1]], terms[key]) for key in terms if key[0]}, fewest_seeds=1)
        results: dict[tuple[int, str], OnSubset] = {
            key: {"pairs": int(subsets[key[1]].sum()), "test": {name: summarise(values[name]) for name in values}}
            for key, values in terms.items()
        }
        for key, difference in differences.items():
            results[key]["difference"] = difference
        return results


def read_compared(folders: list[Folder], names: list[str]) -> Compared:
    """Read the folders' test predictions, and align them on the pairs that all have. Raise UserError if none."""
    tests = list(map(_test_pairs, folders))
    warnings = []
    for index, test in enumerate(tests):
        if "trained_on" in test.column_names and len(unseen := test.filter(~pc.field("trained_on"))):
            warnings.append(
                f"{len(test) - len(unseen):,} pairs whose prompts {names[index]} was trained on are left out."
            )
            tests[index] = unseen
        elif "trained_on" in test.column_names:
            warnings.append(f"{names[index]} was trained on the prompts of all these pairs, which flatters it.")
    ids = [test["id"].to_numpy() for test in tests]
    if not len(shared := functools.reduce(np.intersect1d, ids)):
        raise UserError(f"{' and '.join(names)} share no test pairs. {_how_to_share_pairs(folders)}")
    first, *others = tests = [
        test.take(np.intersect1d(keys, shared, return_indices=True)[1]) for test, keys in zip(tests, ids, strict=True)
    ]
    margins = [first["margin"].to_numpy()]
    for name, test in zip(names[1:], others, strict=True):
        sign, target = _swap_signs(first, test, f"{names[0]} and {name}"), test["target"].to_numpy()
        margins.append(sign * test["margin"].to_numpy())
        if differing := int((~np.isclose(0.5 + sign * (target - 0.5), first["target"].to_numpy())).sum()):
            warnings.append(f"{name} had other targets for {differing:,} pairs; those of {names[0]} are used for all.")
    if len(shared) < (most := max(map(len, ids))):
        warnings.append(f"Only the {len(shared):,} test pairs that all share are compared, of up to {most:,}.")
    calibrations = [storage.read_json(folder / File.METRICS)["calibration"] for folder in folders]
    return Compared(names, first, np.array(margins), calibrations, warnings)


def configured(folder: Folder) -> tuple[Config | None, str | None]:
    """Return the config behind a run, evaluation or trial, and the path of its model; each None if it is not kept."""
    root = folder if folder.has(File.CONFIG) else Folder(folder.path.rsplit("/", 2)[0])
    config = load_config(root / File.CONFIG) if root.has(File.CONFIG) else None
    if metadata := read_metadata(root / File.MODEL):
        return config, root.path if folder in (root, root.trial(metadata.get("trial", ""))) else None
    record = read_record(root)
    return config, config.model.name if config and record and record["command"] == "evaluate" else None


def _how_to_share_pairs(folders: list[Folder]) -> str:
    """Return the commands that evaluate the other models on the last one's data, and compare them on its test pairs."""
    *earlier, (config, _) = map(configured, folders)
    if config is None or not all(model for _, model in earlier):
        return "Evaluate each on the same data, or train with one data.split_seed."
    outputs = [f"{config.output}-by-{hashing.digest(folder.path)[:6]}" for folder in folders[:-1]]
    commands = [
        command(["evaluate"], {"model.name": model} | data_settings(config) | {"output": output})
        for (_, model), output in zip(earlier, outputs, strict=True)
    ]
    commands.append(command(["compare", *outputs, folders[-1].path], {}))
    return "To compare them on the test pairs of the last, run:\n" + "\n".join(commands)


def _test_pairs(folder: Folder) -> pa.Table:
    """Return the test rows of a folder's predictions. Raise UserError unless it is a finished run or evaluation."""
    if folder.has(File.SUMMARY):
        trial = read_metadata(folder / File.MODEL).get("trial")
        exported = f" That of its exported model is {folder.trial(trial)}." if trial else ""
        raise UserError(
            f"{folder} is a sweep. Give folders under its {File.TRIALS}/, or evaluate its model first.{exported}"
        )
    if not (folder.has(File.METRICS) and folder.has(File.PREDICTIONS)):
        raise UserError(f"{folder} holds no finished run or evaluation. Give the output of ordray train or evaluate.")
    return held_out.part(storage.read_table(folder / File.PREDICTIONS), "test")


def _swap_signs(first: pa.Table, other: pa.Table, both: str) -> np.ndarray:
    """Return 1 for each pair that `other` lists as `first` does, and -1 where it has A and B swapped.

    Sides are matched by their lengths. Raise UserError, naming the two models as `both`, if a pair matches neither way.
    """
    (a, b, target), (other_a, other_b, other_target) = (
        [table[name].to_numpy() for name in ("length_a", "length_b", "target")] for table in (first, other)
    )
    same, swapped = (a == other_a) & (b == other_b), (a == other_b) & (b == other_a)
    if not (same | swapped).all():
        name = first["id"][int(np.argmin(same | swapped))]
        raise UserError(f"{both} have other texts under the id {name}. Evaluate both on the same data.")
    # Where A and B are equally long, a mirrored target shows a swap, but only if other pairs are known to be swapped.
    mirrored = np.isclose(target, 1 - other_target) & ~np.isclose(target, other_target) & (~same).any()
    return np.where(swapped & (~same | mirrored), -1, 1)
