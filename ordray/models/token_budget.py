"""Measuring what a token takes in memory, and from that how many fit a micro-batch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

CPU_BUDGET = 4096
GPU_BUDGET = 32768
_MIN_BUDGET = 256
_CPU_BYTES = 4 << 30
_USABLE_FRACTION = 0.6  # the rest is for padding, which adds at most a quarter, and for the allocator's fragments


def measured_budget(
    work: Callable[[], object], tokens: int, model: nn.Module, device: torch.device, gpus: float
) -> int:
    """Return how many tokens fit a micro-batch, from the memory that `work` takes on `tokens` tokens.

    `gpus` is the fraction of its GPU that this process may use.
    """
    if device.type == "cuda":
        per_token = peak_bytes(work, device) / tokens
        budget = _USABLE_FRACTION * free_bytes(device, gpus) / max(per_token, 1)
        cap = GPU_BUDGET
    else:
        per_token = saved_bytes(work, model) / tokens
        budget = _CPU_BYTES / max(per_token, 1)
        cap = CPU_BUDGET
    return int(min(max(budget, _MIN_BUDGET), cap))


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """Run `work`, and return the peak GPU memory that it allocates on top of what was in use."""
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    work()
    return torch.cuda.max_memory_allocated(device) - before


def saved_bytes(work: Callable[[], object], model: nn.Module) -> int:
    """Run `work`, and return the bytes that it saves for backward, besides weights. A CPU allocator reports no peak."""
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    saved: dict[int, int] = {}

    def record(tensor: Tensor) -> Tensor:
        if isinstance(tensor, nn.Parameter):
            return tensor
        memory = tensor.untyped_storage()
        if memory.data_ptr() not in weights:
            saved[memory.data_ptr()] = memory.nbytes()  # by address, so that views count once
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        work()
    return sum(saved.values())


def free_bytes(device: torch.device, gpus: float = 1) -> int:
    """Return the bytes that this process may still allocate on a GPU, of which it may use the fraction `gpus`."""
    free, total = torch.cuda.mem_get_info(device)
    allocated = torch.cuda.memory_allocated(device)
    allowed = min(gpus, torch.cuda.get_per_process_memory_fraction(device)) * total
    return int(min(free + torch.cuda.memory_reserved(device), allowed) - allocated)
