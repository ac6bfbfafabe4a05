from pathlib import Path

import pytest

from ordray import storage
from ordray.models.files import stored
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Ledger


def test_the_next_job_repeats_failed_trials_but_not_finished_or_stopped_ones(sweep_of):
    plan, ledger = sweep_of({})
    finished, stopped, failed, *waiting = plan.all_trials()
    storage.write_json(ledger.folder(finished) / File.METRICS, {})
    ledger.stop(stopped, step=3)
    for trial in (finished, stopped, failed):
        ledger.ended(trial, "lost")
    statuses = [ledger.status(trial) for trial in (finished, stopped, failed, waiting[0])]
    assert statuses == ["finished", "stopped", "failed", "waiting"] and ledger.failures == {failed.name: "lost"}
    assert ledger.enter(plan.all_trials()) == []
    assert Ledger(ledger.output, ledger.metric, fixed_split=True).enter(plan.all_trials()) == [failed, *waiting]


def test_a_mean_needs_all_of_its_trials(sweep_of):
    plan, ledger = sweep_of({("a", 1, 0): 0.2, ("a", 1, 1): 0.6, ("a", 2, 0): 0.1})
    whole, partial = ([plan.trial("a", {"train.lr": rate}, seed) for seed in (0, 1)] for rate in (1, 2))
    assert ledger.value(whole) == pytest.approx(0.4) and ledger.value(partial) is None


def test_pruning_keeps_a_users_files_and_what_a_failed_trial_resumes_from(sweep_of, tmp_path):
    plan, ledger = sweep_of({})
    stopped, finished, _ = trials = plan.all_trials()[:3]
    storage.write_json(f"{tmp_path}/export/ordray.json", {"kind": "reward"})
    for trial in trials:
        stored.install(f"{tmp_path}/export", ledger.folder(trial) / File.MODEL)
        for name in ("checkpoints/step-000000004/checkpoint.json", "checkpoints/mine.pt", "model/mine.gguf"):
            storage.write_bytes(f"{ledger.folder(trial)}/{name}", b"")
    ledger.stop(stopped, step=4)
    storage.write_json(ledger.folder(finished) / File.METRICS, {})  # and killed before it removed its checkpoints
    ledger.ended(finished)
    ledger.prune()
    left = [{path.name for path in Path(ledger.folder(trial).path).glob("*/*")} for trial in trials]
    assert left == [{"mine.pt", "mine.gguf"}] * 2 + [{"mine.pt", "mine.gguf", "step-000000004"}]
