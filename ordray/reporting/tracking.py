"""Logging to TensorBoard, MLflow and Weights & Biases.

A service is checked before the work starts, and its failure afterwards never stops the work.
"""

import contextlib
import functools
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ordray import storage
from ordray.config import Config
from ordray.environment import environment
from ordray.errors import UserError, redact
from ordray.logs import log

Points = list[tuple[int, Mapping[str, float]]]
"""A list of (step, values by name)."""
Tracker = Callable[[Points], None]

# By default a call to a dead MLflow server blocks for four minutes.
_SHORT_TIMEOUTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_FLUSH_INTERVAL_SECONDS = 5
_UPLOAD_INTERVAL_SECONDS = 60


class _Address(NamedTuple):
    key: str
    """The config key that names the service, such as `train.mlflow`."""
    value: str


def services(config: Config, *sections: str) -> dict[str, _Address]:
    """Return the address of each of `mlflow` and `wandb` that is set; the first of the sections wins."""
    addresses = {}
    for section in reversed(sections):
        for name in ("mlflow", "wandb"):
            value = getattr(getattr(config, section), name)
            if value:
                addresses[name] = _Address(f"{section}.{name}", value)
    return addresses


def require_installed(config: Config, *sections: str) -> None:
    """Raise UserError if a configured service's package is not installed."""
    for name, (key, _) in services(config, *sections).items():
        if not importlib.util.find_spec(name):
            raise UserError(f"{key} needs the {name} package. Install ordray with the extra [{name}].")


def require_usable(config: Config, *sections: str) -> None:
    """Raise UserError if a configured service is not installed, MLflow does not answer, or W&B has no key.

    `sections` are the parts of the config that may name a service, such as "train".
    """
    require_installed(config, *sections)
    configured = services(config, *sections)
    if "mlflow" in configured:
        import mlflow

        config_key, uri = configured["mlflow"]
        try:
            with environment(_SHORT_TIMEOUTS):
                mlflow.MlflowClient(uri).search_experiments(max_results=1)
        except mlflow.MlflowException as error:
            reason = str(error).splitlines()[0][:200]
            raise UserError(redact(f"MLflow does not answer at {uri} ({reason}). Fix or unset {config_key}.")) from None
    if "wandb" in configured and os.environ.get("WANDB_MODE") not in ("offline", "disabled"):
        import wandb

        if not wandb.login(prompt=False, verify=False):
            config_key = configured["wandb"].key
            raise UserError(f"{config_key} needs a key. Set WANDB_API_KEY, or run `wandb login`.")


class Services:
    """The tracking services of one job. One that fails is not called again, since each call would hold up the work."""

    def __init__(self, config: Config, *sections: str, group: str | None = None) -> None:
        """Read the services' addresses. `group` names the MLflow experiment and the W&B group of a sweep's runs."""
        self._addresses = {name: address.value for name, address in services(config, *sections).items()}
        self._group = group
        self._failed: set[str] = set()

    @contextlib.contextmanager
    def open_run(self, name: str, settings: Mapping[str, object], tensorboard: str | None = None) -> Iterator[Tracker]:
        """Open a run on each service, and in the folder `tensorboard`. Yields a function that logs to all of them."""
        texts = {key: redact(str(value)) for key, value in settings.items()}
        runs = {}
        if tensorboard:  # each run has its own files, so one that cannot be written says nothing of the next
            runs[f"TensorBoard for {name}"] = _tensorboard(tensorboard, settings)
        if "mlflow" in self._addresses:
            runs["MLflow"] = _mlflow(self._addresses["mlflow"], self._group, name, texts)
        if "wandb" in self._addresses:
            runs["Weights & Biases"] = _wandb(self._addresses["wandb"], self._group, name, texts)

        # The runs are context managers. They are entered and left by hand, so that `_guarded` can turn a failure into a
        # warning and skip that service from then on.
        with contextlib.ExitStack() as stack:
            trackers = {service: self._guarded(service, run.__enter__) for service, run in runs.items()}
            for service, run in runs.items():
                stack.push(functools.partial(self._guarded, service, run.__exit__))

            def track(points: Points) -> None:
                for service, tracker in trackers.items():
                    self._guarded(service, tracker, points)

            yield track

    def _guarded(self, service: str, call: Callable[..., Any], *arguments: Any) -> Any:
        """Make a call to a service, unless it has failed before. A failure gives a warning and None."""
        if service in self._failed:
            return None
        try:
            with environment(_SHORT_TIMEOUTS):
                return call(*arguments)
        except Exception as error:  # whatever the service or its client raises
            self._failed.add(service)
            log.warning("%s failed (%s). Logging to it has stopped; training continues.", service, str(error)[:200])
            return None


