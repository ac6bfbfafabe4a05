"""The errors that are reported as one plain message without a traceback, and helpers for safe, useful messages."""

import difflib
import re
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the config or the data. The message names it and the fix; the command exits with status 2."""


class DamagedFile(UserError, OSError):
    """A file that ordray wrote and cannot read back. If it belongs to a cache, the caller writes it again."""


class RunError(RuntimeError):
    """Valid work that could not be finished; the command exits with status 1."""


class TransientError(RunError):
    """A failure that may be temporary, such as a lost worker or an unreachable object store. The work is retried."""


class BadRow(Exception):
    """A row that cannot be read, though the other rows may be. The message is a clause without the row's location."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known word nearest to `word`, or lists them all if none is near."""
    known = list(known)
    if len(known) == 1:
        return f"Did you mean {known[0]}?"
    nearest = difflib.get_close_matches(word, known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}."


_CREDENTIALS = re.compile(r"(?<=://)([^/\s@?]+|[^/\s@?:]*:[^/\s@]*)(?=@)|\bhf_[A-Za-z0-9]{30,}")
_SECRET_WORD = re.compile(r"token|key|sig|secret|passw|credential", re.IGNORECASE)
_PARAMETER = re.compile(rf"(?<=[?&])([\w-]*(?:{_SECRET_WORD.pattern})[\w-]*)=([^&\s'\"]+)", re.IGNORECASE)
_ORDINARY_WORD = re.compile(
    r"(de|as|re|con)sign|signal|insight|signedheaders|keyword|(mon|tur|sort_?)key|token(s|i[sz])|secretar",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """Return the text with URL credentials, Hugging Face tokens and query parameters that may be secrets hidden."""

    def hidden_if_secret(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        if _SECRET_WORD.search(_ORDINARY_WORD.sub("-", name)):  # `sig` is a secret, but not the one in `design`
            return f"{name}=REDACTED"
        return f"{name}={redact(value)}"

    return _PARAMETER.sub(hidden_if_secret, _CREDENTIALS.sub("REDACTED", text))


_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return the text with control characters, which a terminal would act on, replaced by their escape sequences."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
