"""`ordray sweep`."""

import dataclasses

from ordray import storage
from ordray.cluster.policy_answers import add_win_rate
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.ray_tune import run_trials
from ordray.cluster.trials import Placement, needs_ray_train, place_for_sweep, retrain_and_export
from ordray.commands import Result
from ordray.config import Config, override
from ordray.config.resolved import LocatedConfig
from ordray.documents import from_json, to_json
from ordray.evaluation.sweep_results import Summary
from ordray.logs import log
from ordray.models.files import stored
from ordray.outputs.details import write_csv, write_details
from ordray.outputs.folder import File, with_folders
from ordray.planning.cost import cost
from ordray.reporting import tracking
from ordray.reporting.next_steps.after_sweep import to_settle
from ordray.reporting.page import write_report
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import sweep_inputs
from ordray.runs.prepared import Prepared
from ordray.sweeps.following import following
from ordray.sweeps.ledger import Ledger, best_arm, choose
from ordray.sweeps.plan import Plan, Trial, check_training_sets, common_train_sizes
from ordray.sweeps.search import rounds
from ordray.sweeps.summary import summary, trial_rows, with_decision


def sweep(user_config: Config, export: bool = True) -> Result:
    """Run the unfinished trials, choose the best arm, export its model if asked, and write the summary and report.

    An arm is one configuration to compare; a trial is one arm at one point of `sweep.space` and one seed. The plan
    lists the trials, the placement gives each its resources, and the ledger tracks their status and results.
    """
    config = with_folders(user_config, "sweep")
    plan = _plan(config)
    run_configs = plan.settings()  # one for each arm and point
    tracking.require_usable(config, "sweep", "train")  # MLflow and W&B, if either section of the config sets them
    inputs = sweep_inputs(plan.config, run_configs)
    check_training_sets(inputs, plan.seeds)
    if export:
        from ordray.models.files.export.readiness import require_exportable  # imports transformers' models

        require_exportable(run_configs, inputs.models)
    with writing_output(inputs, "sweep", stated=config) as folder, place_for_sweep(inputs):
        prepared = prepare(inputs, resolver_for(inputs, trains=True))
        placement = Placement.of(plan, inputs, prepared.resolved)
        # Arms that differ in `labels.tied_ratio`, their fraction of ties, must train on equally many pairs. That number
        # is known only now, so the plan is made again with it.
        plan = Plan(plan.config, common_train_sizes(prepared, plan.seeds))
        ledger = Ledger(folder, config.sweep.metric, fixed_split=prepared.splitter.is_fixed)
        with following(plan, ledger, placement.concurrency) as follower:
            run_trials(prepared, plan, ledger, placement, follower)

        # For each arm and seed, the trial at the point that did best in validation.
        chosen = choose(plan, ledger)
        best = best_arm(plan, ledger, chosen)
        winners = list(chosen[best].values())
        winner = winners[0]  # the first seed stands for the best arm
        if export:
            _keep_model(prepared, plan, ledger, winner, placement)

        write_details(inputs.corpus, folder, [ledger.folder(trial) for trial in winners])
        storage.write_json(folder / File.SUMMARY, to_json(summary(config, inputs.pairs, ledger, chosen, best)))
        write_csv(folder / File.TRIALS_TABLE, trial_rows(ledger, chosen))
        winning_config = plan.trial_config(winner)
        add_win_rate(inputs, winning_config, ledger.folder(winner), File.SUMMARY)
        if export:  # the decision depends on the win rate, so the summary is read back with it
            results = from_json(Summary, storage.read_json(folder / File.SUMMARY))
            results = with_decision(results, winning_config, ledger.folder(winner))
            next_command = to_settle(results, winning_config, inputs.pairs) or results.next
            storage.write_json(folder / File.SUMMARY, to_json(dataclasses.replace(results, next=next_command)))
        write_report(folder.path)
    return storage.read_json(folder / File.SUMMARY) | {"output": folder.path}


def dry_run(user_config: Config) -> Result:
    """List the trials and estimate what each needs, without reading weights or starting a cluster."""
    plan = _plan(with_folders(user_config, "sweep"))
    estimate = cost(plan.settings(), plan.size)
    first_round = {trial.name: trial for trial in next(rounds(plan, None))}  # by name, which drops repeats
    return {
        "size": plan.size,
        "trials": [trial.row for trial in first_round.values()],
        "launcher": "ray-train" if needs_ray_train(plan.config, estimate.workers) else "reused actors",
        **dataclasses.asdict(estimate),
    }


def _plan(config: LocatedConfig) -> Plan:
    """Return the sweep's plan. A race and Optuna need one split for all seeds, so they set `data.split_seed`."""
    tracking.require_installed(config, "sweep", "train")
    if config.sweep.search in ("race", "optuna") and config.data.split_seed is None:
        log.info("A setting is rated by its mean over seeds, so all seeds share the split of seed %d", config.seed)
        config = override(config, {"data.split_seed": config.seed})
    return Plan(config)


def _keep_model(prepared: Prepared, plan: Plan, ledger: Ledger, winner: Trial, placement: Placement) -> None:
    """Put the winner's weights in `model`, training them again if they were not kept, and delete all others."""
    kept = ledger.output / File.MODEL
    trained = ledger.folder(winner) / File.MODEL
    if not stored.is_of_trial(stored.read_metadata(kept), winner.name):
        is_whole = "calibration" in stored.read_metadata(trained) and storage.exists(f"{trained}/{stored.CARD}")
        if not is_whole:
            log.info("Training %s again, to export it", winner.name)
            retrain_and_export(prepared, prepared.resolved(plan.trial_config(winner)), ledger.folder(winner), placement)
            ledger.ended(winner)  # a GPU does not repeat a training exactly
        stored.add_metadata(trained, {"trial": stored.trial_mark(winner.name)})
        stored.install(trained, kept)
    ledger.prune()
