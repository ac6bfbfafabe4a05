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
_MOST_OCCURRENCES = 16
_BROKEN_CHARACTER = "\ufffd"
"""What decoding gives for a character that was cut in two."""


def response_in(query: str, prompt: str) -> str:
    """Return the response in an OpenRLHF `query`, which is decoded from the prompt's tokens and the response's.

    The prompt may have been cut from the left, and decoding may have changed its spaces and accents. Raise BadRow if it
    cannot be found even so.
    """
    start = query.find(prompt)
    if start >= 0 and _ONLY_SPECIAL_TOKENS.fullmatch(query, 0, start):
        return query[start + len(prompt) :]

    # The prompt was cut or changed. Look for where it ends, ignoring whitespace and trying each Unicode normal form.
    decoded = query.lstrip(_BROKEN_CHARACTER)
    tail = prompt[-_LONGEST_NORMALISED:]
    forms = {tail, _normalised("NFC", tail), _normalised("NFKC", tail)}
    prompt_length = _prompt_end([_without_whitespace(form) for form in forms], _without_whitespace(decoded))

    # A length of 0 means that none of the prompt was found. That is fine only if the cut left just a scrap of it: a
    # broken character, or the prompt's last character.
    opens_with_scrap = query[:1] in (_BROKEN_CHARACTER, prompt[-1:])
    if prompt_length == 0 and not opens_with_scrap:
        raise BadRow("the query does not begin with its prompt, so the response cannot be told from it")

    # Skip `prompt_length` characters other than whitespace, and then the whitespace that the prompt ends in.
    decoded_prompt = re.match(rf"(?:\s*+\S){{{prompt_length}}}+", decoded)
    if decoded_prompt:
        decoded = decoded[decoded_prompt.end() :]
    trailing_whitespace = prompt[len(prompt.rstrip()) :]
    return decoded.removeprefix(trailing_whitespace)


def _without_whitespace(text: str) -> str:
    return "".join(text.split())


def _normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Return the text in a Unicode normal form. Work in short pieces: a long run of accents takes quadratic time."""
    return re.sub(r"[\x00-\x7f]?[^\x00-\x7f]{1,200}", lambda piece: unicodedata.normalize(form, piece[0]), text)


def _prompt_end(prompts: list[str], query: str) -> int:
    """Return the index in the query at which any spelling of the prompt ends, or 0. No argument has whitespace."""
    overlap = max(_overlap(prompt, query) for prompt in prompts)
    if overlap >= _SUFFIX_LENGTHS[-1]:
        return overlap

    # The query does not start with enough of the prompt to be sure, so search all of it for the prompt's end.
    for size in _SUFFIX_LENGTHS:
        suffixes = [prompt[-size:] for prompt in prompts]
        ends = [query.index(suffix) + len(suffix) for suffix in suffixes if suffix in query]
        if ends:
            return min(ends)
    return overlap


def _overlap(prompt: str, query: str) -> int:
    """Return the length of the longest suffix of the prompt that is also a prefix of the query."""
    # Trying every length would take quadratic time. An overlap is the whole prompt, or is shorter than the prompt's
    # ending, or stops where the query has that ending.
    ending = prompt[-_SUFFIX_LENGTHS[0] :]
    candidates = [*range(len(ending)), len(prompt)]
    start = -1
    for _ in range(_MOST_OCCURRENCES):
        start = query.find(ending, start + 1)
        if start < 0:
            break
        candidates.append(start + len(ending))
    return max(size for size in candidates if size <= len(query) and prompt.endswith(query[:size]))
