"""Making sure that every node can read what it is given."""

import dataclasses
import os
import uuid
from typing import Any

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
    """Raise UserError if another node cannot see one of `folders`, which maps a config key to its path.

    A marker file is written in each, and a task on each node looks for it. If no node has CPUs yet, that task makes the
    autoscaler add one, with a GPU if `gpus` is true.
    """
    if not ray.is_initialized():
        return
    local_folders = {key: folder for key, folder in folders.items() if not storage.is_remote(folder)}
    placements = _probe_placements(gpus)
    if not local_folders or not placements:
        return
    markers = {key: f"{folder}/.probe-{uuid.uuid4().hex}" for key, folder in local_folders.items()}

    def unseen_keys() -> list[str]:
        return [key for key, marker in markers.items() if not os.path.exists(marker)]

    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        probe = ray.remote(unseen_keys)
        unseen_by_node = ray.get([probe.options(**placement).remote() for placement in placements])
    finally:
        for marker in markers.values():
            storage.remove(marker)
    for unseen in unseen_by_node:
        if unseen:
            raise not_shared(unseen[0], local_folders[unseen[0]])


def _probe_placements(gpus: bool) -> list[dict[str, Any]]:
    """Return the task options that put one probe on each other node that can do work."""
    here = ray.get_runtime_context().get_node_id()
    node_ids = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not node_ids:  # the autoscaler adds a first node for this, which the work needs anyway
        return [{"num_cpus": 0.01, "num_gpus": 0.01 if gpus else 0.0}]
    return [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True)}
        for node_id in node_ids
        if node_id != here
    ]


def not_shared(key: str, folder: str) -> UserError:
    """Return the error for a folder, set by the config key `key`, that other nodes cannot see."""
    return UserError(
        f"{key} is {folder}, which other nodes of the cluster do not see. "
        f"Set {key} to s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or a folder that every node mounts, and run Ray as "
        "the same user on each."
    )


def storage_options(folder: str) -> dict[str, Any]:
    """Return the `RunConfig` arguments that make Ray store its state in a local or remote `folder`."""
    filesystem, path = storage.locate(folder)
    if storage.is_remote(folder):
        return {"storage_path": path, "storage_filesystem": filesystem}
    return {"storage_path": path}


def scoring_model_for_any_node(model: ScoringModel, cache: str) -> ScoringModel:
    """Return `model` with `for_any_node` applied to each of the models that it is made of."""
    return dataclasses.replace(model, terms=tuple((weight, for_any_node(term, cache)) for weight, term in model.terms))


def for_any_node(source: ModelSource, cache: str) -> ModelSource:
    """Return `source` at a location that every node can read.

    A model in a local folder is copied into `cache` in two cases: if the cache is on an object store, or if the folder
    is in this node's private cache and `cache` is another one. Any other model stays where it is.
    """
    if source.base is not None:  # an adapter's base model
        source = dataclasses.replace(source, base=for_any_node(source.base, cache))
    if source.on_hub or storage.is_remote(source.location):
        return source
    own_cache = str(storage.user_cache())
    # MIRROR is the subfolder for this node's local copies, such as a model that it exported from a checkpoint.
    is_only_on_this_node = source.location.startswith(f"{own_cache}/{MIRROR}/") and cache != own_cache
    if storage.is_remote(cache) or is_only_on_this_node:
        return _copied_to_cache(source, cache)
    return source


def _copied_to_cache(source: ModelSource, cache: str) -> ModelSource:
    """Copy the files of a local model that the cache lacks, and return the copy.

    Raise RunError, and take the new files back, if the model changes meanwhile.
    """
    source.require_unchanged()
    copy = f"{cache}/{MODELS}/{source.own_revision}"
    note_use(cache, copy)  # records when this entry of the cache was last used
    copied_sizes = {name: entry.size for name, entry in storage.files(copy).items()}
    missing = set()
    for name, entry in storage.files(source.location).items():
        is_wanted = name != METADATA and not name.startswith(".")
        if is_wanted and copied_sizes.get(name) != entry.size:
            missing.add(name)
    for name in missing:
        storage.copy(f"{source.location}/{name}", f"{copy}/{name}")
    try:
        source.require_unchanged()
    except RunError:
        storage.remove_files(copy, lambda name: name in missing)
        raise
    # `stamp` is the state of the original files, which `require_unchanged` checks. It does not apply to the copy.
    return dataclasses.replace(source, location=copy, stamp=None)
