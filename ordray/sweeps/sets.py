"""A sweep's results beyond its test pairs: on each of `evaluate.sets`, and at picking the best of n answers."""

from collections import defaultdict

import numpy as np

from ordray import storage
from ordray.evaluation.selection import picks_by_set
from ordray.evaluation.sweep_results import ArmPick, SetScore
from ordray.metrics.paired import compare_all
from ordray.metrics.selection import Picks, compare_picks, curve
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.terms import set_terms

TEST_SPLIT = ""
"""The name that stands for the test split among the names of sets."""

Curves = dict[str, dict[str, list[ArmPick]]]
"""Best-of-n curves, by arm and then by set."""


def set_scores(ledger: Ledger, chosen: dict[str, Chosen], curves: Curves) -> dict[str, dict[str, SetScore]]:
    """Return the results on `evaluate.sets`, by arm and then by set. Later arms are compared with the first."""
    first, *others = chosen
    terms = {arm: set_terms(ledger, trials) for arm, trials in chosen.items()}
    runs = {arm: [ledger.metrics(trial) for trial in trials.values()] for arm, trials in chosen.items()}
    scores: dict[str, dict[str, SetScore]] = {arm: {} for arm in chosen}
    for name in runs[first][0].sets:
        comparable = [arm for arm in others if name in terms[first] and name in terms[arm]]
        differences = compare_all({arm: (terms[first][name], terms[arm][name]) for arm in comparable})
        for arm in chosen:
            mean, std = _mean_and_std([run.sets[name].score for run in runs[arm]])
            scores[arm][name] = SetScore(
                mean=mean, std=std, difference=differences.get(arm), selection=curves[arm].get(name)
            )
    return scores


def _mean_and_std(scores: list[float | None]) -> tuple[float | None, float | None]:
    known = [score for score in scores if score is not None]
    if not known:
        return None, None
    if len(known) == 1:
        return known[0], None
    return float(np.mean(known)), float(np.std(known, ddof=1))


def best_of_n_curves(ledger: Ledger, chosen: dict[str, Chosen]) -> Curves:
    """Return each arm's curve over seeds, wherever answers are ranked. Later arms are compared with the first."""
    first, *others = chosen
    picks = {arm: _picks(ledger, trials) for arm, trials in chosen.items()}
    curves: Curves = {arm: {} for arm in chosen}
    for name in dict.fromkeys(name for of_arm in picks.values() for name in of_arm):
        comparable = [arm for arm in others if name in picks[first] and name in picks[arm]]
        differences = compare_picks({arm: (picks[first][name], picks[arm][name]) for arm in comparable})
        for arm in chosen:
            if name in picks[arm]:
                from_first = differences.get(arm, {})
                points = curve(picks[arm][name])
                curves[arm][name] = [ArmPick(point=point, difference=from_first.get(point.n)) for point in points]
    return curves


def _picks(ledger: Ledger, trials: Chosen) -> dict[str, Picks]:
    """Return the picks of all seeds, by set."""
    seeds = defaultdict(list)
    for seed, trial in trials.items():
        folder = ledger.folder(trial)
        if folder.has(File.SELECTION):
            for name, picked in picks_by_set(storage.read_table(folder / File.SELECTION), seed).items():
                seeds[name].append(picked)
    return {name: Picks.join(per_seed, ledger.best_of(trials)) for name, per_seed in seeds.items()}
