"""Summaries of made-up trials, whose quality is known."""

import re
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from result_folders import speed, training
from scipy.special import expit

from ordray import load_config, storage
from ordray.documents import to_json
from ordray.evaluation import held_out, run_warnings
from ordray.metrics.paired import Verdict
from ordray.metrics.quality import Targets
from ordray.outputs.folder import File, Folder
from ordray.reporting.words.run_warnings import warning_text
from ordray.reporting.words.sweep import headline
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Trial
from ordray.sweeps.summary import summary

PAIRS = 900


@pytest.fixture
def summarised(tmp_path):
    def make(skills, seeds=4, by_length=0.0, luck=0.0, space=None, **changes):
        """An arm's skill is how much of the truth its margins hold; None for one that failed. The last is the best."""
        random, rows = np.random.default_rng(0), np.arange(PAIRS)
        lengths, content = random.integers(10, 900, (2, PAIRS)), random.normal(0, 1.5, PAIRS)
        targets = Targets.of_shares(random.random(PAIRS) < expit(content + by_length * np.log(lengths[0] / lengths[1])))
        ids = rows.astype(str)
        pairs = SimpleNamespace(
            id=ids,
            group=ids,
            source=ids[:0],
            trained_on=np.zeros(PAIRS, bool),
            subset=np.full(PAIRS, ""),
            weight=np.ones(PAIRS),
            length_a=lengths[0],
            length_b=lengths[1],
        )
        chosen = {}
        for arm, skill in skills.items():
            own = random.normal(0, 1, PAIRS)
            for seed in range(seeds) if skill is not None else ():
                trial = chosen.setdefault(arm, {})[seed] = Trial(
                    arm, changes.get("arms", {}), {"train.lr": 0.01}, seed, None
                )
                margin = (skill + luck * (-1) ** (seed + len(chosen))) * content + own
                shown = Targets.of_shares(np.full(PAIRS, 0.5)) if seed == changes.get("tied_seed") else targets
                table = held_out.predictions(pairs, rows, 1 + (rows > 200), np.c_[margin, 0 * margin], shown, 0)
                metrics = to_json(held_out.evaluate(table, 0.5)) | {
                    "sets": {},
                    "warnings": [],
                    "curve": [],
                    "speed": speed(steps=99),
                }
                metrics |= {"counts": {"used": PAIRS}, "against": "given", "training": training(pairs=500, cut=0)}
                folder = Folder(str(tmp_path)).trial(trial.name)
                storage.write_table(folder / File.PREDICTIONS, table)
                storage.write_json(folder / File.METRICS, metrics | changes.get(arm, {}))
        metric = changes.get("metric", "calibrated_cross_entropy")
        config = load_config({"sweep": {"arms": dict.fromkeys(skills), "space": space or {}, "metric": metric}})
        ledger = Ledger(Folder(str(tmp_path)), metric, fixed_split=True)
        ledger.enter([trial for trials in chosen.values() for trial in trials.values()])
        return summary(
            config, None, ledger, chosen, changes.get("best", list(chosen)[-1])
        )  # no arm asks about the pairs

    return make


@pytest.mark.parametrize(
    ("skills", "settings", "expected"),
    [
        (
            {"a": 0.3, "b": 2},
            {},
            r"^The best model beats a coin and length alone.* lead over a is real.* -0\.\d+ \[.*p < 0.001\.$",
        ),
        ({"b": 2, "a": 0.3}, {"best": "b"}, r"b is best on validation, and its lead over a is real.* by -0\."),
        ({"b": 2, "a": 0.3}, {}, "a is best on validation, but on test it is worse than b"),
        ({"a": 0.3, "b": 1}, {"by_length": 4}, "loses to .*length alone.* detectably below"),
        ({"a": 0, "b": 0}, {}, r"^The best model (is not detectably better than|loses to) a coin"),
        ({"a": 1, "b": 1}, {}, r"no detectable difference.* A difference of 0\.0\d+ could have been seen; more data"),
        ({"a": 1, "b": 1}, {"luck": 0.5}, "could have been seen; more seeds"),
        (
            {"a": 0.3, "b": 2},
            {"seeds": 1},
            r"^The best model has a test accuracy .* one seed cannot tell an arm from its luck",
        ),
        ({"a": None, "b": 0.3, "c": 2}, {}, "The baseline arm, a, failed, so b stands in for it"),
    ],
)
def test_the_headline(summarised, skills, settings, expected):
    assert re.search(expected, summarised(skills, **settings).verdict)


def set_verdict(rival, metric, verdict):
    rival.difference[metric] = replace(rival.difference[metric], verdict=verdict)


def test_an_arm_that_is_better_on_test_is_named_though_a_noisier_one_has_the_best_mean(summarised):
    found = summarised({"a": 0.3, "b": 1.5, "c": 2}, best="a")
    set_verdict(found.arms[2], found.metric, "no detectable difference")
    assert "on test it is worse than b" in headline(found, "a")


@pytest.mark.parametrize("verdict", get_args(Verdict))
def test_the_headline_has_words_for_every_verdict(summarised, verdict):
    found = summarised({"a": 0.3, "b": 2})
    for rival in (*found.baselines, found.arms[1]):
        set_verdict(rival, found.metric, verdict)
    assert headline(found, "a").startswith("The best model ")


def test_accuracy_over_two_seeds_of_which_one_has_only_ties_claims_nothing(summarised):
    found = summarised({"a": 0.3, "b": 2}, seeds=2, metric="accuracy", tied_seed=1)
    assert "too few seeds" in found.verdict


def test_a_sound_sweep_has_no_warnings(summarised):
    assert summarised({"a": 0.3, "b": 2}, space={"train.lr": [0.001, 0.01, 0.1]}).warnings == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"space": {"train.lr": ["1e-3", "1e-2"]}}, "train.lr for b, 0.01, is at the upper edge"),
        ({"space": {"train.lr": {"loguniform": [0.009, 1]}}}, "lower edge"),
        ({"a": {"speed": speed(steps=4)}}, "a: Training took very few steps: 4"),
        ({"a": {"training": training(pairs=500, cut=300)}}, "Many texts were cut"),
        ({"a": {"training": training(pairs=300, cut=0)}}, "unequal training sizes, from 300 pairs in a"),
        (
            {
                "a": {
                    "curve": [
                        {"step": step, "train_loss": 0.5, "cross_entropy": each}
                        for step, each in enumerate((0.69, 0.6, 0.7))
                    ]
                }
            },
            "worse, from 0.600 to 0.700",
        ),
        ({"a": {"calibration": 0}}, "calibration factor is 0"),
    ],
)
def test_each_fault_gets_its_warning(summarised, settings, expected):
    found = summarised({"a": 0.3, "b": 2}, **settings).warnings
    assert expected in found[0] and len(found) == 1 + ("space" in settings)  # the baseline is at the edge too


def test_training_sizes_that_the_arms_set_are_not_warned_of(summarised):
    fewer = {"training": training(pairs=300, cut=0)}
    assert summarised({"a": 0.3, "b": 2}, a=fewer, arms={"labels.train_size": 300}).warnings == []


def test_a_split_far_from_its_share_is_warned_of():
    (warning,) = run_warnings.about_split(load_config({"data.validation": 12}), np.repeat([0, 1, 2], [60, 10, 30]))
    assert "test split has 30 pairs where data.test asks for 10" in warning_text(warning)
