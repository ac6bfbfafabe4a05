"""What a sweep leaves for TensorBoard, MLflow, Weights & Biases and `ray.tune.ExperimentAnalysis`."""

import contextlib
from typing import Any, NamedTuple

from ray import tune

from ordray import storage
from ordray.cluster.runtime import private_api
from ordray.cluster.tune_hooks import NotStored
from ordray.config import Config
from ordray.errors import RunError
from ordray.logs import log
from ordray.reporting.tracking import Services, Tracker
from ordray.sweeps.ledger import Ledger


class _OpenRun(NamedTuple):
    track: Tracker
    closing: contextlib.ExitStack


class Tracking(NotStored, tune.Callback):
    """A Tune callback that logs each trial as a run on TensorBoard, and on MLflow and W&B if the config names them.

    Tune's own TensorBoard files would reach the output only with its snapshots, and would have the HParams tab take
    its columns from any one trial, even a failed one.
    """

    def __init__(self, config: Config, ledger: Ledger, experiment: str) -> None:
        """`experiment` is Tune's folder, which has a folder for each trial."""
        sweep_name = ledger.output.path.rpartition("/")[2]
        self._all_services = Services(config, "sweep", "train", group=sweep_name)
        self._only_tensorboard = Services(config)
        self._ledger = ledger
        self._experiment = experiment
        self._runs: dict[str, _OpenRun] = {}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        name = trial.config["name"]
        services = self._all_services
        if self._ledger.status(self._ledger.trials[name]) == "finished":  # the job that trained it has logged it there
            services = self._only_tensorboard
        closing = contextlib.ExitStack()
        track = closing.enter_context(services.open_run(name, trial.config, f"{self._experiment}/{name}"))
        self._runs[trial.trial_id] = _OpenRun(track, closing)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "step" in result:
            reported = private_api.without_tunes_keys(result)
            values = {name: value for name, value in reported.items() if isinstance(value, int | float)}
            step = values.pop("step")
            values.pop("steps", None)
            self._runs[trial.trial_id].track([(int(step), values)])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if "failure" in trial.last_result:
            self._close_as_failed(trial.trial_id)
        else:
            self._runs.pop(trial.trial_id).closing.close()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if trial.trial_id in self._runs:
            self._close_as_failed(trial.trial_id)

    def _close_as_failed(self, trial_id: str) -> None:
        self._runs.pop(trial_id).closing.__exit__(RunError, RunError("the trial failed"), None)


def merge_snapshots(experiment: str) -> set[str]:
    """Make one snapshot of those that the jobs of a sweep have left, and return the names of its finished trials.

    Each job's Tuner knows only the trials that it ran, and `ExperimentAnalysis` reads only the newest snapshot.
    """
    try:
        return _merge_snapshots(experiment)
    except (RunError, OSError) as error:  # they are only logs
        log.warning("Tune's snapshots stay apart until the next job. %s", error)
        return set()


def _merge_snapshots(experiment: str) -> set[str]:
    paths = [f"{experiment}/{name}" for name in storage.files(experiment) if private_api.is_tune_snapshot(name)]
    if not paths:
        return set()
    merged, last_results = private_api.merged_tune_snapshots([storage.read_bytes(path) for path in paths])
    *older, newest = paths  # their names hold the time
    storage.write_bytes(newest, merged)
    for path in older:
        storage.remove(path)
    return {name for name, result in last_results.items() if result.get("status") == "finished"}
