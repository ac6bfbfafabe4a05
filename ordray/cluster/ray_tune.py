"""Ray Tune: a sweep's trials, one for each arm, setting and seed.

Tune starts as many trials as the cluster holds, and passes what each reports to the dashboards. A trial is one run,
as `ordray train` makes it: draw labels, train, evaluate. Where one worker is enough, it trains inside its Tune actor,
which the next trial reuses. Otherwise the actor only drives a group of Ray Train workers (ray_train.py).

`ordray.sweeps` decides which trials there are, and its ledger, not Tune's snapshot, knows which have ended. So the same
command resumes a sweep, with more seeds or arms too. tune_hooks.py ties those to Tune, trials.py places the trials,
and tune_logs.py serves the dashboards.
"""

import logging
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback

from ordray import logs, storage
from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.shared_files import storage_options
from ordray.cluster.trials import Placement
from ordray.cluster.tune_hooks import Bookkeeper, EarlyStopping, TrialQueue, TuneReporter
from ordray.cluster.tune_logs import Tracking, merge_snapshots
from ordray.documents import from_json
from ordray.environment import environment
from ordray.errors import RunError, TransientError, UserError
from ordray.evaluation.results import RunMetrics
from ordray.logs import log
from ordray.outputs.folder import File, Folder
from ordray.runs.prepared import Prepared
from ordray.runs.run import train_and_evaluate
from ordray.sweeps.following import Follower
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan
from ordray.training.recovery.stopping import Stopped, checkpoint_on_signal

_EXPERIMENT = "trials"
_ONLY_OUR_LOGGERS = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}


def run_trials(prepared: Prepared, plan: Plan, ledger: Ledger, placement: Placement, follower: Follower) -> None:
    """Run the sweep's unfinished trials with a Tuner, and note in the ledger how they end.

    `plan` lists the trials, `placement` says where they run and how many at once, and `follower` shows how they stand.
    """
    config = plan.config
    # The queue is a Tune searcher. It hands out the trials in rounds, as a race or Optuna picks each from the last.
    queue = TrialQueue(plan, ledger)
    has_trials_to_run = queue.refill()
    if not has_trials_to_run:
        log.info("Every trial is finished already")
        return
    where = "under Ray Train" if placement.ray_train else "in reused actors"
    log.info("Running up to %s trials, %d at a time, %s", f"{plan.size:,}", placement.concurrency, where)
    follower.begin()

    # All jobs of a sweep write to one experiment, which TensorBoard and `tune.ExperimentAnalysis` read.
    experiment = f"{ledger.output / File.TUNE}/{_EXPERIMENT}"
    queue.known_to_tune = merge_snapshots(experiment)
    bookkeeper = Bookkeeper(ledger, queue, follower)
    with connect(config), environment(_ONLY_OUR_LOGGERS):
        trainable = tune.with_parameters(ordray_trial, prepared=prepared, plan=plan, placement=placement)
        tuner = tune.Tuner(
            tune.with_resources(trainable, _trial_resources(placement)),
            tune_config=tune.TuneConfig(
                search_alg=queue,
                scheduler=EarlyStopping(ledger) if config.sweep.early_stopping else None,
                num_samples=-1,  # until the queue says that it is finished
                max_concurrent_trials=placement.concurrency,
                reuse_actors=not placement.ray_train,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.config["name"],
            ),
            run_config=tune.RunConfig(
                name=_EXPERIMENT,
                **storage_options(ledger.output / File.TUNE),
                verbose=0,
                callbacks=[bookkeeper, JsonLoggerCallback(), Tracking(config, ledger, experiment)],
            ),
        )
        with (
            logs.at_level(logging.CRITICAL, "ray.tune"),
            checkpoint_on_signal(config.output, bookkeeper.is_any_training) as stop_requested,
        ):
            queue.is_stopping = stop_requested
            tuner.fit()
    merge_snapshots(experiment)


def ordray_trial(tune_config: dict[str, Any], prepared: Prepared, plan: Plan, placement: Placement) -> None:
    """Run one trial as Tune's trainable, and report its progress, its curve and then its final metrics.

    A failure that would only recur is reported as a result and not raised, so that the trial is not retried.
    """
    trial = plan.described(tune_config)
    config = prepared.resolved(plan.trial_config(trial))
    print(tune_config, flush=True)  # a reused actor has no trial name, so the Ray dashboard shows trials in its log

    # Trials that train only a head on a frozen backbone are many and short, so they report only their validation curve.
    # They export no model either: it is quicker to train the winner's head again afterwards.
    trains_head = config.model.tuning == "head"
    reporter = TuneReporter(only_curve=trains_head)
    export = trial.seed == plan.seeds[0] and not trains_head  # the sweep keeps a model of the first seed only
    folder = Folder(config.output).trial(trial.name)
    if folder.has(File.METRICS):  # an earlier job finished it, but was killed before Tune had stored that
        reporter.report_final(from_json(RunMetrics, storage.read_json(folder / File.METRICS)))
        return
    try:
        metrics = train_and_evaluate(prepared, config, folder, export, placement.launcher(reporter.report_event))
    except TransientError:
        raise  # workers were lost, so the trial is tried again
    except Stopped:
        tune.report({"interrupted": True})
    except (UserError, RunError) as error:
        tune.report({"failure": str(error)})
    else:
        reporter.report_final(metrics)


def _trial_resources(placement: Placement) -> Any:
    """Return what Tune reserves for a trial's actor: a worker's resources if it trains, next to none if it drives."""
    if not placement.ray_train:
        return {"cpu": placement.worker.cpus, "gpu": placement.worker.gpus}
    # A trial's driver stays on this node, the head of a job, since any other may be a spot node that is taken away.
    this_node = f"node:{ray.util.get_node_ip_address()}"
    return tune.PlacementGroupFactory([{this_node: 0.001}])
