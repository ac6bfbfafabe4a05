"""`ordray serve`. It ends on Ctrl-C or SIGTERM."""

import contextlib
import os
import socket
import time
from typing import Any

from ordray.cluster.ray_serve import serving
from ordray.cluster.runtime.connect import connect
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.commands import Result
from ordray.config import Config
from ordray.config.resolved import resolve
from ordray.config.schema import Serve
from ordray.errors import UserError
from ordray.logs import log
from ordray.models.scoring_model import find_scoring_model
from ordray.outputs.folder import with_folders
from ordray.serving.guards import digest


def serve(user_config: Config) -> Result:
    """Serve `model.name` over HTTP and relay its replicas' log records, until interrupted."""
    config = with_folders(user_config, "serve")
    settings = user_config.serve
    key = os.environ.get("ORDRAY_API_KEY")
    if not (settings.is_loopback or key or settings.allow_anonymous):
        raise UserError(
            f"Others can reach serve.host={settings.host}. Set ORDRAY_API_KEY; or, for a client that sends no key, "
            "such as OpenRLHF, set serve.allow_anonymous=true."
        )
    _require_free_port(settings)
    model = find_scoring_model(
        config.model.name, "model.name", config.trust_remote_code, reference=config.model.reference, loss=config.loss
    )
    if settings.standardize:
        model.mean_and_std()  # raises now, before a cluster starts, if the model stores none
    key_digest = None
    if key and not settings.allow_anonymous:
        key_digest = digest(key)

    with connect(config, may_idle=True):
        hardware = cluster_hardware(config.cluster)
        model_names = [source.name for _, source in model.terms]  # a reward model, or a policy and its reference
        sizing = hardware.sizing_to_score(config, model_names, together=True)
        resolved = resolve(config, hardware.has_gpus, auto_precision=hardware.precision(config), sizing=sizing)
        with serving(model, resolved, key_digest) as log_records:
            log.info("Serving %s at %s", config.model.name, settings.url)
            _relay_until_interrupted(log_records)
            log.info("Finishing the requests in flight")
    return {"model": config.model.name, "url": settings.url}


def _relay_until_interrupted(log_records: Any) -> None:
    """Pass what the replicas put in this queue on to the log, until Ctrl-C or SIGTERM."""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            time.sleep(0.5)
            for record in log_records.get_nowait_batch(log_records.size()):
                log.handle(record)


def _require_free_port(settings: Serve) -> None:
    """Raise UserError if the host and port cannot be listened on."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise UserError(f"Cannot listen at {settings.url}: {error}. Change serve.port or serve.host.") from None
