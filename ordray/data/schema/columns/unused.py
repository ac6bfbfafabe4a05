"""Detection of text columns that ordray does not read, though the raters may have seen them."""

import re
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.roles import RESPONSES, spelling

_CONTEXT = re.compile(
    r"(context|history|input|instruction|document|passage|article|background|tool|system|message|conversation)s?"
)
_REMARK = re.compile(
    r"(comment|reason|reasoning|explanation|rationale|justification|note|remark|feedback|critique|why|confidence|time"
    r"|date|at|expiration|name|model|user|author|by|preference|label|winner|verdict|suggestion)s?"
)
_VOTER = re.compile(r"(judge|annotator|rater|worker|reviewer|preference)s?")
_ANOTHER_RESPONSE = re.compile(f"({'|'.join(RESPONSES)})[3-9c-h]")
_ROLES = ("system", "user", "assistant", "human", "gpt")
_PROSE = re.compile(r"[^\W\d]\S*\s+\S+\s+\S|[\u0e00-\u0e7f\u3040-\u9fff]{4}")
"""Pattern for running text: three words, or a few letters of a script that has no spaces."""


def is_context(name: str) -> bool:
    """Return whether the column name ends in a word such as "context", "history" or "document"."""
    return any(map(_CONTEXT.fullmatch, _words(name)[-1:]))


def is_remark(name: str) -> bool:
    """Return whether the column name suggests a remark on the vote or its rater, rather than part of the pair."""
    words = _words(name) or [""]
    return bool(_REMARK.fullmatch(words[-1]) or _VOTER.fullmatch(words[0]))


def is_list_of_texts(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(item, str) for item in cell)


def holds_prose(column: list[Any]) -> bool:
    """Return whether any of a column's cells holds running text."""
    return any(_PROSE.search(text) for cell in column for text in _texts(cell))


def unused_text(rows: list[Row], unused: list[str], read: list[str], is_all: bool) -> list[str]:
    """Return the `unused` columns that hold text which the columns in `read` do not.

    `is_all` says that `rows` is the whole file. If it is not, an empty context column counts too, since later rows may
    fill it.
    """

    def may_matter(name: str) -> bool:
        if is_context(name):  # named like `document` or `history`
            may_be_filled_later = not is_all and all(cells.is_empty(row.get(name)) for row in rows)
            return may_be_filled_later or any(_adds_text(row, name, read) for row in rows)
        varies = any(row.get(name) != rows[0].get(name) for row in rows)
        return varies and any(_adds_text(row, name, read) for row in rows)

    return [name for name in unused if not is_remark(name) and may_matter(name)]


def possible_prompts(rows: list[Row], unused: list[str], read: list[str]) -> list[str]:
    """Return the `unused` columns with text that those in `read` lack, even if all the rows have the same."""
    candidates = [name for name in unused if spelling(name) == "user" or not is_remark(name)]
    return [name for name in candidates if any(_adds_text(row, name, read) for row in rows)]


def _adds_text(row: Row, name: str, read: list[str]) -> bool:
    """Return whether the row's column `name` holds a text that none of its columns in `read` contains."""
    texts = [text for text in _texts(row.get(name)) if text not in _ROLES]
    is_named_like_text = is_context(name) or _ANOTHER_RESPONSE.fullmatch(spelling(name))
    if not is_named_like_text:
        texts = list(filter(_PROSE.search, texts))
    if not texts:
        return False
    known = "\n".join(text for other in read for text in _texts(row.get(other)))
    return any(text.strip() not in known for text in texts)


def _words(name: str) -> list[str]:
    """Split a snake_case or camelCase name into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _texts(cell: Any) -> Iterator[str]:
    """Yield every string in a cell, however deeply it is nested in lists, objects or JSON text."""
    waiting = [cells.nested(cell, "[{")]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item
