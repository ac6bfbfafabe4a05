"""Setting a worker process up to compute."""

import ctypes
import os
import platform

import torch

from ordray.environment import LOCAL
from ordray.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version


def can_use_gpu(was_given: bool) -> bool:
    """Return whether this worker computes on a GPU. `was_given` is Ray's decision, as torch also sees others' GPUs.

    A build of torch without CUDA uses the CPU. A CUDA build that cannot use its GPU raises UserError, except on the
    local cluster, which warns of it as it starts.
    """
    if was_given and LOCAL not in os.environ and (fault := driver_problem()):
        raise UserError(f"{fault} To use the CPUs, set train.gpus=0 oracle.gpus=0.")
    return was_given and has_cuda()


def has_cuda() -> bool:
    return torch.cuda.is_available()


def driver_problem() -> str | None:
    """Return a message with the remedy if this is a CUDA build of torch that cannot use a GPU; otherwise None."""
    if not (cuda := torch.version.cuda) or has_cuda():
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
    return "cpu" if not on_gpu else "auto" if gpus > 1 else "cuda"


def tune_process(threads: int, on_gpu: bool) -> None:
    """Set torch's thread count, and enable TF32 on a GPU or make malloc keep freed memory on a CPU."""
    torch.set_num_threads(threads)
    if on_gpu:
        torch.set_float32_matmul_precision("high")  # TF32
    elif platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise each large tensor is mapped anew, and its page faults cost more than its use.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
