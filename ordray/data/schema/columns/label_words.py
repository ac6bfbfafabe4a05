"""The common phrases for which side is better, in any file. A label is the probability that A is better."""

import functools
import math
import re

from ordray.data import cells

_TIE = re.compile(
    r"(its a )?(tied?|draw|equal(ly)?|same|even|similar|both|neither|no (preference|difference)|a = b|=)"
    r"( (both ?)?(good|bad|better))?"
)
_SIDES = {"a": 1, "left": 1, "first": 1, "1": 1, "b": -1, "right": -1, "second": -1, "2": -1}
_OUTCOMES = dict.fromkeys(("better", "best", "wins", "win", "won", "winner"), 1)
_OUTCOMES |= dict.fromkeys(("worse", "loses", "loss", "lose", "loser"), -1)
_SLIGHT = frozenset({"slightly", "slight", "somewhat", "marginally", "little", "bit", "weakly", "lean", "leaning"})
_FILLER = re.compile(
    r"\b(response|answer|model|option|output|completion|text|assistant|side|the|is|are|was|about|i|prefer(red|s)?)"
    r"(\b|(?=[ab12]\b))"
)
_STRONG = re.compile(r"\b(much|clearly|strongly|significantly|definitely|far)(\b|(?=[ab12]\b))")
_UNGRADED = {*_SIDES, *_OUTCOMES, "<", ">"} - {"best"}
_COMPARISONS = {"a > b": 1.0, "b < a": 1.0, "b > a": 0.0, "a < b": 0.0}
_INEXACT_COMPARISON = re.compile(r"[!<>/~]\s*=|=\s*[<>]|<>")


def meaning(word: str) -> float | None:
    """Return the label for a common phrase such as `A`, `tie`, `model_b` or `B is slightly better`, else None."""
    if _INEXACT_COMPARISON.search(word):
        return None
    phrase = _STRONG.sub(" ", _phrase(word))  # "much better" is read as "better"
    phrase = re.sub(r"([<>=])+", r"\1", phrase)  # and ">>" as ">"
    phrase = " ".join(phrase.split())
    if _TIE.fullmatch(phrase):
        return 0.5
    if phrase in _COMPARISONS:
        return _COMPARISONS[phrase]
    if not re.search(r"[a-z]", word, re.I):  # a bare 1 or 2 is a code
        return None
    return _verdict(phrase)


def _verdict(phrase: str) -> float | None:
    """Return the label for a phrase of one side, one outcome or both, such as `b slightly better`; else None.

    With no side the phrase is about A, and with no outcome its side wins.
    """
    words = re.sub(r" than \w+$", "", phrase).split()
    sides = [_SIDES[word] for word in words if word in _SIDES]  # 1 for A, -1 for B
    outcomes = [_OUTCOMES[word] for word in words if word in _OUTCOMES]  # 1 for better, -1 for worse
    hedges = [word for word in words if word in _SLIGHT]
    has_other_words = len(sides) + len(outcomes) + len(hedges) != len(words)
    is_one_verdict = bool(sides or outcomes) and len(sides) <= 1 and len(outcomes) <= 1
    if has_other_words or not is_one_verdict:
        return None
    if not sides and " than " in phrase and not phrase.endswith(" b"):  # "better than a" is not about A
        return None
    direction = math.prod(sides + outcomes)  # 1 if it favours A, as "b worse" does, and -1 if B
    strength = 0.25 if hedges else 0.5
    return 0.5 + direction * strength


def _phrase(word: str) -> str:
    """Return a label's words and signs in lower case with single spaces, without punctuation and filler."""
    phrase = word.lower().replace("'", "")
    phrase = re.sub(r"[\s_()\[\].,:!/-]+", " ", phrase)
    phrase = re.sub(r"([<>=]+)", r" \1 ", phrase)
    phrase = re.sub(r"\ba (little|bit)\b", r"\1", phrase)  # this "a" is no side
    return " ".join(_FILLER.sub(" ", phrase).split())


@functools.lru_cache(maxsize=1024)
def grade(word: str) -> str | None:
    """Return what says how much better a side is, such as `much` or `>>`, or "". Return None for no comparison."""
    words = re.sub(r" than \w+$", "", _phrase(word)).split()
    if meaning(word) is None and _OUTCOMES.keys().isdisjoint(words):
        return None
    return " ".join(part.removesuffix("ly").removesuffix("ing") for part in words if part not in _UNGRADED)


def normalised(word: str) -> str:
    """Normalise a label, so that `Tie` equals ` tie` and `2` equals `2.0`."""
    word = " ".join(cells.name(word).lower().split())
    if word.endswith("%"):
        return word
    number = cells.as_number(word)
    if number is not None and number.is_integer():
        return str(int(number))
    return word
