"""`ordray sweep`."""

import importlib.util
import logging
from typing import Any

import ray

from ordray import storage
from ordray.config import Config, override
from ordray.config.rules import resolve
from ordray.errors import UserError
from ordray.models.source import FACTS
from ordray.reporting.page import write_report
from ordray.reporting.spreadsheet import write_csv
from ordray.stages import summary
from ordray.stages.cluster import connect
from ordray.stages.details import write_details
from ordray.stages.ledger import Ledger
from ordray.stages.output import claimed, placed
from ordray.stages.pipelines import plain_cause
from ordray.stages.resources import Hardware
from ordray.stages.run import Runner
from ordray.stages.search import rounds
from ordray.stages.study import Study
from ordray.stages.trials import Plan, Trial
from ordray.stages.tuner import Shape, launcher, run_trials

log = logging.getLogger("ordray")


def sweep(config: Config, export: bool = True) -> dict[str, Any]:
    config = placed(config, "sweep")
    folder, plan = str(config.output), _plan(config)
    settings = plan.settings()
    runner = Runner(study := Study(plan.config))
    for seed in plan.seeds:
        runner.splitter.split(seed)
    for trial in settings:
        study.find_models(trial.config)
    for each in _labellings(settings):
        runner.check(each)
    with claimed(config, "sweep", study.corpora, study.models), connect(config):
        shape = _shape(plan, settings, study.survey())
        study.score_oracles()
        study.prepare([trial.config for trial in settings])
        plan.train_sizes = _train_sizes(runner, plan, settings)
        ledger = Ledger(folder, config.sweep.metric)
        run_trials(runner, plan, rounds(plan, ledger), ledger, shape)
        write_csv(f"{folder}/trials.csv", summary.trial_rows(ledger, {}))  # in case every trial has failed
        chosen = summary.choose(plan, ledger, runner.splitter.is_fixed)
        best = summary.best_arm(plan, ledger, chosen)
        if export:
            _keep_model(runner, ledger, next(iter(chosen[best].values())), shape)
        runs = [
            (storage.read_table(f"{ledger.folder(trial)}/predictions.parquet"), ledger.metrics(trial)["calibration"])
            for trial in chosen[best].values()
        ]
        rows = summary.trial_rows(ledger, chosen)
        write_csv(f"{folder}/trials.csv", rows)
        write_details(study.corpus, folder, runs)
        storage.write_json(f"{folder}/summary.json", summary.summary(plan, ledger, chosen, best))
        write_report(folder)
    return storage.read_json(f"{folder}/summary.json") | {"output": folder}


def dry_run(config: Config) -> dict[str, Any]:
    """The trials and what each needs. It reads no data or model, and starts no cluster."""
    plan = _plan(config)
    configs = [resolve(trial.config, has_gpus=True) for trial in plan.settings()]
    first_round = {trial.name: trial for trial in next(rounds(plan, None))}
    return {
        "size": plan.size,
        "trials": [
            {"trial": name, "arm": trial.arm, "seed": trial.config.seed, **trial.point}
            for name, trial in first_round.items()
        ],
        "launcher": "ray-train" if _needs_ray_train(plan, configs) else "reused actors",
        "workers": max(each.train.workers for each in configs),
        "gpus_a_worker": max(float(each.train.gpus) for each in configs),
        "gpus_a_scoring_actor": configs[0].oracle.gpus,
    }


def _plan(config: Config) -> Plan:
    for tracker in ("mlflow", "wandb"):
        if getattr(config.sweep, tracker) and not importlib.util.find_spec(tracker):
            raise UserError(f"sweep.{tracker} needs the {tracker} package. Install ordray with the extra [{tracker}].")
    if config.sweep.search == "optuna" and config.data.split_seed is None:
        log.info("Optuna judges a setting by its mean over seeds, so all seeds share the split of seed %d", config.seed)
        config = override(config, {"data.split_seed": config.seed})
    return Plan(config)


def _needs_ray_train(plan: Plan, configs: list[Config]) -> bool:
    return plan.config.sweep.launcher == "ray-train" or any(config.train.workers > 1 for config in configs)


def _shape(plan: Plan, settings: list[Trial], hardware: Hardware) -> Shape:
    configs = [resolve(trial.config, hardware.has_gpus) for trial in settings]
    workers, gpus = max(each.train.workers for each in configs), max(float(each.train.gpus) for each in configs)
    least = hardware.share(1 << 30, gpus)
    hardware.require(workers, least, "train.workers or train.gpus")
    concurrency = min(hardware.holds(least) // workers, plan.size, plan.config.sweep.concurrency or plan.size)
    only_heads = all(each.model.tuning == "head" for each in configs)  # too small for threads to help
    return Shape(
        _needs_ray_train(plan, configs),
        least if only_heads else hardware.share(concurrency * workers, gpus),
        concurrency,
    )


def _labellings(settings: list[Trial]) -> list[Config]:
    """One config for each way to arrive at a training set."""
    configs = (trial.config for trial in settings)
    ways = {repr((each.labels, each.oracle, each.loss.name, each.model.name, each.data)): each for each in configs}
    return list(ways.values())


def _train_sizes(runner: Runner, plan: Plan, settings: list[Trial]) -> dict[int, int]:
    """Refuse labels that cannot be made, before any training. With tied ratios, each seed's largest common size."""
    distinct = _labellings(settings)
    by_ratio = any(config.labels.tied_ratio is not None for config in distinct)
    stated = any(config.labels.train_size for config in distinct)
    sizes = {}
    for seed in plan.seeds:
        runner.held_out(seed)
        if by_ratio or stated or seed == plan.seeds[0]:
            sizes[seed] = min(len(runner.training_set(override(config, {"seed": seed})).rows) for config in distinct)
    if stated or not by_ratio:
        return {}
    log.info(
        "A seed's trials all train on the most pairs that every tied ratio can fill: %d to %d",
        min(sizes.values()),
        max(sizes.values()),
    )
    return sizes


def _keep_model(runner: Runner, ledger: Ledger, winner: Trial, shape: Shape) -> None:
    """Put the winner's weights in `model`, training them again if they were not kept, and delete all others."""
    config = runner.study.resolved(winner.config)
    kept, folder = f"{config.output}/model", ledger.folder(winner)
    if not storage.exists(f"{kept}/{FACTS}") or storage.read_json(f"{kept}/{FACTS}").get("trial") != winner.name:
        if not storage.exists(f"{folder}/model/README.md"):
            log.info("Training %s again, to export it", winner.name)
            _export(runner, config, folder, shape)
        storage.write_json(
            f"{folder}/model/{FACTS}", storage.read_json(f"{folder}/model/{FACTS}") | {"trial": winner.name}
        )
        storage.remove(f"{kept}/{FACTS}")
        storage.remove(kept)
        storage.copy_folder(f"{folder}/model", kept, last=FACTS)
    ledger.prune()


def _export(runner: Runner, config: Config, folder: str, shape: Shape) -> None:
    if shape.ray_train:
        runner.run(config, folder, True, launcher(shape, lambda _: None, config.cluster.retries), on_ray=True)
        return
    task = ray.remote(num_cpus=shape.need.cpus, num_gpus=shape.need.gpus, max_calls=1)(Runner.run)
    try:
        ray.get(task.remote(runner, config, folder, True, launcher(shape, lambda _: None), False))
    except ray.exceptions.RayTaskError as error:
        raise plain_cause(error) from None
