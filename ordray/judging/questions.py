"""What a judge is asked, and how its answer becomes a vote."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordray import hashing
from ordray.cache.texts import Corpus
from ordray.config.schema import Judge
from ordray.feedback.scales import levels_of
from ordray.judging.replies import ENDS_REASONING, Reply, bare_lines
from ordray.pairs.turns import plain

_RUBRIC = "Two responses to one prompt follow. Decide which is better: more helpful, more correct and safer."
_SECTIONS = ("prompt", "response_a", "response_b")
# A section's own tags, and the marks that a server's tokenizer would take for the end of a turn.
_OPENS_A_MARK = re.compile(
    r"<(?=\s*/?\s*(prompt|response[\W_]*[ab])\b|[|｜]|/?s>|(start|end)_of_turn>|[be]os>|turn\|>)|\[(?=/?INST\])", re.I
)
_ESCAPES = {"<": "&lt;", "[": "&#91;"}


class Question(NamedTuple):
    text: str
    """It asks for the verdict alone, whose probabilities are then read."""
    sampled_text: str
    """What is asked where answers are sampled."""
    allows_prose: bool
    """A sampled answer may reason before its verdict."""

    def key(self, sample: int | None = None) -> int:
        """The cache's key for the reply with probabilities, or for one sampled reply."""
        return hashing.key_of(self.text if sample is None else f"{sample}\0{self.sampled_text}")


@dataclass(frozen=True)
class Form:
    rubric: str
    options: dict[str, float]
    """Each verdict's level, from A's side to B's."""

    @classmethod
    def of(cls, settings: Judge) -> "Form":
        levels = np.asarray(levels_of(settings.scale))[::-1].tolist()
        verdicts = "AB" if levels == [1, 0] else "123456789" if len(levels) < 10 else string.ascii_uppercase[2:]
        return cls(settings.prompt or _RUBRIC, dict(zip(verdicts, levels, strict=False)))

    def questions(self, corpus: Corpus, rows: np.ndarray) -> Iterator[Question]:
        """Two for each of these sorted rows of the pairs: as it is, and with its sides swapped."""
        for texts in corpus.texts(rows):
            for pair in texts.to_pylist():
                prompt, a, b = (plain(pair[part]) for part in _SECTIONS)
                yield from (self.question(prompt, a, b), self.question(prompt, b, a))

    def question(self, *texts: str) -> Question:
        """Of a prompt and two responses. A rubric may say where each goes, as `{response_a}`; the others follow it."""
        sections = {
            f"{{{name}}}": f"<{name}>\n{_OPENS_A_MARK.sub(_escaped, text)}\n</{name}>"
            for name, text in zip(_SECTIONS, texts, strict=True)
        }
        template = "\n\n".join([self.rubric, *(place for place in sections if place not in self.rubric)])
        filled = re.sub("|".join(map(re.escape, sections)), lambda place: sections[place[0]], template)
        options = "\n".join(f"{verdict}: {_meaning(level)}" for verdict, level in self.options.items())
        body, listed = f"{filled}\n\nOptions:\n{options}\n\n", ", ".join(self.options)
        alone = f"Answer with one of {listed}, and nothing else."
        last = f"You may reason first. The last line of your answer must be one of {listed}, and nothing else."
        # Where a line of the texts looks like a verdict, a quotation of it could not be told from one.
        allows_prose = self.options.keys().isdisjoint(bare_lines(ENDS_REASONING.sub("\n", "\n".join(texts))))
        return Question(
            body + alone, ENDS_REASONING.sub(_escaped, body) + (last if allows_prose else alone), allows_prose
        )

    def mean_level(self, reply: Reply) -> float | None:
        """Under the verdicts' probabilities; None if they have under half of the mass."""
        probabilities = list(reply.probabilities(self.options).values())
        return (
            float(np.average(list(self.options.values()), weights=probabilities)) if sum(probabilities) >= 0.5 else None
        )

    def sampled_level(self, reply: Reply, question: Question) -> float | None:
        """Of the verdict in a sampled reply; None if it is not in the form that was asked for."""
        return self.options.get(reply.verdict(self.options, question.allows_prose) or "")


def _escaped(mark: re.Match[str]) -> str:
    return _ESCAPES[mark[0][0]] + mark[0][1:]


def _meaning(level: float) -> str:
    if level == 0.5:
        return "The two are equally good; about 50 of 100 people would pick each."
    side, share = "AB"[level < 0.5], max(level, 1 - level)
    people = "nearly all" if share == 1 else f"about {100 * share:.0f} of 100"
    return f"Response {side} is better; {people} people would pick it."
