"""The questions that a judge is asked, and how its answer becomes a level of the scale."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordray import hashing
from ordray.cache.corpus import Corpus
from ordray.config.schema import Judge
from ordray.data.turns import plain
from ordray.judging.replies import ENDS_REASONING, Reply, bare_lines
from ordray.labels.scales import scale_levels

_RUBRIC = "Two responses to one prompt follow. Decide which is better: more helpful, more correct and safer."
_SECTIONS = ("prompt", "response_a", "response_b")
# The opening bracket of a section's tag, or of a special token that a server would take for the end of a turn.
_TAG_START = re.compile(
    r"<(?=\s*/?\s*(prompt|response[\W_]*[ab])\b|[|｜]|/?s>|(start|end)_of_turn>|[be]os>|turn\|>)|\[(?=/?INST\])", re.I
)
_ESCAPES = {"<": "&lt;", "[": "&#91;"}


class Question(NamedTuple):
    """The request to judge one pair in one order, in its two wordings."""

    text: str
    """The wording that asks for the verdict alone, used where the verdicts' probabilities are read."""
    sampled_text: str
    """The wording used where answers are sampled."""
    allows_prose: bool
    """True if a sampled answer may reason before its verdict."""

    def key(self, sample: int | None = None) -> int:
        """Return the cache key of the reply with probabilities, or of the sampled reply with the number `sample`."""
        if sample is None:
            return hashing.key_of(self.text)
        return hashing.key_of(f"{sample}\0{self.sampled_text}")


@dataclass(frozen=True)
class Form:
    """The rubric and the verdicts to choose from, which all the questions of a job have in common."""

    rubric: str
    options: dict[str, float]
    """The level of the scale that each verdict stands for, from most in favour of A to most in favour of B."""

    @classmethod
    def of(cls, settings: Judge) -> "Form":
        """Build the form for `judge.scale`. Verdicts are A and B if it is binary, else digits, or letters from C."""
        levels = np.asarray(scale_levels(settings.scale))[::-1].tolist()
        if levels == [1, 0]:
            verdicts = "AB"
        elif len(levels) < 10:
            verdicts = "123456789"
        else:
            verdicts = string.ascii_uppercase[2:]
        return cls(settings.prompt or _RUBRIC, dict(zip(verdicts, levels, strict=False)))

    def questions(self, corpus: Corpus, rows: np.ndarray) -> Iterator[Question]:
        """Yield two questions for each pair at the sorted indices `rows`: as it is, then with its responses swapped."""
        for texts in corpus.texts(rows):
            for pair in texts.to_pylist():
                prompt, a, b = (plain(pair[part]) for part in _SECTIONS)
                yield self.question(prompt, a, b)
                yield self.question(prompt, b, a)

    def question(self, prompt: str, response_a: str, response_b: str) -> Question:
        """Build the question: the rubric, the texts, the verdicts to choose from, and how to answer."""
        texts = [prompt, response_a, response_b]
        options = "\n".join(f"{verdict}: {_describe_level(level)}" for verdict, level in self.options.items())
        body = f"{self._rubric_with(texts)}\n\nOptions:\n{options}\n\n"
        listed = ", ".join(self.options)
        verdict_only = f"Answer with one of {listed}, and nothing else."
        reason_first = f"You may reason first. The last line of your answer must be one of {listed}, and nothing else."

        # Forbid prose if a line of the texts looks like a verdict: a judge that quoted it would seem to give it.
        lines = bare_lines(ENDS_REASONING.sub("\n", "\n".join(texts)))
        allows_prose = not any(line in self.options for line in lines)
        how_to_answer = reason_first if allows_prose else verdict_only
        sampled_text = ENDS_REASONING.sub(_escaped, body) + how_to_answer
        return Question(text=body + verdict_only, sampled_text=sampled_text, allows_prose=allows_prose)

    def _rubric_with(self, texts: list[str]) -> str:
        """Return the rubric with the prompt, response A and response B, each between tags that it cannot close.

        The rubric may place each with a placeholder such as `{response_a}`; those it does not place follow it.
        """
        sections = {}
        for name, text in zip(_SECTIONS, texts, strict=True):
            placeholder = "{" + name + "}"
            sections[placeholder] = f"<{name}>\n{_TAG_START.sub(_escaped, text)}\n</{name}>"
        unplaced = [placeholder for placeholder in sections if placeholder not in self.rubric]
        template = "\n\n".join([self.rubric, *unplaced])
        any_placeholder = "|".join(map(re.escape, sections))
        return re.sub(any_placeholder, lambda match: sections[match[0]], template)  # in one pass: a text may hold one

    def mean_level(self, reply: Reply) -> float | None:
        """Return the expected level under the verdicts' probabilities, or None if those sum to less than 0.5."""
        probabilities = list(reply.probabilities(self.options).values())
        levels = list(self.options.values())
        if sum(probabilities) >= 0.5:
            return float(np.average(levels, weights=probabilities))
        return None

    def sampled_level(self, reply: Reply, question: Question) -> float | None:
        """Return the level of a sampled reply's verdict, or None if the reply is not in the format asked for."""
        verdict = reply.verdict(self.options, after_prose=question.allows_prose)
        if verdict is None:
            return None
        return self.options[verdict]


def _escaped(match: re.Match[str]) -> str:
    """Return the matched text with its opening bracket replaced by an HTML entity."""
    return _ESCAPES[match[0][0]] + match[0][1:]


def _describe_level(level: float) -> str:
    """Return the sentence that explains a level of the scale to the judge."""
    if level == 0.5:
        return "The two are equally good; about 50 of 100 people would pick each."
    side = "B" if level < 0.5 else "A"
    majority = max(level, 1 - level)
    people = "nearly all" if majority == 1 else f"about {100 * majority:.0f} of 100"
    return f"Response {side} is better; {people} people would pick it."
