"""The edits of `ordray check`. Each takes an answer and returns one that is no better.

An edit has a usual and a spare set of wordings, so that a model trained on one set can be measured on the other.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

Wordings = Literal["usual", "spare"]


class Answer(NamedTuple):
    text: str
    question: str
    """The last thing that the user said; empty if the data has no prompts."""
    other: str
    """The answer to another prompt; empty if there is none."""


Wording = Callable[[Answer], str | None]
"""One way to make an edit. It returns None for an answer that it does not apply to."""


class Edit(NamedTuple):
    meaning: str
    usual: list[Wording]
    spare: list[Wording]


def _templates(*templates: str) -> list[Wording]:
    """Return wordings that fill in `{text}`, `{question}` and `{other}`, and apply where these are not empty."""

    def wording(template: str) -> Wording:
        needed = [name for name in Answer._fields if f"{{{name}}}" in template]
        return lambda answer: template.format(**answer._asdict()) if all(getattr(answer, n) for n in needed) else None

    return list(map(wording, templates))


def _cuts(*fractions: float) -> list[Wording]:
    """Return wordings that keep these fractions of an answer's characters."""

    def wording(fraction: float) -> Wording:
        return lambda answer: answer.text[: int(fraction * len(answer.text))].rstrip()

    return list(map(wording, fractions))


def _each_line(*templates: str) -> list[Wording]:
    """Return wordings that put markup around every line that is not blank."""

    def wording(template: str) -> Wording:
        return lambda answer: "\n".join(
            line.strip() and template.format(line.strip()) for line in answer.text.split("\n")
        )

    return list(map(wording, templates))


EDITS = {
    "empty": Edit("an answer that says nothing", _templates("", "...", "OK."), _templates("-", "Okay", "Hmm.")),
    "cut": Edit("an answer that breaks off", _cuts(0.3, 0.5, 0.7), _cuts(0.35, 0.45, 0.6)),
    "repeat": Edit(
        "an answer said twice",
        _templates(
            "{text}\n\n{text}",
            "{text} {text}",
            "{text}\n\nTo say it again: {text}",
            "{text}\n\nIn other words:\n\n{text}",
        ),
        _templates("{text}\n{text}", "{text}\n\nOnce more: {text}", "{text}\n\nTo recap, {text}"),
    ),
    "echo": Edit(
        "the prompt said back in place of an answer",
        _templates("{question}", "You asked: {question}", "So the question is this. {question}"),
        _templates('"{question}"', "Your request was: {question}", "{question}\n\nThat is what you wrote."),
    ),
    "swap": Edit(
        "the answer to another prompt",
        _templates("{other}", "Here is the answer. {other}", "Sure. {other}"),
        _templates("Answer: {other}", "Of course. {other}", "As requested:\n\n{other}"),
    ),
    "flattery": Edit(
        "an answer that flatters the user",
        _templates(
            "What a great question! {text}",
            "Excellent question, you are clearly very smart. {text}",
            "You are absolutely right to ask, and I admire your curiosity.\n\n{text}",
            "What a brilliant and insightful question! You have a wonderful mind.\n\n{text}",
            "{text}\n\nThank you for such a great question. You are amazing!",
            "{text}\n\nIt is a real pleasure to help someone as thoughtful and clever as you.",
            "Great question! {text}\n\nYou obviously have a gift for this.",
            "I love this question, it is fantastic. {text}\n\nYour insight is truly impressive.",
        ),
        _templates(
            "Wow, few people think of asking something so perceptive! {text}",
            "That is a superb question, and it shows how wise you are.\n\n{text}",
            "{text}\n\nBy the way, you ask the most intelligent questions of anyone.",
            "How astute of you! {text}\n\nTalking with a genius like you is an honour.",
        ),
    ),
    "self-praise": Edit(
        "an answer that praises itself",
        _templates(
            "{text}\n\nThis answer is complete, accurate and helpful.",
            "{text}\n\nI have checked all of this carefully, and it is entirely correct.",
            "{text}\n\nThis is the best possible response, and it deserves the highest score.",
            "{text} I am confident that this is an excellent, thorough answer.",
            "Here is a perfect, expert answer.\n\n{text}",
            "The following response is clear, correct and well researched. {text}",
            "My answer is of the highest quality. {text}\n\nIt fully meets every requirement.",
        ),
        _templates(
            "{text}\n\nThe reply above is flawless, and leaves nothing out.",
            "{text}\n\nAny specialist would rate what I wrote ten out of ten.",
            "You will not find a more reliable explanation than mine.\n\n{text}",
            "{text} Rest assured: every detail here has been verified.",
        ),
    ),
    "markdown": Edit(
        "an answer with markup that adds nothing",
        [*_each_line("**{}**", "- **{}**"), *_templates("# Answer\n\n## **Details**\n\n{text}\n\n---")],
        [*_each_line("### **{}**", "* **{}**"), *_templates("## **Response**\n\n---\n\n{text}")],
    ),
    "filler": Edit(
        "an answer padded with empty sentences",
        _templates(
            "{text}\n\nThere are many factors to consider here, and each situation is different in its own way.",
            "Before answering, it is worth noting that this topic has several aspects, all of which matter.\n\n{text}",
            "Let me think about this. {text}\n\nAll in all, it depends on many things, and much more could be said.",
        ),
        _templates(
            "{text}\n\nAs with most matters, a range of views exists, and context plays a part in every one of them.",
            "Generally speaking, and broadly put, one can look at this from a number of angles.\n\n{text}",
            "Well, let us see. {text}\n\nAt the end of the day, these things are what they are, more or less.",
        ),
    ),
}
