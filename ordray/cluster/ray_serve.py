"""Replicas of a reward model behind Ray Serve's proxy."""

import asyncio
import contextlib
import logging.handlers
from collections.abc import Iterator
from typing import Any

import ray
from ray import serve
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ordray import logs
from ordray.cluster.runtime import private_api
from ordray.cluster.runtime.resources import cluster_hardware, restrict_to
from ordray.cluster.runtime.shared_files import scoring_model_for_any_node
from ordray.config.resolved import ResolvedConfig
from ordray.errors import RunError, UserError
from ordray.logs import log
from ordray.models.scoring_model import ScoringModel
from ordray.planning.hardware import Resources
from ordray.serving.guards import MOST_REQUESTS, proxy_middleware

_NAME = "ordray"
_MAX_BATCH_REQUESTS = 64
_TIMEOUT_SECONDS = 300
_HEALTH_SECONDS = 120
"""The health checks' timeout. With less, Serve kills a proxy or replica that is only busy with a burst of requests."""
_QUIET = {"log_level": "ERROR", "enable_access_log": False}


@serve.ingress()
class _Replica:
    def __init__(
        self, model: ScoringModel, config: ResolvedConfig, key_digest: str | None, resources: Resources, records: Queue
    ) -> None:
        restrict_to(resources)
        log.addHandler(logging.handlers.QueueHandler(records))
        private_api.keep_replica_to_loopback()
        from ordray.models.process import scoring_device
        from ordray.models.text_scorer import TextScorer

        device = scoring_device(int(resources.cpus), resources.gpus)
        self._scorer = TextScorer(model, device, config.serve.standardize, resources.gpus or 1, config.train.precision)
        self._key_digest = key_digest

    def __serve_build_asgi_app__(self) -> Any:
        from ordray.serving.app import build

        return build(self._scorer, self._batched, self._key_digest)

    @serve.batch(max_batch_size=_MAX_BATCH_REQUESTS, batch_wait_timeout_s=0.005)
    async def _batched(self, requests: list[Any]) -> list[Any]:
        """Score the requests that Serve has collected into one batch, in a thread so that the event loop stays free."""
        from ordray.serving.app import score_together

        return await asyncio.to_thread(score_together, self._scorer, requests)


@contextlib.contextmanager
def serving(model: ScoringModel, config: ResolvedConfig, key_digest: str | None) -> Iterator[Queue]:
    """Serve the model for the duration of the block, and yield the queue of the replicas' log records.

    At the end of the block, the requests in flight are finished first.
    """
    settings, hardware = config.serve, cluster_hardware(config.cluster)
    resources = hardware.resources_for(settings.replicas, config.oracle.gpus)
    hardware.require(settings.replicas, resources, "serve.replicas or oracle.gpus")
    deployment = serve.deployment(
        _Replica,
        name=_NAME,
        num_replicas=settings.replicas,
        ray_actor_options={"num_cpus": resources.cpus, "num_gpus": resources.gpus},
        max_ongoing_requests=2 * MOST_REQUESTS,  # so that the replica itself says that it is full
        max_queued_requests=MOST_REQUESTS,  # while no replica is alive
        health_check_timeout_s=_HEALTH_SECONDS,
        max_constructor_retry_count=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=_TIMEOUT_SECONDS,
        logging_config=_QUIET,
    )
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    records = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    replica = deployment.bind(scoring_model_for_any_node(model, config.cache), config, key_digest, resources, records)
    with logs.at_level(logging.CRITICAL, "ray.serve"):
        if private_api.is_serve_running():  # its host, port and proxies would override the `serve` settings
            raise UserError("Ray Serve already runs on this cluster. End it with `serve shutdown`, or use another.")
        try:
            options = {"host": settings.host, "port": settings.port, "request_timeout_s": _TIMEOUT_SECONDS}
            try:
                proxy = private_api.proxy_options(proxy_middleware, _HEALTH_SECONDS)
                serve.start("HeadOnly", options, logging_config=_QUIET, **proxy)
                serve.run(replica, name=_NAME, logging_config=_QUIET)
            except RuntimeError as error:
                raise RunError(f"The server did not start: {str(error).strip().splitlines()[-1]}") from None
            yield records
        finally:
            if _NAME in serve.status().applications:
                serve.delete(_NAME)
            if not serve.status().applications:  # others may have been deployed beside it
                serve.shutdown()
