"""The actor that owns one attempt at a run. It imports little, as Train's controller and workers start after it."""

import contextlib
import os
import queue
from collections.abc import Callable
from typing import Any

import ray

from ordray.environment import collect_garbage_rarely

Send = Callable[[object], None]
Work = Callable[[Send], None]
"""The function that each rank runs. Its argument sends a message to the driver."""


class Host:
    """An actor that runs one attempt at training, and queues the workers' messages for the driver.

    An actor can be killed, and the run with it; a driver thread blocked in Ray Train's `fit` could not.
    """

    def __init__(self) -> None:
        collect_garbage_rarely()
        self._messages: queue.Queue[object] = queue.Queue()
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
        os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION", "0")  # needs the dashboard

    def put(self, message: object) -> None:
        self._messages.put(message)

    def take(self) -> object:
        """Return the next message, or None if none arrives within 0.2 seconds."""
        with contextlib.suppress(queue.Empty):
            return self._messages.get(timeout=0.2)
        return None

    def fit(self, work: list[Any], scaling: dict[str, Any], run: dict[str, Any], scratch: str | None) -> str | None:
        """Run `work` on Ray Train workers. Returns the cause of the failure, or None on success.

        `work` is an object reference inside a list, so that only the workers load it and this actor does not.
        """
        import ray.train

        from ordray.cluster.runtime.rendezvous import trainer

        loop_config = {"work": work[0], "host": ray.get_runtime_context().current_actor}
        options = {"scaling_config": ray.train.ScalingConfig(**scaling), "run_config": ray.train.RunConfig(**run)}
        try:
            trainer(scratch)(_train_worker, train_loop_config=loop_config, **options).fit()
        except ray.train.TrainingFailedError as error:
            return str(error).strip().splitlines()[-1][:300]
        return None


def _train_worker(loop_config: dict[str, Any]) -> None:
    """Load the work on a Ray Train worker and run it, with its messages going to the `Host`."""
    ray.get(loop_config["work"])(lambda message: ray.get(loop_config["host"].put.remote(message)))
