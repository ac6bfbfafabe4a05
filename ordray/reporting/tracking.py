"""TensorBoard, MLflow and Weights & Biases. A service is checked before the work, and cannot end it."""

import contextlib
import functools
import importlib.util
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ordray import storage
from ordray.config import Config, non_default
from ordray.environment import environment
from ordray.errors import UserError, redact
from ordray.runs.folder import File, Folder

log = logging.getLogger("ordray")

Points = list[tuple[int, Mapping[str, float]]]
"""Steps, each with its values by name."""
Tracker = Callable[[Points], None]

# By default a call to a dead MLflow server blocks for four minutes.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_SECONDS_AN_UPLOAD = 60


def services(config: Config, *sections: str) -> dict[str, tuple[str, str]]:
    """For `mlflow` and `wandb`, the first key of these sections that is set, and its value."""
    keys = (
        (name, f"{part}.{name}", getattr(getattr(config, part), name))
        for part in sections[::-1]
        for name in ("mlflow", "wandb")
    )
    return {name: (key, value) for name, key, value in keys if value}


def require_installed(config: Config, *sections: str) -> None:
    for name, (key, _) in services(config, *sections).items():
        if not importlib.util.find_spec(name):
            raise UserError(f"{key} needs the {name} package. Install ordray with the extra [{name}].")


def require_usable(config: Config, *sections: str) -> None:
    require_installed(config, *sections)
    found = services(config, *sections)
    if "mlflow" in found:
        import mlflow

        key, uri = found["mlflow"]
        try:
            with environment(_IMPATIENT):
                mlflow.MlflowClient(uri).search_experiments(max_results=1)
        except mlflow.MlflowException as error:
            reason = str(error).splitlines()[0][:200]
            raise UserError(redact(f"MLflow does not answer at {uri} ({reason}). Mend or unset {key}.")) from None
    if "wandb" in found and os.environ.get("WANDB_MODE") not in ("offline", "disabled"):
        import wandb

        if not wandb.login(prompt=False, verify=False):
            raise UserError(f"{found['wandb'][0]} needs a key. Set WANDB_API_KEY, or run `wandb login`.")


class Guard:
    """After its first failure a service is left alone: each further call would hold up the work."""

    def __init__(self, name: str) -> None:
        self._name, self._has_failed = name, False

    def __call__(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            with environment(_IMPATIENT):
                return None if self._has_failed else call(*arguments, **options)
        except Exception as error:  # whatever the service or its client raises
            self._has_failed = True
            log.warning("%s failed, and gets no more of this job, which goes on: %s", self._name, str(error)[:200])


@contextlib.contextmanager
def tracking(config: Config, folder: Folder) -> Iterator[Tracker]:
    """Of one run."""
    name, settings = (
        folder.path.rpartition("/")[2],
        {key: redact(str(each)) for key, each in non_default(config).items()},
    )
    opened = {"TensorBoard": _tensorboard(folder / File.TENSORBOARD)}
    opened |= {"MLflow": _mlflow(config.train.mlflow, name, settings)} if config.train.mlflow else {}
    opened |= {"Weights & Biases": _wandb(config.train.wandb, name, settings)} if config.train.wandb else {}
    with contextlib.ExitStack() as stack:
        trackers = []
        for service, context in opened.items():
            guard = Guard(service)
            trackers.append(functools.partial(guard, guard(context.__enter__)))
            stack.push(functools.partial(guard, context.__exit__))

        def track(points: Points) -> None:
            for tracker in trackers:
                tracker(points)

        yield track


@contextlib.contextmanager
def _tensorboard(folder: str) -> Iterator[Tracker]:
    """An object store cannot append, so there the file is written whole from time to time."""
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as scratch:
        writer, sent = SummaryWriter(scratch if storage.is_remote(folder) else folder, flush_secs=5), time.monotonic()

        def upload() -> None:
            for name in storage.files(scratch):
                storage.copy(f"{scratch}/{name}", f"{folder}/{name}")

        def track(points: Points) -> None:
            nonlocal sent
            for step, values in points:
                for name, value in values.items():
                    writer.add_scalar(name, value, step)
            if time.monotonic() - sent > _SECONDS_AN_UPLOAD:
                upload()
                sent = time.monotonic()

        try:
            yield track
        finally:
            writer.close()
            upload()


@contextlib.contextmanager
def _mlflow(uri: str, name: str, settings: dict[str, str]) -> Iterator[Tracker]:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, status = MlflowClient(uri), "FAILED"
    experiment = client.get_experiment_by_name("ordray")
    run = client.create_run(
        experiment.experiment_id if experiment else client.create_experiment("ordray"), run_name=name
    ).info.run_id
    client.log_batch(run, params=[Param(key, value[:500]) for key, value in settings.items()])

    def track(points: Points) -> None:
        now = int(1000 * time.time())
        client.log_batch(
            run, [Metric(key, value, now, step) for step, values in points for key, value in values.items()]
        )

    try:
        yield track
        status = "FINISHED"
    finally:
        client.set_terminated(run, status)


@contextlib.contextmanager
def _wandb(project: str, name: str, settings: dict[str, str]) -> Iterator[Tracker]:
    import wandb

    with wandb.init(project=project, name=name, config=settings) as run:
        run.define_metric("*", step_metric="step")  # its own step may not go back, as it does on a resume

        def track(points: Points) -> None:
            for step, values in points:
                run.log({**values, "step": step})

        yield track
