"""Noticing that `torchrun` or `srun` has started one command several times. ordray starts its own workers."""

import os
import signal
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from ordray import hashing, storage
from ordray.errors import UserError

_WAIT_SECONDS = 5


def refuse_duplicate_ranks(arguments: Sequence[str]) -> None:
    """Raise UserError in every rank that has the same arguments as another. Ranks with distinct commands continue.

    Each rank leaves a marker file in the working folder for a few seconds, and looks for those of the others.
    """
    world_size = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
    if world_size == 1 or not os.access(".", os.W_OK):  # alone, or unable to leave a marker
        return
    # ORDRAY_STORAGE moves the output, so ranks that differ in it do not collide.
    command_hash = hashing.digest(list(arguments), os.environ.get("ORDRAY_STORAGE"))
    marker = Path.cwd() / f".rank-{command_hash}-{uuid.uuid4().hex}"
    storage.write_bytes(str(marker), b"")
    try:
        count = _count_ranks(marker, f".rank-{command_hash}-*", world_size)
        if count > 1:
            # Once one rank has failed, torchrun sends the others SIGTERM, which would cut off their message.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(1)  # so that the others see this file too
            raise UserError(
                f"{count} ranks of torchrun or srun gave this same command, and ordray starts its own workers. Give it "
                "once, with train.workers set to the number of GPUs. On Slurm, use `sbatch jobs/slurm.sbatch COMMAND`."
            )
    finally:
        marker.unlink(missing_ok=True)


def _count_ranks(marker: Path, pattern: str, world_size: int) -> int:
    """Return how many ranks, this one included, have left a marker file that matches `pattern`.

    Wait a few seconds for all `world_size` of them. Files left by an earlier, killed launch are too old to count.
    """
    earliest = marker.stat().st_mtime - _WAIT_SECONDS - 1
    deadline = time.monotonic() + _WAIT_SECONDS
    seen = {marker.name}
    while len(seen) < world_size and time.monotonic() < deadline:
        time.sleep(0.1)
        files = (storage.info(str(path)) for path in marker.parent.glob(pattern))
        seen |= {file.base_name for file in files if file.is_file and file.mtime.timestamp() > earliest}
    return len(seen)
