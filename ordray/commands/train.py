"""`ordray train`."""

import contextlib
import logging
import os

from ordray import storage
from ordray.cluster.connect import connect
from ordray.cluster.hardware import cluster_hardware
from ordray.cluster.prepare import prepare
from ordray.cluster.training.launchers import in_one_actor, under_ray_train
from ordray.cluster.win_rate import add_win_rate
from ordray.commands import Result
from ordray.config import Config
from ordray.config.resolved import resolve
from ordray.config.rules import check_training
from ordray.environment import LOCAL
from ordray.meter import Meter
from ordray.metrics.quality import METRICS, MetricValues
from ordray.planning.cost import cost
from ordray.reporting import tracking
from ordray.reporting.page import loading_meanwhile, write_report
from ordray.runs.files.details import write_details
from ordray.runs.folder import File, Folder, with_folders
from ordray.runs.inputs import Inputs, read_inputs
from ordray.runs.record import writing_output
from ordray.runs.results import RunMetrics
from ordray.runs.run import run
from ordray.runs.training_set import check_training_set
from ordray.runs.win_rate import find_oracle
from ordray.training.progress import Began, Evaluated, Event, Stepped
from ordray.training.recovery import checkpoint_files
from ordray.training.recovery.stopping import saving_first

log = logging.getLogger("ordray")


def train(given: Config) -> Result:
    check_training(given)
    config = with_folders(given, "train")
    tracking.require_usable(config, "train")
    inputs = read_inputs(config, [config]).with_runs([config])
    check_training_set(inputs, config)
    find_oracle(config)
    with writing_output(inputs, "train") as folder:
        if folder.has(File.METRICS):
            log.info("This run is finished already")
            checkpoint_files.remove(folder / File.CHECKPOINTS)  # which a kill just after metrics.json leaves
            add_win_rate(inputs, config, folder, File.METRICS)
        else:
            with connect(config):
                _train(inputs, folder)
                add_win_rate(inputs, config, folder, File.METRICS)
        write_details(inputs.corpus, folder, [folder])
        write_report(folder.path)
    metrics: RunMetrics = storage.read_json(folder / File.METRICS)
    for warning in metrics["warnings"]:
        log.warning("%s", warning)
    return {**metrics, "output": folder.path}


def dry_run(given: Config) -> Result:
    """What the run needs. It reads no weights, and starts no cluster."""
    check_training(given)
    return {**cost([with_folders(given, "train")], trials=1)}


def _train(inputs: Inputs, folder: Folder) -> None:
    hardware = cluster_hardware(inputs.config.cluster)
    settings = resolve(inputs.config, hardware.has_gpus, sizing=hardware.sizing(inputs)).train
    workers, each = settings.workers, hardware.resources_for(settings.workers, settings.gpus)
    retries = inputs.config.cluster.retries
    with contextlib.ExitStack() as stack:
        follower = _Follower(stack)
        if workers == 1 and LOCAL in os.environ:
            launcher = stack.enter_context(in_one_actor(each, follower, retries))
        else:
            launcher = under_ray_train(each, follower, retries)
        prepared = prepare(inputs)
        config = prepared.resolved(inputs.config)
        log.info("Starting %d worker(s), ZeRO stage %s", workers, config.train.zero_stage)
        follower.track = stack.enter_context(tracking.tracking(inputs.config, folder))
        with loading_meanwhile(), saving_first(folder.path, lambda: follower.has_begun):
            metrics = run(prepared, config, folder, True, launcher)
        follower.track([(metrics["training"]["step"], _named("test", metrics["test"]))])
    speed = metrics["speed"]
    rates = speed["pairs_per_second"], speed["tokens_per_second"], 100 * speed["padding"]
    log.info("%.1f pairs/s, %.0f tokens/s, %.1f%% padding", *rates)


class _Follower:
    """Passes the loop's events on to the log and the trackers."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.track: tracking.Tracker = lambda points: None
        self.meter: Meter | None = None
        self.has_begun = False

    def __call__(self, event: Event) -> None:
        self.has_begun |= isinstance(event, Began)
        if isinstance(event, Stepped):
            self.meter = self.meter or self._stack.enter_context(Meter("Steps", event.steps))
            self.meter.update(event.points[-1][0], str(event))
            self.track([*event.points])
        elif isinstance(event, Evaluated):
            point = event.point
            values = point["step"], event.steps, point["train_loss"], point["cross_entropy"]
            log.info("Step %d of %d: training loss %.4f, validation cross-entropy %.4f", *values)
            self.track([(point["step"], _named("validation", point))])
        else:
            log.info("%s", event)


def _named(split: str, values: MetricValues) -> dict[str, float]:
    return {f"{split}/{name}": value for name in METRICS if (value := values[name]) is not None}
