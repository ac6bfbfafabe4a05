"""Making sure that every node can read what it is given."""

import dataclasses
import os
import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ordray import storage
from ordray.cache.contents import note_use
from ordray.cache_layout import MIRROR, MODELS
from ordray.errors import RunError, UserError
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import METADATA
from ordray.models.scoring_model import ScoringModel


def require_shared(folders: dict[str, str], gpus: bool) -> None:
    """Raise UserError if another node cannot see one of `folders`, which are keyed by their config keys.

    If no node has CPUs yet, the probe makes the autoscaler add one, with a GPU if `gpus` is true.
    """
    if not ray.is_initialized():
        return
    local = {key: folder for key, folder in folders.items() if not storage.is_remote(folder)}
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    placements = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}
        for node in nodes
        if node["NodeID"] != here
    ]
    if not nodes:  # the autoscaler adds a first node for this, which the work needs anyway
        placements = [{"num_cpus": 0.01, "num_gpus": 0.01 if gpus else 0.0}]
    if not local or not placements:
        return
    markers = {key: f"{folder}/.probe-{uuid.uuid4().hex}" for key, folder in local.items()}
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        probe = ray.remote(lambda: [key for key, marker in markers.items() if not os.path.exists(marker)])
        unseen = [key for keys in ray.get([probe.options(**where).remote() for where in placements]) for key in keys]
    finally:
        for marker in markers.values():
            storage.remove(marker)
    if unseen:
        raise not_shared(unseen[0], local[unseen[0]])


def not_shared(key: str, folder: str) -> UserError:
    """Return the error for a folder, set by the config key `key`, that other nodes cannot see."""
    return UserError(
        f"{key} is {folder}, which other nodes of the cluster do not see. "
        f"Set {key} to s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or a folder that every node mounts."
    )


def scoring_model_for_any_node(model: ScoringModel, cache: str) -> ScoringModel:
    """Return `model` with `for_any_node` applied to each of the models that it is made of."""
    return dataclasses.replace(model, terms=tuple((weight, for_any_node(term, cache)) for weight, term in model.terms))


def for_any_node(source: ModelSource, cache: str) -> ModelSource:
    """Return `source` at a location that every node can read.

    A model in a local folder is copied to a cache on an object store, and a checkpoint that this node has exported is
    copied to any cache but the node's own. Any other model stays where it is.
    """
    source = dataclasses.replace(source, base=source.base and for_any_node(source.base, cache))
    own_cache = str(storage.user_cache())
    is_on_this_node = source.location.startswith(f"{own_cache}/{MIRROR}/") and cache != own_cache
    if source.on_hub or storage.is_remote(source.location) or not (storage.is_remote(cache) or is_on_this_node):
        return source
    source.require_unchanged()
    copy = f"{cache}/{MODELS}/{source.own_revision}"
    note_use(cache, copy)
    copied = storage.files(copy)
    missing = {
        name
        for name, entry in storage.files(source.location).items()
        if name != METADATA and not name.startswith(".") and (name not in copied or copied[name].size != entry.size)
    }
    for name in missing:
        storage.copy(f"{source.location}/{name}", f"{copy}/{name}")
    try:
        source.require_unchanged()
    except RunError:
        storage.remove_files(copy, missing.__contains__)
        raise
    return dataclasses.replace(source, location=copy, stamp=None)
