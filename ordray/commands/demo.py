"""`ordray demo`: the example's sweep of the four scales, then a full fine-tuning of the winner."""

from ordray import storage
from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.commands import Result
from ordray.commands.sweep import sweep
from ordray.commands.train import run_training
from ordray.config import Config, load_config, override
from ordray.config.schema import Sweep
from ordray.logs import log
from ordray.models.files import stored
from ordray.outputs.folder import File, Folder, with_folders
from ordray.planning.hardware import Resources
from ordray.reporting.page import write_report

_FINE_TUNING = {
    "model.tuning": "full",
    "train.lr": 1e-4,
    "train.epochs": 2,
    "train.batching": "by-prompt",
    "train.zero_stage": 2,
}


def demo(user_config: Config) -> Result:
    """Sweep the scales with a linear head, then fine-tune the whole model on the best scale's labels.

    A scale is how finely a label is graded: binary, 3-level, 5-level or soft. Each is one arm of the sweep.
    """
    config = with_folders(user_config, "demo")
    folder = Folder(config.output)
    fine_tuned = Folder(folder / File.FINE_TUNED)
    with connect(config):
        log.info("Part 1 of 2: which scale of labels trains the best linear head?")
        swept = sweep(config, export=False)
        log.info("Part 2 of 2: fine-tuning the whole model on %s labels", swept["best"])
        winner = next(arm for arm in swept["arms"] if arm["name"] == swept["best"])
        without_sweep = config.model_copy(update={"sweep": Sweep()})
        one_run = load_config(without_sweep, winner["settings"])
        hardware = cluster_hardware(config.cluster)
        one_worker = Resources(cpus=1, gpus=hardware.has_gpus)  # True counts as one GPU
        workers = min(2, hardware.holds(one_worker))  # two, if they fit, to show ZeRO
        tuned = run_training(override(one_run, _FINE_TUNING | {"train.workers": workers, "output": fine_tuned.path}))
    if fine_tuned.has(File.MODEL):
        stored.install(fine_tuned / File.MODEL, folder / File.MODEL)
    next_step = {"next": tuned["next"]}  # the sweep's own would train the winner, which is done
    storage.write_json(folder / File.SUMMARY, storage.read_json(folder / File.SUMMARY) | next_step)
    write_report(folder.path)
    return swept | next_step | {"fine_tuned": tuned}
