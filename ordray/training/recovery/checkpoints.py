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
        self._now = now
        self._due = now() + _MIN_INTERVAL_SECONDS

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
        """Write the tensors collected so far as this rank's next file."""
        name = checkpoint_files.tensor_file(rank, len(hashes))
        content = safetensors.torch.save(tensors)
        storage.write_bytes(f"{target}/{name}", content)
        hashes[name] = hashlib.sha256(content).hexdigest()
        tensors.clear()

    current_tensors = local_shard(engine, parts=("weight", *_MOMENTS))
    best_tensors = ((_BEST_TAG + key, tensor) for key, tensor in best.items())
    for key, tensor in itertools.chain(current_tensors, best_tensors):
        collected_bytes = sum(collected.nbytes for collected in tensors.values())
        if tensors and collected_bytes + tensor.nbytes > _FILE_BYTES:
            flush()
        tensors[key] = tensor
    flush()
    files = {name: value for rank_hashes in all_gather(hashes) for name, value in rank_hashes.items()}
    if rank == 0:
        storage.write_json(f"{target}/{MANIFEST}", Manifest(step=step, files=files, progress=progress))
        # Paths sort by step, and `finished` lists the newest first.
        up_to_this_step = [path for path in checkpoint_files.finished(folder) if path <= target]
        checkpoint_files.remove(folder, keep=up_to_this_step[:_CHECKPOINTS_KEPT])


def latest(folder: str) -> tuple[str | None, list[str]]:
    """Return the newest intact checkpoint or None, and the newer ones that are damaged. All ranks must call it."""
    paths = all_gather(checkpoint_files.finished(folder))[0]
    for index, path in enumerate(paths):
        if _is_intact(path):
            return path, paths[:index]
    return None, paths


def restore(engine: Any, path: str) -> tuple[int, Progress, dict[str, Tensor]]:
    """Load a checkpoint into the engine. Returns its step, progress, and this rank's shard of the best weights.

    All ranks must call it, with their optimizer's state allocated.
    """
    manifest: Manifest = storage.read_json(f"{path}/{MANIFEST}")
    best: dict[str, Tensor] = {}
    for file in _files_of_this_rank(list(manifest["files"])):
        # `file` is None if this rank has run out of files. It must still join the others in `load_shards`.
        tensors = safetensors.torch.load(storage.read_bytes(f"{path}/{file}")) if file else {}
        for key in list(tensors):
            if key.startswith(_BEST_TAG):
                best[key.removeprefix(_BEST_TAG)] = tensors.pop(key)
        load_shards(engine, tensors)
    skipped = manifest["progress"].get("skipped", [])  # steps whose gradient was not finite, which Adam never took
    set_steps_taken(engine, manifest["step"] - len(skipped))
    return manifest["step"], manifest["progress"], best


def local_shard(engine: Any, parts: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and a whole CPU copy of each tensor that this rank saves. All ranks must exhaust the iterator.

    `parts` says which tensors of each trained weight: "weight" itself, or the names of Adam's moments.
    """
    for index, (name, weight) in enumerate(_trained_weights(engine).items()):
        for part in parts:
            whole = _whole_weight(engine, weight) if part == "weight" else _whole_moment(engine, weight, part)
            if index % dist.get_world_size() == dist.get_rank():
                yield f"{part}/{name}", whole.detach().to("cpu", copy=True).contiguous()


def load_shards(engine: Any, tensors: dict[str, Tensor]) -> None:
    """Broadcast each rank's `tensors` and load them into the engine, emptying the dict. All ranks must call it."""
    weights = _trained_weights(engine)
    release_weights(engine)
    for reader, shapes in enumerate(all_gather({key: whole.shape for key, whole in tensors.items()})):
        for key in sorted(shapes):
            whole = tensors.pop(key) if reader == dist.get_rank() else torch.empty(shapes[key])
            whole = whole.to(engine.device, torch.float32)
            dist.broadcast(whole, reader)
            part, name = key.split("/", 1)
            if part == "weight":
                _set_weight(engine, weights[name], whole)
            else:
                _set_moment(engine, weights[name], part, whole)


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
    for file in _files_of_this_rank(list(hashes)):
        matches = file is None or _hash_of(f"{path}/{file}") == hashes[file]
        if not all(all_gather(matches)):
            return False
    return True


def _hash_of(path: str) -> str | None:
    if not storage.exists(path):
        return None
    return hashlib.sha256(storage.read_bytes(path)).hexdigest()


def _trained_weights(engine: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in engine.module.named_parameters() if weight.requires_grad}


def _whole_weight(engine: Any, weight: Tensor) -> Tensor:
    """Return a weight's unsharded fp32 value."""
    if engine.zero_optimization_stage() == 0:
        return weight
    return zero.safe_get_full_fp32_param(weight)


def _whole_moment(engine: Any, weight: Tensor, moment: str) -> Tensor:
    """Return the unsharded value of one of a weight's Adam moments."""
    if engine.zero_optimization_stage() == 0:  # a weight that never had a gradient has no state
        return engine.basic_optimizer.state[weight].get(moment, torch.zeros_like(weight))
    return zero.safe_get_full_optimizer_state(weight, moment)


@torch.no_grad()
def _set_weight(engine: Any, weight: Tensor, whole: Tensor) -> None:
    """Set a weight, and ZeRO's fp32 copy of it, to the unsharded value `whole`."""
    with gathered(weight):
        weight.copy_(whole)
    stage = engine.zero_optimization_stage()
    if stage == 3:
        zero.safe_set_local_fp32_param(weight, _zero_3_shard(whole))
    elif stage > 0:
        zero.safe_set_full_fp32_param(weight, whole)


@torch.no_grad()
def _set_moment(engine: Any, weight: Tensor, moment: str, whole: Tensor) -> None:
    """Set one of a weight's Adam moments to the unsharded value `whole`."""
    stage = engine.zero_optimization_stage()
    if stage == 3:
        zero.safe_set_local_optimizer_state(weight, _zero_3_shard(whole), moment)
    elif stage > 0:
        zero.safe_set_full_optimizer_state(weight, whole, moment)
    elif engine.basic_optimizer.state[weight]:
        engine.basic_optimizer.state[weight][moment].copy_(whole)


def _zero_3_shard(whole: Tensor) -> Tensor:
    """Return this rank's shard. ZeRO-3's are equal, so its own last one would read past the end of `whole`."""
    ranks = dist.get_world_size()
    padded = torch.nn.functional.pad(whole.flatten(), (0, -whole.numel() % ranks))
    return padded.chunk(ranks)[dist.get_rank()]
