"""Failures that are reported as one plain message, without a traceback."""

import difflib
import re
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the config or the data. The message names it and the fix; the command exits with status 2."""


class DamagedFile(UserError, OSError):
    """A file that ordray wrote cannot be read back. Where it is a cache's, the caller makes it again."""


class RunError(RuntimeError):
    """Valid work that could not be finished; the command exits with status 1."""


class TransientError(RunError):
    """A failure that may pass, such as a lost worker or a store that is away. The work is tried again."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them if none is near."""
    known = list(known)
    nearest = known if len(known) == 1 else difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


_CREDENTIALS = re.compile(r"(?<=://)([^/\s@?]+|[^/\s@?:]*:[^/\s@]*)(?=@)|\bhf_[A-Za-z0-9]{30,}")
_SECRET_WORD = re.compile(r"token|key|sig|secret|passw|credential", re.IGNORECASE)
_PARAMETER = re.compile(rf"(?<=[?&])([\w-]*(?:{_SECRET_WORD.pattern})[\w-]*)=([^&\s'\"]+)", re.IGNORECASE)
_ORDINARY_WORD = re.compile(
    r"(de|as|re|con)sign|signal|insight|signedheaders|keyword|(mon|tur|sort_?)key|token(s|i[sz])|secretar",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """The text without the passwords and tokens that a URL can carry. A parameter that may be one is hidden."""

    def hidden_if_secret(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        return f"{name}={'REDACTED' if _SECRET_WORD.search(_ORDINARY_WORD.sub('-', name)) else redact(value)}"

    return _PARAMETER.sub(hidden_if_secret, _CREDENTIALS.sub("REDACTED", text))


_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with the characters that would command a terminal spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
