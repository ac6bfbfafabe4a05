import pytest
from result_folders import judged, run

from ordray import load_config, storage
from ordray.outputs.folder import File, Folder, with_folders
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan


@pytest.fixture
def sweep_of(tmp_path):
    """Gives a plan and its ledger. `results` has each finished trial's metric by (arm, learning rate, seed)."""

    def make(results, metric="cross_entropy", rates=(1, 2)):
        sweep = {"arms": {"a": {}, "b": {}}, "space": {"train.lr": list(rates)}, "seeds": 2, "metric": metric}
        plan, output = Plan(with_folders(load_config({"sweep": sweep}), "sweep")), Folder(str(tmp_path))
        for (arm, rate, seed), value in results.items():
            folder = output.trial(plan.trial(arm, {"train.lr": rate}, seed).name)
            storage.write_json(
                folder / File.METRICS,
                run(validation=judged(value, accuracy=value), test=judged(-value, accuracy=-value)),
            )
        ledger = Ledger(output, metric)
        ledger.enter(plan.all_trials())
        return plan, ledger

    return make
