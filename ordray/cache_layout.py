"""The folders of a cache, the names of what ordray writes there, and who may read them. See docs/formats.md."""

import contextlib
import errno
import os
import re
import stat
from pathlib import Path

from ordray.errors import UserError

# Folders of Parquet files that are named by a hash of their content. Each folder is one entry of `ordray cache`.
TEXTS = "texts"
TABLES = "tables"

# Folders of subfolders whose names end in a hash. Each subfolder is one entry of `ordray cache`.
TOKENS = "tokens"
SCORES = "scores"
VERDICTS = "verdicts"
MODELS = "models"
MIRROR = "mirror"

_KINDS = {TEXTS, TABLES, TOKENS, SCORES, VERDICTS, MODELS, MIRROR}
_MARKERS = (".job-", ".probe-")
_BOOKKEEPING = (".used", ".lock", ".unfinished")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO

ENTRY = re.compile(
    rf"({TEXTS}|{TABLES})(?=/[0-9a-f]{{24}}\.parquet$)"
    rf"|(({TOKENS}|{VERDICTS}|{MODELS}|{MIRROR})/|{SCORES}/[\w-]+-)[0-9a-f]{{16}}(?=/|$)"
)
"""The pattern that matches an entry's name at the start of a path relative to the cache."""


def entry_within(path: str) -> str | None:
    """Return the name of the cache entry that a file belongs to, wherever the cache lies in its path."""
    match = re.search(f"(?:^|/)({ENTRY.pattern})", path)
    return match[1] if match else None


def make_private(cache: str) -> None:
    """Create a local cache that only its owner can read, or close one that exists. Raise UserError if it is another's.

    A folder that also holds other things stays open, and only ordray's entries in it are closed.
    """
    root = Path(cache)
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = os.listdir(root)
        if not root.stat().st_mode & _OTHERS:
            return
        holds_other_things = any(name not in _KINDS and not name.startswith(_MARKERS) for name in names)
        for kind in _KINDS.intersection(names):
            for path in (root / kind).rglob("*"):
                if ENTRY.match(path.relative_to(root).as_posix()):
                    _close(path)
                elif not path.name.endswith(_BOOKKEEPING):
                    holds_other_things = True
        if not holds_other_things:
            with contextlib.suppress(PermissionError):  # as on a volume that root mounts for the user
                _close(root)
    except OSError as error:
        raise UserError(
            f"Cannot keep a private cache in {cache} ({error.strerror}). It may be another user's. "
            "Set cache to a folder of your own."
        ) from None


def _close(path: Path) -> None:
    """Take away all access but the owner's, where the file system has permissions that can be changed."""
    try:
        path.chmod(path.stat().st_mode & ~_OTHERS)
    except PermissionError:
        if path.stat().st_uid != os.geteuid():
            raise
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.ENOTSUP, errno.ENOSYS, errno.ENOENT):  # ENOENT: just removed
            raise
