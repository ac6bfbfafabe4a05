"""Ray Tune: a sweep's trials, one for each arm, setting and seed.

Tune starts as many trials as the cluster holds, and passes what each reports to the dashboards. A trial is one run,
as `ordray train` makes it: draw labels, train, evaluate. Where one worker is enough, it trains inside its Tune actor,
which the next trial reuses. Otherwise the actor only drives a group of Ray Train workers (ray_train.py).

`ordray.sweeps` decides which trials there are, and its ledger, not Tune's snapshot, knows which have ended. So the same
command resumes a sweep, with more seeds or arms too. tune_hooks.py ties those to Tune, and trials.py places the trials.
"""

import logging
import time
from typing import Any

import ray
from ray import tune

from ordray import logs
from ordray.cluster.runtime.shared_files import storage_options
from ordray.cluster.trials import Placement
from ordray.cluster.tune_hooks import Bookkeeper, EarlyStopping, Tracking, TrialQueue, TuneReporter
from ordray.errors import RunError, TransientError, UserError
from ordray.logs import log
from ordray.outputs.folder import File, Folder
from ordray.reporting.tracking import Services
from ordray.runs.prepared import Prepared
from ordray.runs.run import train_and_evaluate
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan, Trial
from ordray.sweeps.search import rounds
from ordray.training.recovery.stopping import Stopped, checkpoint_on_signal


def run_trials(prepared: Prepared, plan: Plan, ledger: Ledger, placement: Placement) -> None:
    """Run the sweep's unfinished trials with a Tuner, and note in the ledger how they end.

    `plan` lists the trials, and `placement` says where they run and how many at once.
    """
    config = plan.config
    # The queue is a Tune searcher. It hands out the trials in rounds, as Optuna picks each round from the last results.
    queue = TrialQueue(rounds(plan, ledger), ledger, config.cluster.retries)
    has_trials_to_run = queue.refill()
    if not has_trials_to_run:
        log.info("Every trial is finished already")
        return
    where = "under Ray Train" if placement.ray_train else "in reused actors"
    log.info("Running up to %s trials, %d at a time, %s", f"{plan.size:,}", placement.concurrency, where)

    trainable = tune.with_parameters(ordray_trial, prepared=prepared, plan=plan, placement=placement)
    meter = logs.Meter("Trials done", plan.size)
    bookkeeper = Bookkeeper(ledger, queue, meter)
    sweep_name = config.output.rpartition("/")[2]
    # MLflow and W&B, if the config's `sweep` or `train` section sets them.
    tracking = Tracking(Services(config, "sweep", "train", group=sweep_name))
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
            name=time.strftime("%Y-%m-%d_%H-%M-%S"),
            **storage_options(ledger.output / File.TUNE),
            verbose=0,
            callbacks=[bookkeeper, tracking],
        ),
    )
    with (
        logs.at_level(logging.CRITICAL, "ray.tune"),
        meter,
        checkpoint_on_signal(config.output, bookkeeper.is_any_training) as stop_requested,
    ):
        queue.is_stopping = stop_requested
        tuner.fit()


def ordray_trial(tune_config: dict[str, Any], prepared: Prepared, plan: Plan, placement: Placement) -> None:
    """Run one trial as Tune's trainable, and report its progress, its curve and then its final metrics.

    A failure that would only recur is reported as a result and not raised, so that the trial is not retried.
    """
    trial: Trial = tune_config["trial"]
    config = prepared.resolved(plan.trial_config(trial))
    print(tune_config, flush=True)  # a reused actor has no trial name, so the Ray dashboard shows trials in its log

    # Trials that train only a head on a frozen backbone are many and short, so they report only their validation curve.
    # They export no model either: it is quicker to train the winner's head again afterwards.
    trains_head = config.model.tuning == "head"
    reporter = TuneReporter(only_curve=trains_head)
    export = trial.seed == plan.seeds[0] and not trains_head  # the sweep keeps a model of the first seed only
    folder = Folder(config.output).trial(trial.name)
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
