"""Hugging Face Hub model names, and telling missing files from the hub's outages and from files not downloaded."""

import contextlib
from collections.abc import Iterator

from ordray.errors import TransientError


def name_and_revision(name: str) -> tuple[str, str | None]:
    """Split `NAME@REVISION` into the repository and its branch, tag or commit, which is None if absent."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


def is_out_of_reach(repository: str, revision: str | None, name: str, is_expected: bool) -> bool:
    """Return whether a file that could not be had is in the repository all the same.

    The hub's cache knows if it has the list of the files, or has been told that there is none. Failing that, and an
    answer from the hub, the file is taken to be there if it `is_expected`.
    """
    from huggingface_hub import errors, get_cached_repo_tree, hf_hub_download, try_to_load_from_cache

    with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
        return any(file.path == name for file in get_cached_repo_tree(repository, revision=revision))
    is_known_to_be_absent = try_to_load_from_cache(repository, name, revision=revision) is not None
    if is_known_to_be_absent or not is_expected:
        return False
    try:
        hf_hub_download(repository, name, revision=revision)
    except OSError as error:
        return not isinstance(error, errors.RemoteEntryNotFoundError)
    return True


@contextlib.contextmanager
def reporting_outage(name: str, has_answered: bool) -> Iterator[None]:
    """Raise TransientError if the hub is still overloaded after its client's own retries, or is gone.

    transformers raises the same OSError as for a missing file. A hub that cannot be reached is an outage only if it
    `has_answered` before, since the name may be a mistyped folder on a machine that is offline.
    """
    try:
        yield
    except OSError as error:
        if _is_transient(error, has_answered):
            raise TransientError(f"The hub keeps failing for {name}. Run the command again later.") from error
        raise


def _is_transient(error: BaseException | None, has_answered: bool) -> bool:
    """Return whether the error or a cause may pass. transformers and the hub both wrap the HTTP error."""
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        is_unreachable = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
        if status == 429 or status >= 500 or (is_unreachable and has_answered):
            return True
        error = error.__cause__ or error.__context__
    return False
