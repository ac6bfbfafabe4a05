"""How a model's folder names another local model, its reference or base, without an absolute path.

A link is a path relative to the folder, which begins with a dot. It is stored beside the other model's hash.
"""

import contextlib
import os
from collections.abc import Iterator

from ordray import storage
from ordray.errors import UserError

_RUN_DEPTH = 3
"""How far above a model its run's record may be, as from SWEEP/trials/NAME/model."""


def is_link(name: str) -> bool:
    return name.split("/")[0] in (".", "..")


def link_to(name: str, folder: str) -> str:
    """Return the link from `folder` to a model with an absolute path. A hub name or a URI is returned as it is."""
    if not os.path.isabs(name):
        return name
    target = os.path.realpath(name)
    start = os.path.realpath(folder)
    if storage.is_remote(folder) or os.path.commonpath([target, start]) == "/":
        # There is no relative path, or it would spell out the absolute one. The link must not name `folder` itself.
        if os.path.basename(target) == os.path.basename(start):
            return "../reference"
        return f"../{os.path.basename(target)}"
    relative = os.path.relpath(target, start)
    if is_link(relative):
        return relative
    return f"./{relative}"


def relinked(name: str, old_folder: str, new_folder: str) -> str:
    """Return what a model calls another once it has moved. Only a link that leads to a model changes."""
    if not is_link(name) or storage.is_remote(old_folder):
        return name
    target = _target(name, old_folder)
    if not os.path.exists(target):
        return name
    return link_to(target, new_folder)


def follow(link: str, revision: str, folder: str | None) -> str:
    """Return the absolute path of the model with the hash `revision`, which the model in `folder` links to.

    If the link leads nowhere, as after a move, a run around `folder` may still record where that model is. A model
    on the hub, whose `folder` is None, or in an object store expects it in the working folder.
    """
    if folder is None:
        return os.path.abspath(os.path.basename(link))
    if storage.is_remote(folder):
        expected = os.path.abspath(os.path.basename(link))
        places = [*_recorded_places(revision, folder), expected]
    else:
        expected = _target(link, folder)
        places = [expected, *_recorded_places(revision, folder)]
    return next((place for place in places if storage.exists(place)), expected)


def _target(link: str, folder: str) -> str:
    return os.path.normpath(os.path.join(os.path.realpath(folder), link))


def _recorded_places(revision: str, folder: str) -> Iterator[str]:
    """Yield the path of each model with this hash in the run.json of a folder above `folder`."""
    for _ in range(_RUN_DEPTH):
        folder = os.path.dirname(folder)
        with contextlib.suppress(OSError, UserError, KeyError, AttributeError):  # there is none, or it is not ordray's
            models = storage.read_json(f"{folder}/run.json")["models"]
            yield from (storage.absolute(name) for name, found in models.items() if found == revision)
