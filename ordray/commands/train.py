"""`ordray train`."""

import contextlib
import dataclasses
from collections.abc import Iterator

from ordray import storage
from ordray.cluster.launchers import launcher_for
from ordray.cluster.policy_answers import add_win_rate
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.commands import Result
from ordray.config import Config
from ordray.config.loading import non_default
from ordray.documents import from_json, to_json
from ordray.evaluation.decision import decide
from ordray.evaluation.results import RunMetrics
from ordray.logs import Meter, log
from ordray.metrics.quality import METRICS, Quality
from ordray.outputs import migrate
from ordray.outputs.details import write_details
from ordray.outputs.folder import File, Folder, with_folders
from ordray.planning.cost import cost
from ordray.reporting import tracking
from ordray.reporting.page import write_report
from ordray.reporting.words.decision import on_model
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, training_inputs
from ordray.runs.prepared import Prepared
from ordray.runs.run import Launcher, train_and_evaluate
from ordray.runs.training_set import check_training_config, check_training_set
from ordray.training.progress import Began, CurvePoint, Evaluated, Event, Stepped
from ordray.training.recovery import checkpoint_files
from ordray.training.recovery.stopping import checkpoint_on_signal


def run_training(user_config: Config) -> Result:
    """Train one model, unless the output holds the finished run already, and write its report.

    A folder with metrics.json is finished. Its report, the verdict on its model and a DPO policy's win rate against
    its reference are still brought up to date.
    """
    from ordray.models.files.export.readiness import require_exportable  # imports transformers' models

    check_training_config(user_config)
    config = with_folders(user_config, "train")
    tracking.require_usable(config, "train")  # MLflow and W&B, if the config sets them
    inputs = training_inputs(config, runs=[config])
    check_training_set(inputs, config)
    with writing_output(inputs, "train") as folder, contextlib.ExitStack() as cluster:
        if folder.has(File.METRICS):
            log.info("This run is finished already")
            checkpoint_files.remove(folder / File.CHECKPOINTS)  # left by a kill just after metrics.json was written
        else:
            require_exportable([config], inputs.models)
            cluster.enter_context(here_or_on_cluster(config, trains=True))
            with _tracked_training(inputs, folder) as (prepared, launcher):
                train_and_evaluate(prepared, prepared.resolved(config), folder, export=True, launcher=launcher)
        add_win_rate(inputs, config, folder, File.METRICS)
        cluster.close()  # the rest needs no workers

        document = migrate.metrics(folder)  # metrics.json, with any figures that an earlier release left out
        metrics = from_json(RunMetrics, document)
        verdict = on_model(decide(metrics), metrics, config, model=folder.path)
        document |= to_json(verdict)
        storage.write_json(folder / File.METRICS, document)
        write_details(inputs.corpus, folder, [folder])
        write_report(folder.path)
    for warning in metrics.warnings:
        log.warning("%s", warning)
    return document | {"output": folder.path}


def dry_run(user_config: Config) -> Result:
    """Estimate what the run needs, without reading weights or starting a cluster."""
    check_training_config(user_config)
    return dataclasses.asdict(cost([with_folders(user_config, "train")], trials=1))


@contextlib.contextmanager
def _tracked_training(inputs: Inputs, folder: Folder) -> Iterator[tuple[Prepared, Launcher]]:
    """Yield the prepared data, and a launcher with which the block trains, in this process or on Ray Train.

    The progress goes to the log and to trackers such as TensorBoard. Once the steps have begun, Ctrl-C or SIGTERM waits
    for a checkpoint.
    """
    resolver = resolver_for(inputs, trains=True)  # replaces each `auto` in a config by its value
    settings = resolver(inputs.config).train
    with contextlib.ExitStack() as stack:
        follower = _Follower(stack)  # the callback for the training loop's events
        launcher = stack.enter_context(launcher_for(resolver(inputs.config), follower))
        prepared = prepare(inputs, resolver)
        log.info("Starting %d worker(s), ZeRO stage %s", settings.workers, settings.zero_stage)
        services = tracking.Services(inputs.config, "train")
        name = folder.path.rpartition("/")[2]
        follower.track = stack.enter_context(
            services.open_run(name, non_default(inputs.config), folder / File.TENSORBOARD)
        )
        with checkpoint_on_signal(folder.path, lambda: follower.has_begun):
            yield prepared, launcher
        metrics = from_json(RunMetrics, storage.read_json(folder / File.METRICS))
        assert metrics.training.step is not None
        test_metrics = _tracker_metrics("test", metrics.held_out.test)
        follower.track([(metrics.training.step, test_metrics)])
    speed = metrics.speed
    rates = f"{speed.pairs_per_second:.1f} pairs/s, {speed.tokens_per_second:.0f} tokens/s"
    log.info("%s, %s padding", rates, f"{speed.padding:.1%}")


class _Follower:
    """A callback that passes the training loop's events on to the log and the trackers."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.track: tracking.Tracker = lambda points: None
        self.meter: Meter | None = None
        self.has_begun = False

    def __call__(self, event: Event) -> None:
        self.has_begun |= isinstance(event, Began)
        if isinstance(event, Stepped):
            if self.meter is None:
                self.meter = self._stack.enter_context(Meter("Steps", event.steps))
            step, _ = event.points[-1]
            self.meter.update(step, str(event))
            self.track([*event.points])
        elif isinstance(event, Evaluated):
            point = event.point
            line = "Step %d of %d: training loss %.4f, validation cross-entropy %.4f"
            log.info(line, point.step, event.steps, point.train_loss, point.cross_entropy)
            self.track([(point.step, _tracker_metrics("validation", point))])
        else:
            log.info("%s", event)


def _tracker_metrics(split: str, measured: Quality | CurvePoint) -> dict[str, float]:
    """Return the metrics that have a value, under tracker names such as `test/accuracy`."""
    values = {f"{split}/{metric}": measured.value(metric) for metric in METRICS}
    return {name: value for name, value in values.items() if value is not None}
