"""A Ray Data pool of actors, each of which holds a frozen model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray.data

from ordray.cluster import ray_data
from ordray.cluster.resources import cluster_hardware, restrict_to
from ordray.config.resolved import ResolvedConfig
from ordray.planning.hardware import Resources

Work = Callable[[Any], Mapping[str, object]]
"""A function that turns one item into a row of results."""

_MAX_CPUS_PER_ACTOR = 4


def capacity(config: ResolvedConfig) -> tuple[int, Resources]:
    """Return the most actors that the pool may have, and the resources of each. Raise UserError if none fits."""
    hardware = cluster_hardware(config.cluster)
    resources = hardware.resources_for(config.oracle.actors or 1, config.oracle.gpus, _MAX_CPUS_PER_ACTOR)
    hardware.require(1, resources, "oracle.gpus")
    return min(hardware.holds(resources), config.oracle.actors or 1 << 20), resources


def on_actors(start: Callable[[Resources], Work], items: Sequence[object], config: ResolvedConfig) -> Any:
    """Return a lazy Ray data set with one row of results for each item.

    Each actor calls `start` once, to load its model and get the function that it applies to items.
    """
    most, resources = capacity(config)
    actors = min(most, len(items))
    tasks_per_actor = 2 if len(items) > most else 1
    return ray_data.of_items([{"item": item} for item in items]).map(
        _Actor,
        fn_constructor_args=(start, resources),
        compute=ray.data.ActorPoolStrategy(
            min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=tasks_per_actor
        ),
        num_cpus=resources.cpus,
        num_gpus=resources.gpus,
    )


class _Actor:
    def __init__(self, start: Callable[[Resources], Work], resources: Resources) -> None:
        restrict_to(resources)
        self._start, self._resources = start, resources
        self._work: Work | None = None

    def __call__(self, row: ray_data.Block) -> Mapping[str, object]:
        # Not in __init__, from where an error reaches the user only as a dead actor.
        self._work = self._work or self._start(self._resources)
        return self._work(row["item"])
