"""Checkpoints that hold whole tensors by name, so that any number of workers and any ZeRO stage can resume them.

Every rank writes some of the tensors. Then rank 0 writes `checkpoint.json` with each file's hash; a checkpoint without
it, or with a file that does not match, is skipped for the one before. The ranks divide the checking and the reading
too, one file each at a time, so that none waits in a collective for longer than one file takes.
"""

import contextlib
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
from deepspeed import utils as zero
from torch import Tensor

from ordray import storage
from ordray.training.engine import gathered, release_weights, set_steps_taken
from ordray.training.group import all_gather
from ordray.training.progress import Progress
from ordray.training.recovery import checkpoint_files
from ordray.training.recovery.checkpoint_files import MANIFEST, Manifest

_MOMENTS = ("exp_avg", "exp_avg_sq")
_BEST_TAG = "best:"
"""The prefix on the names of the best step's weights, which are saved beside the current ones."""
_CHECKPOINTS_KEPT = 2
_FILE_BYTES = 1 << 30
"""The size limit of a tensor file. Only a file that holds a single tensor may be larger."""
_MIN_INTERVAL_SECONDS = 600
_TRAIN_TO_SAVE_RATIO = 20


class Clock:
    """A timer that asks for a checkpoint every ten minutes, or more rarely if saving would take 5% of the time."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._due = now, now() + _MIN_INTERVAL_SECONDS

    @property
    def overdue(self) -> bool:
        return self._now() >= self._due

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Time the save in this block, and set when the next one is due."""
        began = self._now()
        yield
        self._due = self._now() + max(_MIN_INTERVAL_SECONDS, _TRAIN_TO_SAVE_RATIO * (self._now() - began))


def save(engine: Any, folder: str, step: int, progress: Progress, best: dict[str, Tensor]) -> None:
    """Write a checkpoint, and delete all but this one and the one before it. All ranks must call it.

    `best` is this rank's shard of the best step's weights, or empty if those are not kept.
    """
    rank = dist.get_rank()
    target = checkpoint_files.step_folder(folder, step)
    hashes: dict[str, str] = {}
    tensors: dict[str, Tensor] = {}

    def flush() -> None:
        name, content = checkpoint_files.tensor_file(rank, len(hashes)), safetensors.torch.save(tensors)
        storage.write_bytes(f"{target}/{name}", content)
        hashes[name] = hashlib.sha256(content).hexdigest()
        tensors.clear()

    best_tensors = ((_BEST_TAG + key, whole) for key, whole in best.items())
    for key, whole in itertools.chain(local_shard(engine, ("weight", *_MOMENTS)), best_tensors):
        if tensors and whole.nbytes + sum(tensor.nbytes for tensor in tensors.values()) > _FILE_BYTES:
            flush()
        tensors[key] = whole
    flush()
    files = {name: value for rank_hashes in all_gather(hashes) for name, value in rank_hashes.items()}
    if rank == 0:
        storage.write_json(f"{target}/{MANIFEST}", Manifest(step=step, files=files, progress=progress))
        kept = [path for path in checkpoint_files.finished(folder) if path <= target][:_CHECKPOINTS_KEPT]
        checkpoint_files.remove(folder, kept)


def latest(folder: str) -> tuple[str | None, list[str]]:
    """Return the newest intact checkpoint or None, and the newer ones that are damaged. All ranks must call it."""
    paths = all_gather(checkpoint_files.finished(folder))[0]
    newest = next((index for index, path in enumerate(paths) if _is_intact(path)), None)
    return (None, paths) if newest is None else (paths[newest], paths[:newest])


def restore(engine: Any, path: str) -> tuple[int, Progress, dict[str, Tensor]]:
    """Load a checkpoint into the engine. Returns its step, progress, and this rank's shard of the best weights.

    All ranks must call it, with their optimizer's state allocated.
    """
    manifest: Manifest = storage.read_json(f"{path}/{MANIFEST}")
    best: dict[str, Tensor] = {}
    for file in _files_of_this_rank(list(manifest["files"])):
        tensors = safetensors.torch.load(storage.read_bytes(f"{path}/{file}")) if file else {}
        best |= {key.removeprefix(_BEST_TAG): tensors.pop(key) for key in list(tensors) if key.startswith(_BEST_TAG)}
        load_shards(engine, tensors)
    set_steps_taken(engine, manifest["step"] - len(manifest["progress"].get("skipped", [])))
    return manifest["step"], manifest["progress"], best


