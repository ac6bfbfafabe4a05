"""Finding the response in a query of OpenRLHF, which decodes it from the prompt's tokens and the response's.

Decoding may change spaces, compose accents and lose characters. A long prompt is also cut from the left, perhaps within
a character. The response is taken to begin as early as it can, so that repeating the prompt hides nothing.
"""

import re
import unicodedata
from typing import Literal

from ordray.errors import BadRow

_ONLY_SPECIAL_TOKENS = re.compile(r"\s*+(?:(?:<[^\s<>]++>|\[[A-Z]++\])\s*+)*+")
_SUFFIX_LENGTHS = (256, 32, 8)
"""The lengths of the prompt's suffix that are searched for in the query, longest first."""
_LONGEST_NORMALISED = 1 << 18


def response_in(query: str, prompt: str) -> str:
    """Return the part of the query that follows the prompt. Raise BadRow if the prompt cannot be found in it."""
    start = query.find(prompt)
    if start >= 0 and _ONLY_SPECIAL_TOKENS.fullmatch(query, 0, start):
        return query[start + len(prompt) :]
    decoded, tail = query.lstrip("\ufffd"), prompt[-_LONGEST_NORMALISED:]
    forms = dict.fromkeys([tail, _normalised("NFC", tail), _normalised("NFKC", tail)])
    end = _prompt_end(["".join(form.split()) for form in forms], "".join(decoded.split()))
    if not end and query[:1] not in ("\ufffd", prompt[-1:]):
        raise BadRow("the query does not begin with its prompt, so the response cannot be told from it")
    prefix = re.match(rf"(?:\s*+\S){{{end}}}+", decoded)
    return decoded[prefix.end() if prefix else 0 :].removeprefix(prompt[len(prompt.rstrip()) :])


def _normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Return the text in a Unicode normal form. Work in short pieces: a long run of accents takes quadratic time."""
    return re.sub(r"[\x00-\x7f]?[^\x00-\x7f]{1,200}", lambda piece: unicodedata.normalize(form, piece[0]), text)


def _prompt_end(prompts: list[str], query: str) -> int:
    """Return the index in the query at which any spelling of the prompt ends, or 0. No argument has whitespace."""
    overlap = max(_overlap(prompt, query) for prompt in prompts)
    for size in _SUFFIX_LENGTHS if overlap < _SUFFIX_LENGTHS[-1] else ():
        if ends := [start + len(prompt[-size:]) for prompt in prompts if (start := query.find(prompt[-size:])) >= 0]:
            return min(ends)
    return overlap


def _overlap(prompt: str, query: str) -> int:
    """Return the length of the longest suffix of the prompt that is also a prefix of the query."""
    ending, start = prompt[-_SUFFIX_LENGTHS[0] :], -1
    sizes = [*range(len(ending)), len(prompt)]
    for _ in range(16):
        if (start := query.find(ending, start + 1)) < 0:
            break
        sizes.append(start + len(ending))
    return max(size for size in sizes if size <= len(query) and prompt.endswith(query[:size]))
