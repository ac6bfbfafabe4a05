"""The two places where a model's files can be, the hub and a folder, behind the same methods.

transformers is imported where it is used: that takes seconds, and most processes of a cluster only pass a model on.
"""

import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from ordray import hashing, storage
from ordray.errors import UserError
from ordray.models.files.hub import is_out_of_reach, reporting_outage
from ordray.models.files.stored import MARK, METADATA, Metadata, read_metadata

CONFIG = "config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
_WEIGHT_FILES = (".safetensors", ".bin")
_MODEL_FILES = (*_WEIGHT_FILES, ".json", ".jinja", ".model", ".txt", ".py")

Stamp = tuple[tuple[str, int, int], ...]
"""Name, size and modification time of each of a model's files."""


class Version(NamedTuple):
    revision: str
    """The hub's commit, or a hash of the folder's files."""
    stamp: Stamp | None
    """State of a folder's files when they were hashed. A commit cannot change, and has none."""


@dataclass(frozen=True)
class HubFiles:
    """The files of a repository on the Hugging Face Hub."""

    name: str
    """The name as it was given, with any `@REVISION`."""
    location: str
    """The repository."""
    revision: str | None
    """A branch, tag or commit; None for the default branch."""
    folder = None
    """A repository is in no folder, so no path is relative to it."""

    def find(self, name: str) -> str | None:
        """Download a file and return its local path, or None if there is no such file."""
        return _cached_file(self.location, name, self.revision)

    def find_own(self, name: str, is_expected: bool) -> str | None:
        """Call `find` for a file that ordray stores with a model. Raise UserError if it is there but out of reach."""
        path = self.find(name)
        if path is None and is_out_of_reach(self.location, self.revision, name, is_expected):
            revision = f" --revision {self.revision}" if self.revision else ""
            raise UserError(
                f"The {name} of {self.name} was never downloaded, and cannot be now. Without it the model would lack "
                "its calibration, or its record of what it trained on. Where the hub can be reached, run "
                f"`hf download {self.location}{revision}`."
            )
        return path

    def load(self, auto_class: Any, **options: Any) -> Any:
        return auto_class.from_pretrained(self.location, revision=self.revision, **options)

    def load_config_alone(self, trust_remote_code: bool) -> Any:
        from transformers import AutoConfig

        return self.load(AutoConfig, trust_remote_code=trust_remote_code)

    def lacks_config(self) -> bool:
        return False  # not known before loading, whose error says why

    def lacks_weights(self) -> bool:
        return False  # likewise

    def metadata(self) -> Metadata:
        config = self.find(CONFIG)
        is_marked = config is not None and MARK in storage.read_json(config)
        path = self.find_own(METADATA, is_expected=is_marked)
        if path is None:
            return Metadata()
        return storage.read_json(path)

    def version(self, config_file: str) -> Version:
        """Return the commit, which names the folder that `config_file` is downloaded to."""
        snapshot = Path(self.find(config_file) or "").parent
        return Version(snapshot.name, stamp=None)


@dataclass(frozen=True)
class FolderFiles:
    """The files of a folder, which is local or on an object store."""

    location: str
    """An absolute path or a URI."""

    @property
    def name(self) -> str:
        return self.location

    @property
    def folder(self) -> str:
        return self.location

    @functools.cached_property
    def _local(self) -> str:
        """Return the folder on this node, to which a remote one is first copied."""
        return storage.on_this_node(self.location)

    def find(self, name: str) -> str | None:
        """Return the local path of a file, or None if there is no such file."""
        return _cached_file(self._local, name, revision=None)

    def find_own(self, name: str, is_expected: bool) -> str | None:
        return self.find(name)  # none of a folder's files is out of reach

    def load(self, auto_class: Any, **options: Any) -> Any:
        return auto_class.from_pretrained(self._local, **options)

    def load_config_alone(self, trust_remote_code: bool) -> Any:
        """Load the config, without copying a remote folder's weights to this node."""
        from transformers import AutoConfig

        path = storage.on_this_node(f"{self.location}/{CONFIG}")
        return AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)

    def lacks_config(self) -> bool:
        return not self.find(CONFIG)

    def lacks_weights(self) -> bool:
        return not any(name.endswith(_WEIGHT_FILES) for name in os.listdir(self._local))

    def metadata(self) -> Metadata:
        return read_metadata(self._local)

    def version(self, config_file: str) -> Version:
        """Hash all of the model's files, of which `config_file` is only one."""
        stamp = _stamp(self.location)
        return Version(_hash_of_files(self.location, stamp), stamp)


ModelFiles = HubFiles | FolderFiles


def _cached_file(folder_or_repository: str, name: str, revision: str | None) -> str | None:
    from transformers.utils import cached_file

    try:
        with reporting_outage(folder_or_repository, has_answered=False):
            return cached_file(folder_or_repository, name, revision=revision)
    except (OSError, ValueError):
        return None


def is_model_file(name: str) -> bool:
    """Return whether a relative path is part of a model. Numbered subfolders hold Sentence Transformers modules."""
    return name.endswith(_MODEL_FILES) and name != METADATA and ("/" not in name or name[0].isdigit())


def has_changed(folder: str, version: Version) -> bool:
    """Return whether the contents of the model's files in `folder` are no longer those of `version`."""
    stamp = _stamp(folder)
    return stamp != version.stamp and _hash_once(folder, stamp) != version.revision


def _stamp(folder: str) -> Stamp:
    files = storage.files(folder).items()
    return tuple((name, entry.size, entry.mtime_ns) for name, entry in files if is_model_file(name))


def _hash_of_files(folder: str, stamp: Stamp) -> str:
    local = storage.on_this_node(folder)
    hashes = {}
    for name, *_ in stamp:
        with storage.explaining_failure(folder), open(f"{local}/{name}", "rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashing.digest(hashes)


_hash_once = functools.cache(_hash_of_files)  # so that files with a new mtime but the same content are hashed once


def cached_model_folder(key: str, write: Callable[[Path], None]) -> str:
    """Return the model folder named `key` in this node's cache, where `ordray cache` lists it.

    On first use `write` fills a folder beside it, which is then renamed, so that no process sees half a model.
    """
    folder = storage.mirror() / key
    unfinished = Path(f"{folder}.unfinished")
    with FileLock(f"{folder}.lock"):
        if not (folder / CONFIG).exists():
            for leftover in (folder, unfinished):
                shutil.rmtree(leftover, ignore_errors=True)
            write(unfinished)
            os.rename(unfinished, folder)
    storage.write_bytes(storage.last_used_file(str(folder)), b"")
    return str(folder)
