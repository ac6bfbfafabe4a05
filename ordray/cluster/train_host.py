"""The actor that owns one attempt at a run. It imports little, as Train's controller and workers start after it."""

import os
import queue

import ray

from ordray.cluster import ray_train
from ordray.environment import collect_garbage_rarely


class Host:
    """An actor that runs one attempt at training, and queues the workers' messages for the driver.

    An actor can be killed, and the run with it; a driver thread blocked in Ray Train's `fit` could not.
    """

    def __init__(self) -> None:
        collect_garbage_rarely()
        self._messages: queue.Queue[object] = queue.Queue()
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
        os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION", "0")  # needs the dashboard

    def fit(self, attempt: ray_train.Attempt) -> str | None:
        """Run the attempt on Ray Train workers. Returns the cause of the failure, or None on success."""
        return ray_train.fit(attempt, host=ray.get_runtime_context().current_actor)

    def put(self, message: object) -> None:
        self._messages.put(message)

    def take(self) -> object:
        """Return the next message, or None if none arrives within 0.2 seconds."""
        try:
            return self._messages.get(timeout=0.2)
        except queue.Empty:
            return None
