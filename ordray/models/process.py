"""Setting a process up to compute, and setting it back."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from typing import Any

import torch

from ordray.environment import LOCAL, allowed_threads
from ordray.errors import UserError

_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_MAX = -4
_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version


def can_use_gpu(was_given: bool) -> bool:
    """Return whether this worker computes on a GPU. `was_given` is Ray's decision, as torch also sees others' GPUs.

    A build of torch without CUDA uses the CPU. A CUDA build that cannot use its GPU raises UserError, except on the
    user's own machine, where a command warns of it as it starts.
    """
    if not was_given:
        return False
    if LOCAL not in os.environ:
        fault = driver_problem()
        if fault:
            raise UserError(f"{fault} To use the CPUs, set train.gpus=0 oracle.gpus=0.")
    return has_cuda()


def has_cuda() -> bool:
    return torch.cuda.is_available()


def gpu_gigabytes() -> list[float]:
    """Return the memory of each GPU that torch can use here."""
    if not has_cuda():
        return []
    count = torch.cuda.device_count()
    return [torch.cuda.get_device_properties(index).total_memory / 1e9 for index in range(count)]


def emulates_bf16() -> bool:
    """Return whether a GPU here is older than Ampere, so that bf16 is emulated and fast attention refuses it."""
    return has_cuda() and any(
        torch.cuda.get_device_capability(index) < (8, 0) for index in range(torch.cuda.device_count())
    )


def unusable_gpu() -> str | None:
    """Return `driver_problem` if this machine has a GPU, which torch can count without using it."""
    return driver_problem() if torch.cuda.device_count() else None


def is_in_process_group() -> bool:
    return torch.distributed.is_initialized()


def driver_problem() -> str | None:
    """Return a message with the remedy if this is a CUDA build of torch that cannot use a GPU; otherwise None."""
    cuda = torch.version.cuda
    if not cuda or has_cuda():
        return None
    oldest = _OLDEST_DRIVERS.get(cuda.partition(".")[0])
    driver = f"NVIDIA driver {oldest} or later" if oldest else "an NVIDIA driver that supports it"
    return (
        f"torch cannot use the GPU of {platform.node()}. It was built for CUDA {cuda}, which needs {driver}: see "
        "`nvidia-smi` there. Upgrade the driver, or install a torch for an older CUDA. In a container, the driver's "
        "libraries must be on LD_LIBRARY_PATH."
    )


def scoring_device(threads: int, gpus: float) -> str:
    """Tune this process, and return a frozen model's `device_map`. With several GPUs its layers are spread out."""
    on_gpu = can_use_gpu(bool(gpus))
    tune_process(threads, on_gpu)
    if not on_gpu:
        return "cpu"
    return "auto" if gpus > 1 else "cuda"


def tune_process(threads: int, on_gpu: bool) -> None:
    """Set torch's thread count, and choose faster kernels on a GPU or make malloc keep freed memory on a CPU."""
    torch.set_num_threads(allowed_threads(threads))
    if on_gpu:
        torch.set_float32_matmul_precision("high")  # TF32
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and no two batches have the same
    else:
        _keep_freed_memory(keep=True)


@contextlib.contextmanager
def restored_afterwards() -> Iterator[None]:
    """Lend the caller's process to a run, with gradients enabled, and afterwards set it back.

    That undoes `tune_process`, restores torch's random state, and hands the freed memory back.
    """
    threads = torch.get_num_threads()
    cudnn_attention = torch.backends.cuda.cudnn_sdp_enabled()
    gc_was_frozen = gc.get_freeze_count() > 0
    try:
        with (
            torch.random.fork_rng(devices=range(len(gpu_gigabytes()))),
            _matmul_precision_restored(),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
        if not gc_was_frozen:  # a run may call gc.freeze(), and what it froze would never be collected
            gc.unfreeze()
        gc.collect()
        torch.cuda.empty_cache()
        _keep_freed_memory(keep=False)
        release_freed_memory()


@contextlib.contextmanager
def _matmul_precision_restored() -> Iterator[None]:
    """Set torch's two overlapping switches for TF32 back afterwards. `tune_process` sets both, so that they agree."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    by_backend = [backend.fp32_precision for backend in backends]
    try:
        overall = torch.get_float32_matmul_precision()
    except RuntimeError:  # they disagree, as after a transformers Trainer with tf32=True, which sets only the newer
        overall = "highest"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, by_backend, strict=True):
            backend.fp32_precision = "none"  # follows torch.backends.fp32_precision
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


def release_freed_memory() -> None:
    """Hand the pages that glibc's malloc holds, but does not use, back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory(keep: bool) -> None:
    """Make glibc's malloc keep freed memory, or go back to its defaults.

    By default each large tensor is mapped anew, and its page faults cost more than its use.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if keep:
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    else:
        libc.mallopt(_M_MMAP_MAX, 65_536)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 1024)
