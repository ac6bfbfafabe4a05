import pytest
from result_folders import judged, run

from ordray import load_config, storage
from ordray.outputs.folder import File, Folder, with_folders
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan
from ordray.sweeps.search import rounds


@pytest.fixture
def sweep_of(tmp_path):
    """Gives a plan and its ledger. `results` has each finished trial's metric by (arm, learning rate, seed)."""

    def make(results, metric="cross_entropy", rates=(1, 2), fixed_split=True):
        sweep = {"arms": {"a": {}, "b": {}}, "space": {"train.lr": list(rates)}, "seeds": 2, "metric": metric}
        plan, output = Plan(with_folders(load_config({"sweep": sweep}), "sweep")), Folder(str(tmp_path))
        for (arm, rate, seed), value in results.items():
            folder = output.trial(plan.trial(arm, {"train.lr": rate}, seed).name)
            storage.write_json(
                folder / File.METRICS,
                run(validation=judged(value, accuracy=value), test=judged(-value, accuracy=-value)),
            )
        ledger = Ledger(output, metric, fixed_split)
        ledger.enter(plan.all_trials())
        return plan, ledger

    return make


@pytest.fixture
def swept(tmp_path):
    """Runs a sweep's rounds with no training: `metric` gives a trial's validation metric, or None if it is to fail.

    Gives the plan, the ledger and the trials that this job ran. `after` is called with the first two as each ends.
    """

    def job(sweep, metric, folder=tmp_path, most=None, after=lambda plan, ledger: None):
        plan = Plan(with_folders(load_config({"sweep": sweep, "output": str(folder)}), "sweep"))
        ledger = Ledger(Folder(str(folder)), plan.config.sweep.metric, fixed_split=True)
        ran = []
        for trials in rounds(plan, ledger):
            for trial in ledger.enter(trials):
                if len(ran) == most:
                    return plan, ledger, ran
                value = metric(trial)
                if value is not None:
                    results = run(validation=judged(value, accuracy=value), test=judged(-value, accuracy=-value))
                    storage.write_json(ledger.folder(trial) / File.METRICS, results)
                ledger.ended(trial, "planted")
                ran.append(trial)
                after(plan, ledger)
        return plan, ledger, ran

    return job
