"""The names of ordray's files in a checkpoint folder. Any other files there are left alone."""

import re
from collections.abc import Collection
from typing import TypedDict

from ordray import storage
from ordray.models.files import stored
from ordray.training.progress import Progress

MANIFEST = stored.CHECKPOINT
RAY_TRAIN = "ray"
"""The subfolder in which Ray Train keeps its own state, for each attempt."""

_STEP = r"step-\d{9}"
_OWN = re.compile(rf"{_STEP}/({MANIFEST}|rank-\d+-\d+\.safetensors)|{RAY_TRAIN}/[^/]*_[0-9a-f]{{4}}/.+")


class Manifest(TypedDict):
    step: int
    files: dict[str, str]
    """The SHA-256 of each tensor file, by name."""
    progress: Progress


def step_folder(folder: str, step: int) -> str:
    return f"{folder}/step-{step:09d}"


def tensor_file(rank: int, part: int) -> str:
    return f"rank-{rank}-{part}.safetensors"


def finished(folder: str) -> list[str]:
    """Return the paths of the checkpoints in `folder` that have a manifest, newest first."""
    names = [name for name in storage.files(folder) if re.fullmatch(f"{_STEP}/{MANIFEST}", name)]
    return [f"{folder}/{name.split('/')[0]}" for name in reversed(names)]


def remove(folder: str, keep: Collection[str] = ()) -> None:
    """Delete the checkpoints and Ray Train's state in `folder`, except for the subfolders in `keep`."""
    storage.remove_files(folder, lambda name: _OWN.fullmatch(name) and f"{folder}/{name.split('/')[0]}" not in keep)
    if not keep:  # the hashes of the training pairs, which a checkpoint needs to be a model
        storage.remove_files(folder, stored.TRAINED.__eq__)
