"""How much a policy's answers repeat themselves, and each other. It works on characters, so in any script."""

import itertools
import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ordray import hashing

_PHRASE_CHARACTERS = 20
"""About four English words."""
_FEWEST_TO_STAMMER = 6
_SHORT_WORDS = 12
_SHORT_CHARACTERS = 80
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Khmer, kana, and Han
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_ODD_NUMBERS = hashing.keys_of(map(str, range(_PHRASE_CHARACTERS))) | np.uint64(1)
_SAMPLED_PHRASES = 8

WORDING = np.dtype(
    [
        ("length", int),  # in characters
        ("repetition", float),  # the share of it that repeats an earlier part
        ("key", np.uint64),  # a hash that ignores case, punctuation, and how often a word is said in a row
        ("phrases", np.uint64, _SAMPLED_PHRASES),  # a MinHash: two answers agree in each as often as they share phrases
        ("is_short", bool),  # whether it could be a label or a choice, such as "The answer is B."
    ]
)
"""All that is kept of an answer's text."""


def wording(text: str) -> tuple[int, float, int, np.ndarray, bool]:
    """Return the text's record of the type `WORDING`."""
    words = _WORD.findall(text.casefold())
    gist = [word for word, _ in itertools.groupby(words)] or sorted(set(text.strip()))
    phrases = _phrases(text)
    distinct = np.unique(phrases)
    repetition = max(1 - len(distinct) / len(phrases), _stammer(words))
    sampled = np.outer(_ODD_NUMBERS[:_SAMPLED_PHRASES], distinct).min(axis=1)  # each factor is another shuffle
    is_short = len(words) <= _SHORT_WORDS and len(text) <= _SHORT_CHARACTERS
    return len(text), repetition, hashing.key_of(" ".join(gist)), sampled, is_short


def _stammer(words: list[str]) -> float:
    """Return the share of words that echo one of the three before, if most do; else 0, as some echoes are natural.

    A sampled loop, such as "so good so so good good so", wanders too much for its phrases to recur.
    """
    if len(words) < _FEWEST_TO_STAMMER:
        return 0.0
    echoes = sum(word.isalpha() and word in words[max(place - 3, 0) : place] for place, word in enumerate(words))
    return echoes / len(words) if 2 * echoes > len(words) else 0.0


def _phrases(text: str) -> np.ndarray:
    """Return a hash of each run of characters. A short text has shorter runs, so that "::::" shows as a loop."""
    width = min(max(len(text) // 3, 2), _PHRASE_CHARACTERS)
    characters = np.frombuffer(text.ljust(width).encode("utf-32-le", "surrogatepass"), np.uint32)
    return sliding_window_view(characters.astype(np.uint64), width) @ _ODD_NUMBERS[:width]


def prompts_sharing(prompt: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return for each answer the number of prompts that have an answer with its key. `prompt` counts from 0."""
    _, kind = np.unique(key, return_inverse=True)
    prompts = prompt.max() + 1
    kind_in_each_prompt = np.unique(kind * prompts + prompt) // prompts
    return np.bincount(kind_in_each_prompt)[kind]