def local_shard(engine: Any, parts: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and a whole CPU copy of each tensor that this rank saves. All ranks must exhaust the iterator.

    `parts` says which tensors of each trained weight: "weight" itself, or the names of Adam's moments.
    """
    for index, (name, weight) in enumerate(_trained_weights(engine).items()):
        for part in parts:
            whole = _get_whole(engine, weight, part)
            if index % dist.get_world_size() == dist.get_rank():
                yield f"{part}/{name}", whole.detach().to("cpu", copy=True).contiguous()


def load_shards(engine: Any, tensors: dict[str, Tensor]) -> None:
    """Broadcast each rank's `tensors` and load them into the engine, emptying the dict. All ranks must call it."""
    weights = _trained_weights(engine)
    release_weights(engine)
    for reader, shapes in enumerate(all_gather({key: whole.shape for key, whole in tensors.items()})):
        for key in sorted(shapes):
            whole = tensors.pop(key) if reader == dist.get_rank() else torch.empty(shapes[key])
            dist.broadcast(whole := whole.to(engine.device, torch.float32), reader)
            part, name = key.split("/", 1)
            _set_whole(engine, weights[name], part, whole)


def _files_of_this_rank(files: list[str]) -> list[str | None]:
    """Deal `files` out to the ranks and return this rank's, padded with None so that all get equally many."""
    ranks = dist.get_world_size()
    return [*files, *[None] * (-len(files) % ranks)][dist.get_rank() :: ranks]


def _is_intact(path: str) -> bool:
    """Return whether a checkpoint has a manifest that all its files match. All ranks must call it."""
    try:
        hashes = json.loads(storage.read_bytes(f"{path}/{MANIFEST}"))["files"]
    except (FileNotFoundError, ValueError, KeyError):
        return False
    local_files = _files_of_this_rank(list(hashes))
    return all(all(all_gather(file is None or _hash_of(f"{path}/{file}") == hashes[file])) for file in local_files)


def _hash_of(path: str) -> str | None:
    return hashlib.sha256(storage.read_bytes(path)).hexdigest() if storage.exists(path) else None


def _trained_weights(engine: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in engine.module.named_parameters() if weight.requires_grad}


def _get_whole(engine: Any, weight: Tensor, part: str) -> Tensor:
    """Return the whole fp32 value of a weight, or of the Adam moment that `part` names, under any ZeRO stage."""
    if not engine.zero_optimization_stage():
        return weight if part == "weight" else engine.basic_optimizer.state[weight].get(part, torch.zeros_like(weight))
    if part == "weight":
        return zero.safe_get_full_fp32_param(weight)
    return zero.safe_get_full_optimizer_state(weight, part)


@torch.no_grad()
def _set_whole(engine: Any, weight: Tensor, part: str, whole: Tensor) -> None:
    """Set a weight, or the Adam moment that `part` names, to the unsharded value `whole`, under any ZeRO stage."""
    stage = engine.zero_optimization_stage()
    if part == "weight":
        with gathered(weight):
            weight.copy_(whole)
    # ZeRO-3 takes equal shards, so the last one reads past the end of a tensor whose size they do not divide.
    if stage == 3:
        ranks, rank = dist.get_world_size(), dist.get_rank()
        shard = torch.nn.functional.pad(whole.flatten(), (0, -whole.numel() % ranks)).chunk(ranks)[rank]
        if part == "weight":
            zero.safe_set_local_fp32_param(weight, shard)
        else:
            zero.safe_set_local_optimizer_state(weight, shard, part)
    elif stage and part == "weight":
        zero.safe_set_full_fp32_param(weight, whole)
    elif stage:
        zero.safe_set_full_optimizer_state(weight, whole, part)
    elif part != "weight" and (state := engine.basic_optimizer.state[weight]):
        state[part].copy_(whole)
