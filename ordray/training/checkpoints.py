"""Checkpoints that hold whole tensors by name, so that any number of workers and any ZeRO stage can resume them.

Every rank writes a share of the tensors. Then rank 0 writes `checkpoint.json` with each file's hash; a folder without
it, or with a file that does not match, is passed over for the one before.
"""

import hashlib
import json
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
from deepspeed import utils as zero
from torch import Tensor

from ordray import storage
from ordray.training.engine import gathered
from ordray.training.group import device

_MANIFEST = "checkpoint.json"
_MOMENTS = ("exp_avg", "exp_avg_sq")
_KEPT = 2
_FILE_BYTES = 1 << 30


def save(engine: Any, folder: str, step: int, progress: dict[str, Any]) -> None:
    """All ranks must call it."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    target = f"{folder}/step-{step:09d}"
    hashes: dict[str, str] = {}
    held: dict[str, Tensor] = {}

    def flush() -> None:
        name, content = f"rank-{rank}-{len(hashes)}.safetensors", safetensors.torch.save(held)
        storage.write_bytes(f"{target}/{name}", content)
        hashes[name] = hashlib.sha256(content).hexdigest()
        held.clear()

    for index, (name, weight) in enumerate(_trained(engine).items()):
        for part in ("weight", *_MOMENTS):
            whole = _get(engine, weight, part)
            if index % ranks == rank:
                held[f"{part}/{name}"] = whole.detach().to("cpu", copy=True).contiguous()
        if sum(tensor.nbytes for tensor in held.values()) > _FILE_BYTES:
            flush()
    flush()
    of_all: list[Any] = [None] * ranks
    dist.all_gather_object(of_all, hashes)
    if rank == 0:
        files = {name: value for of_one in of_all for name, value in of_one.items()}
        storage.write_json(f"{target}/{_MANIFEST}", {"step": step, "files": files, "progress": progress})
        kept = [path for path in _finished(folder) if path <= target][:_KEPT]
        for other in {f"{folder}/{name.split('/')[0]}" for name in storage.files(folder)} - set(kept):
            storage.remove(other)


def latest(folder: str) -> tuple[str | None, list[str]]:
    """The newest whole checkpoint, and the damaged ones that are newer. All ranks get rank 0's answer."""
    answer: list[Any] = [None, []]
    for path in _finished(folder) if dist.get_rank() == 0 else ():
        if _is_whole(path):
            answer[0] = path
            break
        answer[1].append(path)
    dist.broadcast_object_list(answer)
    return answer[0], answer[1]


def restore(engine: Any, path: str) -> tuple[int, dict[str, Any]]:
    """The step and progress that were saved. The engine must have taken a step, which makes its optimizer's state."""
    manifest = storage.read_json(f"{path}/{_MANIFEST}")
    weights = _trained(engine)
    for file in manifest["files"]:
        for label, whole in sorted(safetensors.torch.load(storage.read_bytes(f"{path}/{file}")).items()):
            part, name = label.split("/", 1)
            _set(engine, weights[name], part, whole.to(device()))
    for state in filter(None, engine.basic_optimizer.state.values()):
        state["step"].fill_(manifest["step"])
    return manifest["step"], manifest["progress"]


def _finished(folder: str) -> list[str]:
    """Newest first."""
    names = [name for name in storage.files(folder) if name.endswith(f"/{_MANIFEST}")]
    return [f"{folder}/{name.split('/')[0]}" for name in reversed(names)]


def _is_whole(path: str) -> bool:
    try:
        files = json.loads(storage.read_bytes(f"{path}/{_MANIFEST}"))["files"]
        return all(hashlib.sha256(storage.read_bytes(f"{path}/{name}")).hexdigest() == files[name] for name in files)
    except (FileNotFoundError, ValueError):
        return False


def _trained(engine: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in engine.module.named_parameters() if weight.requires_grad}


def _get(engine: Any, weight: Tensor, part: str) -> Tensor:
    if not engine.zero_optimization_stage():
        return weight if part == "weight" else engine.basic_optimizer.state[weight].get(part, torch.zeros_like(weight))
    return (
        zero.safe_get_full_fp32_param(weight) if part == "weight" else zero.safe_get_full_optimizer_state(weight, part)
    )


@torch.no_grad()
def _set(engine: Any, weight: Tensor, part: str, whole: Tensor) -> None:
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
