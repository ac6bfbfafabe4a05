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


def refuse_repeated_by_ranks(arguments: Sequence[str]) -> None:
    """Stop every rank that was given the same arguments as another. Ranks with commands of their own go on.

    Each rank leaves a file in the working folder for a few seconds, and looks for the others'.
    """
    ranks = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
    if ranks == 1 or not os.access(".", os.W_OK):
        return
    command = hashing.digest(list(arguments), os.environ.get("ORDRAY_STORAGE"))
    mine = Path.cwd() / f".rank-{command}-{uuid.uuid4().hex}"
    storage.write_bytes(str(mine), b"")
    try:
        found = _ranks_beside(mine, f".rank-{command}-*", ranks)
        if found > 1:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which torchrun sends once the first rank has failed
            time.sleep(1)  # so that the others see this file too
            raise UserError(
                f"{found} ranks of torchrun or srun gave this same command, and ordray starts its own workers. Give it "
                "once, with train.workers set to the number of GPUs. On Slurm, use `sbatch jobs/slurm.sbatch COMMAND`."
            )
    finally:
        mine.unlink(missing_ok=True)


def _ranks_beside(mine: Path, pattern: str, ranks: int) -> int:
    """How many ranks have left a file, this one included. A killed launch's files are too old to count."""
    earliest, deadline = mine.stat().st_mtime - _WAIT_SECONDS - 1, time.monotonic() + _WAIT_SECONDS
    seen = {mine.name}
    while len(seen) < ranks and time.monotonic() < deadline:
        time.sleep(0.1)
        files = (storage.info(str(path)) for path in mine.parent.glob(pattern))
        seen |= {file.base_name for file in files if file.is_file and file.mtime.timestamp() > earliest}
    return len(seen)
