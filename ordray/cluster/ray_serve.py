"""Ray Serve: a reward model behind HTTP, for `ordray serve`.

    client ─▶ Serve's proxy, on the head node ─▶ a replica's routes ─▶ one batch of many requests ─▶ the model

The deployment has `serve.replicas` replicas, each an actor with its own copy of the model. Serve spreads the requests
over them, collects those that arrive together into one batch, and replaces a replica that dies. The routes, and the
checks of a request, are in `ordray.serving`, which knows nothing of Ray.
"""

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
from ordray.config.schema import Serve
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


@contextlib.contextmanager
def serving(model: ScoringModel, config: ResolvedConfig, key_digest: str | None) -> Iterator[Queue]:
    """Serve the model for the duration of the block, and yield the queue of the replicas' log records.

    `key_digest` is the hash of the API key that requests must bring, if any.
    """
    replicas = config.serve.replicas
    hardware = cluster_hardware(config.cluster)
    resources = hardware.resources_for(replicas, config.oracle.gpus)
    hardware.require(replicas, resources, "serve.replicas or oracle.gpus")
    deployment = serve.deployment(
        _Replica,
        name=_NAME,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": resources.cpus, "num_gpus": resources.gpus},
        max_ongoing_requests=2 * MOST_REQUESTS,  # above the replica's own limit, so that it does the refusing
        max_queued_requests=MOST_REQUESTS,  # requests queue up only while no replica is alive
        health_check_timeout_s=_HEALTH_SECONDS,
        max_constructor_retry_count=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=_TIMEOUT_SECONDS,
        logging_config=_QUIET,
    )
    on_this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    log_records = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_this_node})
    shared_model = scoring_model_for_any_node(model, config.cache)
    application = deployment.bind(shared_model, config, key_digest, resources, log_records)

    with logs.at_level(logging.CRITICAL, "ray.serve"):
        if private_api.is_serve_running():  # its host, port and proxies would override the `serve` settings
            raise UserError("Ray Serve already runs on this cluster. End it with `serve shutdown`, or use another.")
        try:
            _start(application, config.serve)
            yield log_records
        finally:
            _shut_down()


@serve.ingress()
class _Replica:
    """One copy of the model, with the HTTP routes that score with it."""

    def __init__(
        self,
        model: ScoringModel,
        config: ResolvedConfig,
        key_digest: str | None,
        resources: Resources,
        log_records: Queue,
    ) -> None:
        restrict_to(resources)
        log.addHandler(logging.handlers.QueueHandler(log_records))
        private_api.keep_replica_to_loopback()  # Serve would open a gRPC port on every interface
        from ordray.models.process import scoring_device
        from ordray.models.text_scorer import TextScorer

        device = scoring_device(int(resources.cpus), resources.gpus)
        self._scorer = TextScorer(
            model,
            device,
            standardize=config.serve.standardize,
            gpus=resources.gpus or 1,  # on the CPU, 1 is the scorer's default
            precision=config.train.precision,
            max_length=config.data.max_length,
        )
        self._key_digest = key_digest

    def __serve_build_asgi_app__(self) -> Any:
        """Return the routes. Serve calls this after the constructor, so they can use the loaded model."""
        from ordray.serving.app import build

        return build(self._scorer, self._batched, self._key_digest)

    @serve.batch(max_batch_size=_MAX_BATCH_REQUESTS, batch_wait_timeout_s=0.005)
    async def _batched(self, requests: list[Any]) -> list[Any]:
        """Score the requests that Serve has collected into one batch, in a thread so that the event loop stays free."""
        from ordray.serving.app import score_together

        return await asyncio.to_thread(score_together, self._scorer, requests)


def _start(application: Any, settings: Serve) -> None:
    """Start Serve with one proxy, on the head node, and wait until the application's replicas are ready."""
    http_options = {"host": settings.host, "port": settings.port, "request_timeout_s": _TIMEOUT_SECONDS}
    proxy_options = private_api.proxy_options(proxy_middleware, _HEALTH_SECONDS)
    try:
        serve.start(proxy_location="HeadOnly", http_options=http_options, logging_config=_QUIET, **proxy_options)
        serve.run(application, name=_NAME, logging_config=_QUIET)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RunError(f"The server did not start: {cause}") from None


def _shut_down() -> None:
    """Remove the application, which first finishes the requests in flight, and end Serve if nothing else uses it."""
    if _NAME in serve.status().applications:
        serve.delete(_NAME)
    if not serve.status().applications:  # others may have been deployed beside it
        serve.shutdown()