@contextlib.contextmanager
def _tensorboard(folder: str, settings: Mapping[str, object]) -> Iterator[Tracker]:
    """Yield a tracker that writes TensorBoard events to the folder, after the settings for the HParams tab.

    An object store cannot append, so for one the file is written locally and uploaded whole from time to time.
    `SummaryWriter` is not used, since on a full disk its thread dies with a traceback, and its queue then blocks.
    """
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import hparams, scalar

    cells = {key: value if isinstance(value, int | float) else redact(str(value)) for key, value in settings.items()}
    # The first result would fix the tab's columns. Without it, TensorBoard gathers them from all runs.
    _, session_start, _ = hparams(cells, metric_dict={})
    with tempfile.TemporaryDirectory() as scratch:
        local_folder = scratch if storage.is_remote(folder) else folder
        os.makedirs(local_folder, exist_ok=True)
        writer = EventsWriter(f"{local_folder}/events")
        writer.write_event(Event(wall_time=time.time(), summary=session_start))
        last_flush = time.monotonic()
        last_upload = last_flush

        def upload() -> None:
            for name in storage.files(scratch):  # there are none if `folder` is local
                storage.copy(f"{scratch}/{name}", f"{folder}/{name}")

        def track(points: Points) -> None:
            nonlocal last_flush, last_upload
            for step, values in points:
                for name, value in values.items():
                    writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
            if time.monotonic() - last_flush > _FLUSH_INTERVAL_SECONDS:
                writer.flush()
                last_flush = time.monotonic()
            if time.monotonic() - last_upload > _UPLOAD_INTERVAL_SECONDS:
                upload()
                last_upload = time.monotonic()

        try:
            yield track
        finally:
            writer.close()
            upload()


@contextlib.contextmanager
def _mlflow(uri: str, group: str | None, name: str, settings: dict[str, str]) -> Iterator[Tracker]:
    """Open an MLflow run in the experiment `group`, and yield a tracker for it. An error marks the run as failed."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(uri)
    experiment_name = group or "ordray"
    experiment = client.get_experiment_by_name(experiment_name)
    if experiment:
        experiment_id = experiment.experiment_id
    else:
        experiment_id = client.create_experiment(experiment_name)
    run = client.create_run(experiment_id, run_name=name).info.run_id
    client.log_batch(run, params=[Param(key, value[:500]) for key, value in settings.items()])

    def track(points: Points) -> None:
        now = int(1000 * time.time())
        metrics = []
        for step, values in points:
            metrics += [Metric(key, value, now, step) for key, value in values.items()]
        client.log_batch(run, metrics)

    status = "FAILED"
    try:
        yield track
        status = "FINISHED"
    finally:
        client.set_terminated(run, status)


@contextlib.contextmanager
def _wandb(project: str, group: str | None, name: str, settings: dict[str, str]) -> Iterator[Tracker]:
    import wandb

    options: dict[str, Any] = {"reinit": "create_new"}
    if group:  # a sweep's trials share a console
        options |= {"console": "off", "silent": True}
    with wandb.init(project=project, group=group, name=name, config=settings, settings=options) as run:
        run.define_metric("*", step_metric="step")  # W&B's built-in step cannot go back, as ours does on a resume

        def track(points: Points) -> None:
            for step, values in points:
                run.log({**values, "step": step})

        yield track
