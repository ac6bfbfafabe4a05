import csv
import json
import logging
import time

import optuna
import pytest
from dashboards import OptunaDashboard, hparams_table, params
from optuna.storages.journal import JournalFileBackend, JournalStorage
from planted_sweeps import Planted

from ordray.config import Config
from ordray.errors import TransientError
from ordray.outputs.ownership import holds_results
from ordray.reporting.tracking import Services
from ordray.sweeps.following import Chore, following, seconds_a_trial
from ordray.sweeps.journal import Journal

SWEEP = {"seeds": 4, "arms": {"a": {}, "b": {}}, "space": {"train.lr": ["1e-3", "2e-3", "3e-3", "4e-3"]}}


def by_rate(trial):
    return 100 * trial.point["train.lr"] + trial.seed / 100


def test_a_chore_takes_a_fiftieth_of_the_time_however_often_it_is_needed():
    spans = []

    def work():
        began = time.monotonic()
        time.sleep(0.002)
        spans.append((began, time.monotonic()))

    chore = Chore(work)
    while len(spans) < 4:
        chore.is_needed = True
        chore.do_if_rested()
        time.sleep(0.001)
    assert sum(ended - began for began, ended in spans[:-1]) <= 0.021 * (spans[-1][0] - spans[0][0])


@pytest.mark.parametrize("ended", range(1, 14))
def test_the_pace_is_steady_though_trials_end_in_waves_after_a_slow_start(ended):
    """Four workers start for 20 s, a second apart, and each trial takes 100 s."""
    ends = [20 + worker + 100 * wave for wave in (1, 2, 3, 4) for worker in range(4)]
    expected = 25 if ended > 4 else pytest.approx(30, abs=1)
    assert seconds_a_trial(0, ends[:ended], concurrency=4) == expected


def test_a_file_that_cannot_be_written_stops_no_sweep(caplog):
    def write():
        raise TransientError("Cannot write summary.json")

    chore = Chore(write)
    chore.is_needed = True
    chore.do_if_rested()
    assert "Cannot write summary.json" in caplog.text


def test_the_log_and_the_folder_follow_the_trials_up_to_an_interruption(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ordray")
    sweep = Planted(tmp_path, SWEEP, skill=lambda trial: 1000 * trial.point["train.lr"])

    def finished():
        summary = json.loads((tmp_path / "summary.json").read_text())
        rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
        count = summary["trials"]["finished"]
        assert summary["finished"] is False and [row["status"] for row in rows].count("finished") == count
        assert f"{count} of 32 trials" in (tmp_path / "report.html").read_text()
        return count

    with pytest.raises(KeyboardInterrupt), following(sweep.plan, sweep.ledger, concurrency=1) as follower:
        follower.begin()
        assert finished() == 0 and not holds_results(sweep.ledger.output)
        follower.trial_started()
        for _ in range(2):
            assert "left" not in caplog.text
            sweep.run(1)
            follower.trial_ended()
        follower.refresh()
        assert finished() == 2 and "lr=0.002" in caplog.text and "left" in caplog.text
        sweep.run(1)
        follower.trial_ended()
        raise KeyboardInterrupt
    assert finished() == 3


@pytest.mark.parametrize("search", ["grid", "random", "optuna", "race"])
def test_optunas_dashboard_has_a_study_for_each_arm_with_its_best_setting(swept, tmp_path, search):
    space = SWEEP["space"] | {"train.epochs": {"uniform": [1, 3]}, "labels.scale": ["soft", [0, 0.5, 1]]}
    if search == "grid":
        del space["train.epochs"]
    sweep = SWEEP | {"search": search, "samples": 4, "seeds": 2, "space": space, "metric": "accuracy"}
    swept(sweep, by_rate, most=5)
    plan, ledger, _ = swept(sweep, by_rate)
    Journal(plan, ledger).write()
    studies = OptunaDashboard(tmp_path).studies()
    assert list(studies) == ["a", "b"]
    for arm, study in studies.items():
        tried = [trial.point for trial in ledger.trials.values() if trial.arm == arm and trial.seed == 0]
        rate = max(point["train.lr"] for point in tried)
        (best,) = study["best_trials"]
        assert len(study["trials"]) == len(tried) and study["directions"] == ["maximize"]
        assert float(params(best)["train.lr"]) == rate and best["values"] == pytest.approx([100 * rate + 0.005])


def test_an_open_journal_follows_a_race_and_tells_dropped_settings_from_failed_ones(swept, tmp_path):
    opened = {}
    running = []

    def write_and_read(plan, ledger):
        if not opened:
            opened["journal"] = Journal(plan, ledger)
        opened["journal"].write()
        if "study" not in opened:
            storage = JournalStorage(JournalFileBackend(str(tmp_path / "optuna.log")))
            opened["study"] = optuna.load_study(study_name="a", storage=storage)
        running.append(sum(trial.state.name == "RUNNING" for trial in opened["study"].trials))

    sweep = SWEEP | {"search": "race", "arms": {"a": {}}}
    swept(sweep, lambda trial: None if trial.point["train.lr"] == 4e-3 else by_rate(trial), after=write_and_read)
    trials = opened["study"].trials
    assert running == [4, 4, 4, 4, 2, 2, 1, 0]
    assert [trial.state.name for trial in trials] == ["COMPLETE", "PRUNED", "PRUNED", "FAIL"]
    assert trials[0].intermediate_values == pytest.approx({1: 0.1, 2: 0.105, 3: 0.11, 4: 0.115})


def test_the_hparams_tab_has_all_columns_whichever_run_comes_first(tmp_path):
    services = Services(Config())
    with services.open_run("a", {"name": "failed", "train.lr": "auto"}, f"{tmp_path}/a"):
        pass
    settings = {"name": "good", "train.lr": 0.5, "labels.scale": [0, 1], "oracle.model": "https://me:pass@host/m"}
    with services.open_run("b", settings, f"{tmp_path}/b") as track:
        track([(1, {"test/accuracy": 0.5}), (2, {"test/accuracy": 0.75})])
    row = hparams_table(tmp_path)["good"]
    assert (row["train.lr"], row["labels.scale"], row["test/accuracy"]) == (0.5, "[0, 1]", 0.75)
    assert "pass" not in row["oracle.model"]
