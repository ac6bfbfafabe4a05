"""Finding the response in a query of OpenRLHF, which decodes it from the prompt's tokens and the response's.

Decoding may change spaces, compose accents and lose characters. A long prompt is also cut from the left, perhaps within
a character. The response is taken to begin as early as it can, so that repeating the prompt hides nothing.
"""

import re
import unicodedata
from typing import Literal

from ordray.pairs.formats.source import BadRow

_ONLY_MARKS = re.compile(r"\s*+(?:(?:<[^\s<>]++>|\[[A-Z]++\])\s*+)*+")
_ENDINGS = (256, 32, 8)
"""Lengths of the prompt's end, by which it is looked for."""
_LONGEST_NORMALISED = 1 << 18


def response_in(query: str, prompt: str) -> str:
    start = query.find(prompt)
    if start >= 0 and _ONLY_MARKS.fullmatch(query, 0, start):
        return query[start + len(prompt) :]
    decoded, tail = query.lstrip("\ufffd"), prompt[-_LONGEST_NORMALISED:]
    forms = dict.fromkeys([tail, _normalised("NFC", tail), _normalised("NFKC", tail)])
    end = _prompt_end(["".join(form.split()) for form in forms], "".join(decoded.split()))
    if not end and query[:1] not in ("\ufffd", prompt[-1:]):
        raise BadRow("the query does not begin with its prompt, so the response cannot be told from it")
    asked = re.match(rf"(?:\s*+\S){{{end}}}+", decoded)
    return decoded[asked.end() if asked else 0 :].removeprefix(prompt[len(prompt.rstrip()) :])


def _normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """In short pieces, since a long run of accents takes quadratic time."""
    return re.sub(r"[\x00-\x7f]?[^\x00-\x7f]{1,200}", lambda piece: unicodedata.normalize(form, piece[0]), text)


def _prompt_end(prompts: list[str], query: str) -> int:
    """Where any spelling of the prompt ends in the query, or 0. None of the texts has spaces."""
    overlap = max(_overlap(prompt, query) for prompt in prompts)
    for size in _ENDINGS if overlap < _ENDINGS[-1] else ():
        if ends := [start + len(prompt[-size:]) for prompt in prompts if (start := query.find(prompt[-size:])) >= 0]:
            return min(ends)
    return overlap


def _overlap(prompt: str, query: str) -> int:
    """The length of the longest end of the prompt with which the query begins."""
    ending, start = prompt[-_ENDINGS[0] :], -1
    sizes = [*range(len(ending)), len(prompt)]
    for _ in range(16):
        if (start := query.find(ending, start + 1)) < 0:
            break
        sizes.append(start + len(ending))
    return max(size for size in sizes if size <= len(query) and prompt.endswith(query[:size]))
