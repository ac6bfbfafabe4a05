import csv
import itertools
import random
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from planted_sweeps import Planted

import ordray
from ordray.sweeps import race
from ordray.sweeps.ledger import choose

RATES = [1, 2, 3, 4, 5, 6]
RACE = {"search": "race", "seeds": 4, "arms": {"a": {}, "b": {}}, "space": {"train.lr": RATES}}


def places(losses):
    heats = race.heats(*losses.shape, lambda setting, seed: losses[setting, seed])
    return [place for heat in heats for place in itertools.product(heat.settings, heat.seeds)]


def noisy(trial):
    return random.Random(trial.name).random()


def names(trials):
    return {trial.name for trial in trials}


def winners(plan, ledger):
    chosen = choose(plan, ledger)
    return {arm: [(seed, trial.point["train.lr"]) for seed, trial in chosen[arm].items()] for arm in chosen}


def test_thirty_settings_and_eight_seeds_take_77_trials():
    heats = race.heats(30, 8, lambda setting, seed: setting)
    assert [(len(heat.settings), list(heat.seeds)) for heat in heats] == [
        (30, [0]),
        (15, [1]),
        (8, [2, 3]),
        (4, [4, 5, 6, 7]),
    ]
    assert max(race.size(settings, 8) / (8 * settings) for settings in range(30, 200)) < 0.4


@pytest.mark.parametrize("case", range(30))
def test_a_race_repeats_no_trial_completes_its_winner_and_is_the_start_of_a_longer_one(case):
    draw = np.random.default_rng(case)
    settings, seeds = draw.integers(1, 20, size=2)
    losses = draw.random((settings, seeds + draw.integers(1, 9)))
    short = places(losses[:, :seeds])
    assert len(short) == len(set(short)) == race.size(settings, seeds) and set(short) <= set(places(losses))
    assert Counter(setting for setting, _ in short)[race.winner(losses[:, :seeds])] == seeds
    losses[case % settings] -= 1
    assert race.winner(losses) == case % settings


def test_settings_are_ranked_by_their_mean_over_all_seeds_so_far():
    losses = [[0.1, 0.5, 0.9], [0.4, 0.3, 0.0], [0.5, 0.0, 0.0], [0.6, 0.0, 0.0]]
    assert race.winner(losses) == 0


@pytest.mark.parametrize(("metric", "best", "order"), [("cross_entropy", 1, 1), ("accuracy", 6, -1)])
def test_validation_decides_and_the_winner_gets_all_seeds(swept, metric, best, order):
    """The planted test metrics rank the settings the other way."""
    plan, ledger, ran = swept(RACE | {"metric": metric}, lambda trial: trial.point["train.lr"] / 10)
    seeds = Counter(trial.point["train.lr"] for trial in ran if trial.arm == "a")
    assert [seeds[rate] for rate in RATES][::order] == [4, 4, 2, 1, 1, 1] and len(ran) == plan.size == 26
    assert winners(plan, ledger) == {arm: [(seed, best) for seed in range(4)] for arm in "ab"}


def test_a_race_that_is_killed_and_given_more_seeds_and_arms_ends_as_one_that_had_them(swept, tmp_path):
    plan, whole, expected = swept(RACE, noisy, tmp_path / "whole")
    jobs = [
        swept(RACE | {"seeds": 3, "arms": {"b": {}}}, noisy, tmp_path / "parts", most=7),
        swept(RACE | {"seeds": 3, "arms": {"b": {}}}, noisy, tmp_path / "parts"),
        swept(RACE, noisy, tmp_path / "parts"),
    ]
    ran = [trial for *_, trials in jobs for trial in trials]
    assert names(ran) == names(expected) and len(ran) == len(expected)
    assert list(jobs[-1][1].trials) == list(whole.trials) and winners(plan, jobs[-1][1]) == winners(plan, whole)


def test_a_setting_that_fails_is_dropped_and_comes_back_if_the_next_job_finishes_it(swept):
    def best_fails_once(trial):
        if (trial.point["train.lr"], trial.seed) == (1, 1):
            return None
        return trial.point["train.lr"]

    assert winners(*swept(RACE, best_fails_once)[:2])["a"] == [(seed, 2) for seed in range(4)]
    assert winners(*swept(RACE, lambda trial: trial.point["train.lr"])[:2])["a"] == [(seed, 1) for seed in range(4)]


def test_a_seed_on_which_all_fail_decides_nothing(swept):
    plan, ledger, _ = swept(RACE, lambda trial: None if trial.seed == 1 else -trial.point["train.lr"])
    assert winners(plan, ledger)["a"] == [(0, 6), (2, 6), (3, 6)]


@pytest.mark.parametrize("space", [{"loguniform": [1e-4, 1e-2]}, list(range(1, 100))])
def test_a_race_of_samples_takes_those_of_a_random_search(space):
    sweep = {"seeds": 1, "samples": 5, "space": {"train.lr": space}}
    raced, drawn = (
        ordray.sweep({"data.path": "example", "sweep": sweep | {"search": search}}, dry_run=True)
        for search in ("race", "random")
    )
    assert raced["trials"] == drawn["trials"] and raced["size"] == len(raced["trials"]) == 5


def test_a_race_refuses_early_stopping(swept):
    with pytest.raises(ordray.UserError, match="early_stopping depends on timing"):
        swept(RACE | {"early_stopping": True}, noisy)


def test_the_benchmark_replays_the_race_on_a_finished_grid(tmp_path, capsys):
    sweep = {"seeds": 4, "space": {"train.lr": RATES}}
    Planted(tmp_path / "grid", sweep, skill=lambda trial: trial.point["train.lr"]).run().finish()
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/race.py"))
    benchmark["main"]([str(tmp_path / "grid")])
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (row["settings"], row["seeds"], row["trials %"], row["same winner %"]) == ("6", "4", "54", "100.0")
    # The first setting is the best, at a mean of 2 with a deviation of √2. It loses if its poor seed comes first.
    *_, same_winner, _, _, largest_gap = benchmark["replay"](np.array([[1, 3], [2.5, 2.5]]))
    assert float(same_winner) == pytest.approx(50, abs=3) and largest_gap == f"{0.5 / 2**0.5:.2f}"
