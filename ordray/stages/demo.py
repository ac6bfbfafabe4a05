"""`ordray demo`: the example's sweep of the four scales, then a full fine-tuning of the winner."""

import logging
from typing import Any

from ordray import storage
from ordray.config import Config, load_config, override
from ordray.config.schema import Sweep
from ordray.models.source import FACTS
from ordray.stages.cluster import connect
from ordray.stages.output import placed
from ordray.stages.resources import Hardware, Need
from ordray.stages.sweep import sweep
from ordray.stages.train import train

log = logging.getLogger("ordray")

_FINE_TUNING = {
    "model.tuning": "full",
    "train.lr": 1e-4,
    "train.epochs": 2,
    "train.batching": "by-prompt",
    "train.zero_stage": 2,
}


def demo(config: Config) -> dict[str, Any]:
    config = placed(config, "demo")
    with connect(config):
        log.info("Part 1 of 2: which scale of labels trains the best linear head?")
        swept = sweep(config, export=False)
        log.info("Part 2 of 2: fine-tuning the whole model on %s labels", swept["best"])
        winner = next(arm for arm in swept["arms"] if arm["name"] == swept["best"])
        alone = load_config(config.model_copy(update={"sweep": Sweep()}), winner["settings"])
        hardware = Hardware.of_cluster(config.cluster)
        workers = min(2, hardware.holds(Need(1, hardware.has_gpus)))
        tuned = train(
            override(alone, _FINE_TUNING | {"train.workers": workers, "output": f"{config.output}/fine-tuned"})
        )
    if storage.exists(f"{tuned['output']}/model"):
        storage.copy_folder(f"{tuned['output']}/model", f"{config.output}/model", last=FACTS)
    return swept | {"fine_tuned": tuned}
