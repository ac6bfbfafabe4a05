"""`ordray train`."""

import functools
import logging
from typing import Any

from ordray import storage
from ordray.config import Config
from ordray.config.rules import check_training
from ordray.reporting.page import write_report
from ordray.stages.cluster import connect
from ordray.stages.details import write_details
from ordray.stages.launch import under_ray_train
from ordray.stages.output import claimed, placed
from ordray.stages.run import Runner
from ordray.stages.study import Study

log = logging.getLogger("ordray")


def train(config: Config) -> dict[str, Any]:
    check_training(config)
    config = placed(config, "train")
    folder, study = str(config.output), Study(config)
    runner = Runner(study)
    runner.check(config)
    with claimed(config, "train", study.corpora, study.models):
        if storage.exists(f"{folder}/metrics.json"):
            log.info("This run is finished already")
        else:
            with connect(config):
                _train(runner, config)
        metrics = storage.read_json(f"{folder}/metrics.json")
        write_details(
            study.corpus, folder, [(storage.read_table(f"{folder}/predictions.parquet"), metrics["calibration"])]
        )
        write_report(folder)
    for warning in metrics["warnings"]:
        log.warning("%s", warning)
    return metrics | {"output": folder}


def _train(runner: Runner, config: Config) -> None:
    hardware = runner.study.survey()
    config = runner.study.resolved(config)
    need = hardware.share(config.train.workers, float(config.train.gpus))
    hardware.require(config.train.workers, need, "train.workers or train.gpus")
    runner.study.score_oracles()
    runner.study.prepare([config])
    log.info("Starting %d Ray Train worker(s), ZeRO stage %s", config.train.workers, config.train.zero_stage)
    launch = functools.partial(under_ray_train, need=need, report=log_progress, retries=config.cluster.retries)
    speed = runner.run(config, str(config.output), True, launch, on_ray=True)["speed"]
    log.info(
        "%.1f pairs/s, %.0f tokens/s, %.1f%% padding",
        speed["pairs_per_second"],
        speed["tokens_per_second"],
        100 * speed["padding"],
    )


def log_progress(news: dict[str, Any] | str) -> None:
    if isinstance(news, str):
        log.info("%s", news)
    else:
        log.info(
            "Step %(step)d of %(steps)d: training loss %(train_loss).4f, validation cross-entropy %(cross_entropy).4f",
            news,
        )
