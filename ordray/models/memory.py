"""Measuring what a token takes in memory, and from that how many fit a micro-batch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

CPU_BUDGET = 4096
_GPU_BUDGET = 32768
_LEAST_BUDGET = 256
_CPU_BYTES = 4 << 30
_USED_SHARE = 0.6  # the rest is for padding, which adds at most a quarter, and for the allocator's fragments


def measured_budget(
    work: Callable[[], object], tokens: int, model: nn.Module, device: torch.device, gpus: float
) -> int:
    """The most tokens in a micro-batch, given `work` on so many. `gpus` is this process's share of its GPU."""
    if device.type == "cuda":
        per_token = peak_bytes(work, device) / tokens
        budget, most = _USED_SHARE * free_bytes(device, gpus) / max(per_token, 1), _GPU_BUDGET
    else:
        budget, most = _CPU_BYTES / max(saved_bytes(work, model) / tokens, 1), CPU_BUDGET
    return int(min(max(budget, _LEAST_BUDGET), most))


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that the work adds on a GPU."""
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    work()
    return torch.cuda.max_memory_allocated(device) - before


def saved_bytes(work: Callable[[], object], model: nn.Module) -> int:
    """What the work keeps for its backward pass, besides the weights. A CPU's allocator tells no peak."""
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter) and (place := tensor.untyped_storage().data_ptr()) not in weights:
            saved[place] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        work()
    return sum(saved.values())


def free_bytes(device: torch.device, gpus: float = 1) -> int:
    """What this process may still allocate on a GPU."""
    free, total = torch.cuda.mem_get_info(device)
    allocated = torch.cuda.memory_allocated(device)
    allowed = min(gpus, torch.cuda.get_per_process_memory_fraction(device)) * total
    return int(min(free + torch.cuda.memory_reserved(device), allowed) - allocated)
