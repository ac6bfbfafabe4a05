"""Making sure that every node can read what it is given."""

import dataclasses
import os
import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ordray import storage
from ordray.cache.contents import note_use
from ordray.errors import RunError, UserError
from ordray.models.scoring_model import ScoringModel
from ordray.models.source import ModelSource
from ordray.models.stored import METADATA


def require_shared(folders: dict[str, str], gpus: bool) -> None:
    """Refuse folders, named by their config keys, that another node does not see."""
    local = {key: folder for key, folder in folders.items() if not storage.is_remote(folder)}
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}
        for node in nodes
        if node["NodeID"] != here
    ]
    if not nodes:  # the autoscaler adds a first node for this, which the work needs anyway
        places = [{"num_cpus": 0.01, "num_gpus": 0.01 * gpus}]
    if not local or not places:
        return
    markers = {key: f"{folder}/.probe-{uuid.uuid4().hex}" for key, folder in local.items()}
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        probe = ray.remote(lambda: [key for key, marker in markers.items() if not os.path.exists(marker)])
        unseen = [key for keys in ray.get([probe.options(**place).remote() for place in places]) for key in keys]
    finally:
        for marker in markers.values():
            storage.remove(marker)
    if unseen:
        raise not_shared(unseen[0], local[unseen[0]])


def not_shared(key: str, folder: str) -> UserError:
    return UserError(
        f"{key} is {folder}, which other nodes of the cluster do not see. "
        f"Set {key} to s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or a folder that every node mounts."
    )


def scoring_model_for_any_node(model: ScoringModel, cache: str) -> ScoringModel:
    return dataclasses.replace(model, terms=tuple((weight, for_any_node(each, cache)) for weight, each in model.terms))


def for_any_node(source: ModelSource, cache: str) -> ModelSource:
    """With a cache on an object store, a model in a local folder goes there too, for the other nodes."""
    source = dataclasses.replace(source, base=source.base and for_any_node(source.base, cache))
    if source.on_hub or storage.is_remote(source.location) or not storage.is_remote(cache):
        return source
    source.require_unchanged()
    copy = f"{cache}/models/{source.own_revision}"
    note_use(cache, copy)
    there = storage.files(copy)
    missing = {
        name
        for name, entry in storage.files(source.location).items()
        if name != METADATA and not name.startswith(".") and (name not in there or there[name].size != entry.size)
    }
    for name in missing:
        storage.copy(f"{source.location}/{name}", f"{copy}/{name}")
    try:
        source.require_unchanged()
    except RunError:
        storage.remove_files(copy, missing.__contains__)
        raise
    return dataclasses.replace(source, location=copy, stamp=None)
