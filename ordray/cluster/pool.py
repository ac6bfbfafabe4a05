"""Running a frozen model over items: in a Ray Data pool of actors or, without a cluster, in this process."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from ordray.cluster import ray_data
from ordray.cluster.ray_data import Row
from ordray.cluster.runtime.resources import cluster_hardware, restrict_to
from ordray.config.resolved import ResolvedConfig
from ordray.planning.hardware import Resources

Work = Callable[[Any], Row]
"""A function that turns one item into a row of results."""

_MAX_CPUS_PER_ACTOR = 4


def capacity(config: ResolvedConfig) -> tuple[int, Resources]:
    """Return the most actors that the pool may have, and the resources of each. Raise UserError if none fits."""
    hardware = cluster_hardware(config.cluster)
    most_cpus = _MAX_CPUS_PER_ACTOR if ray.is_initialized() else 1 << 20
    resources = hardware.resources_for(config.oracle.actors or 1, config.oracle.gpus, most_cpus)
    hardware.require(1, resources, "oracle.gpus")
    return min(hardware.holds(resources), config.oracle.actors or 1 << 20), resources


def results(start: Callable[[Resources], Work], items: Sequence[object], config: ResolvedConfig) -> Generator[Row]:
    """Yield one row of results for each item, in any order.

    Each worker calls `start` once, to load its model and get the function that it applies to items.
    """
    most, resources = capacity(config)
    if not ray.is_initialized():
        yield from map(start(resources), items)
        return
    from ray.data import ActorPoolStrategy

    actors = min(most, len(items))
    tasks_per_actor = 2 if len(items) > most else 1
    dataset = ray_data.of_items([{"item": item} for item in items]).map(
        _Actor,
        fn_constructor_args=(start, resources),
        compute=ActorPoolStrategy(
            min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=tasks_per_actor
        ),
        num_cpus=resources.cpus,
        num_gpus=resources.gpus,
    )
    yield from ray_data.rows(dataset)


class _Actor:
    def __init__(self, start: Callable[[Resources], Work], resources: Resources) -> None:
        restrict_to(resources)
        self._start, self._resources = start, resources
        self._work: Work | None = None

    def __call__(self, row: ray_data.Block) -> Row:
        # Not in __init__, from where an error reaches the user only as a dead actor.
        self._work = self._work or self._start(self._resources)
        return self._work(row["item"])
