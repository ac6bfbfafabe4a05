"""`ordray demo`: the example's sweep of the four scales, then a full fine-tuning of the winner."""

import logging

from ordray.cluster.connect import connect
from ordray.cluster.hardware import cluster_hardware
from ordray.commands import Result
from ordray.commands.sweep import sweep
from ordray.commands.train import train
from ordray.config import Config, load_config, override
from ordray.config.schema import Sweep
from ordray.models import stored
from ordray.planning.hardware import Resources
from ordray.runs.folder import File, Folder, with_folders

log = logging.getLogger("ordray")

_FINE_TUNING = {
    "model.tuning": "full",
    "train.lr": 1e-4,
    "train.epochs": 2,
    "train.batching": "by-prompt",
    "train.zero_stage": 2,
}


def demo(given: Config) -> Result:
    config = with_folders(given, "demo")
    folder = Folder(config.output)
    fine_tuned = Folder(folder / File.FINE_TUNED)
    with connect(config):
        log.info("Part 1 of 2: which scale of labels trains the best linear head?")
        swept = sweep(config, export=False)
        log.info("Part 2 of 2: fine-tuning the whole model on %s labels", swept["best"])
        winner = next(arm for arm in swept["arms"] if arm["name"] == swept["best"])
        alone = load_config(config.model_copy(update={"sweep": Sweep()}), winner["settings"])
        hardware = cluster_hardware(config.cluster)
        workers = min(2, hardware.holds(Resources(1, hardware.has_gpus)))
        tuned = train(override(alone, _FINE_TUNING | {"train.workers": workers, "output": fine_tuned.path}))
    if fine_tuned.has(File.MODEL):
        stored.install(fine_tuned / File.MODEL, folder / File.MODEL)
    return swept | {"fine_tuned": tuned}
