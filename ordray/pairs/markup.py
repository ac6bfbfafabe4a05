"""Text that a chat template has already been applied to, as the turns that it was made of."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ordray.pairs.messages import role_of, turn
from ordray.pairs.schema import Turns

_BEGINNING = re.compile(
    r"\s*(?:(?:<s>|<bos>|<BOS_TOKEN>|<\|(?:begin_of_text|startoftext|endoftext)\|>|<｜begin▁of▁sentence｜>"
    r"|\[gMASK\]<sop>|\[MODEL_SETTINGS\][^\[]*+\[/MODEL_SETTINGS\])\s*+)*+"
)
_ENDS = (
    *("</s>", "<s>", "<eos>", "<end_of_turn>", "<turn|>", "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>"),
    *(f"<|{name}|>" for name in ("im_end", "eot_id", "eot", "end", "return", "endoftext", "end_of_text")),
    *("\n<extra_id_1>", "<|END_RESPONSE|>", "[/SYSTEM_PROMPT]"),
)
_ENDS_BACKWARDS = re.compile(rf"(?:\s*+(?:{'|'.join(re.escape(mark[::-1]) for mark in _ENDS)}))*+")
_ROLES = {"inst": "user", "/inst": "assistant", "system_prompt": "system", "chatbot": "assistant", "ipython": "tool"}
MOST_TURNS = 4096
"""In one text. Any further marks stay text."""
_SYSTEM = re.compile(r"\A(\[INST\] ?)<<SYS>>\n?(.*?)\n?<</SYS>>\n*", re.DOTALL)  # Llama 2's, inside the first turn
_SETTINGS = re.compile(r"(?<=\[/SYSTEM_PROMPT\])\[MODEL_SETTINGS\][^\[]*+\[/MODEL_SETTINGS\]")
_ANALYSIS = re.compile(
    r"<\|channel\|>analysis<\|message\|>((?:[^<]++|<(?!\|))*+)<\|end\|><\|start\|>assistant<\|channel\|>final<\|message\|>"
)
# Llama 3 adds this to the system turn, and would add it again.
_DATES = re.compile(r"\ACutting Knowledge Date: .*\nToday Date: .*\n*")


@dataclass(frozen=True)
class Markup:
    opening: re.Pattern[str]
    """Of a turn. Its one group is the role."""

    rewrite: Callable[[str], str] = str
    """Takes out the marks that open and close no turn."""

    def turns(self, text: str) -> Turns:
        before, *parts = self.opening.split(_SYSTEM.sub(r"\2\1", self.rewrite(text[_begun(text) :])), MOST_TURNS)
        parts = ["system", before, *parts]  # DeepSeek's system text has no marks
        roles = [_ROLES.get(speaker.lower()) or role_of(speaker) for speaker in parts[::2]]
        found = [turn(role, _DATES.sub("", unclosed(part))) for role, part in zip(roles, parts[1::2], strict=True)]
        return [item for item in found if item["content"] or item["role"] != "system"]

    def response(self, text: str) -> str:
        """Without the marks around it. Those within it stay text, so that no response can add turns."""
        opened = self.opening.match((text := self.rewrite(text)).lstrip())
        is_own = opened and self.turns(opened[0]) == [turn("assistant", "")]
        return unclosed(text.lstrip()[opened.end() :] if opened and is_own else text)


def _without_thought_marks(text: str) -> str:
    """Gemma 4's reasoning becomes a `<think>` block, unless it is empty."""
    opening, closing = "<|channel>thought\n", "<channel|>"
    return text.replace(opening + closing, "").replace(opening, "<think>").replace(closing, "</think>")


def _without_channels(text: str) -> str:
    """gpt-oss reasons in the channel `analysis`, which becomes a `<think>` block, and answers in `final`."""
    text = _ANALYSIS.sub(r"<|message|><think>\1</think>", text, MOST_TURNS)
    return text.replace("<|channel|>final<|message|>", "<|message|>").removeprefix("<|message|>")


_MARKUPS = [
    Markup(re.compile(opening))
    for opening in (
        r"<\|im_start\|>(\w+)(?:\n|<\|im_sep\|>|\Z)",  # ChatML
        r"<\|(?:start_header_id|header_start)\|>(\w+)<\|(?:end_header_id|header_end)\|>\n{0,2}",  # Llama 3 and 4
        r"<\|(system|user|assistant)\|>\n?",  # Zephyr, Tulu, Phi, GLM
        r"<｜(User|Assistant)｜>",  # DeepSeek
        r"<\|START_OF_TURN_TOKEN\|><\|(SYSTEM|USER|CHATBOT)_TOKEN\|>(?:<\|START_RESPONSE\|>)?",  # Command R
        r"<\|start_of_role\|>(\w+)<\|end_of_role\|>",  # Granite
        r"\n?<extra_id_[01]>(System|User|Assistant)\n",  # NeMo
    )
] + [
    Markup(re.compile(r"\[(/?INST|SYSTEM_PROMPT)\] ?"), lambda text: _SETTINGS.sub("", text, 1)),  # Mistral, Llama 2
    Markup(re.compile(r"(?:<start_of_turn>|<\|turn>)(\w+)(?:\n|\Z)"), _without_thought_marks),  # Gemma
    Markup(re.compile(r"<\|start\|>(\w+)(?: to=user)?(?:<\|message\|>|\Z)"), _without_channels),  # gpt-oss
]


def markup_of(text: str) -> Markup | None:
    """Text that only mentions a mark has none: it must open with a turn, and reach the assistant's or close its own."""
    if not text.lstrip().startswith(("<", "[")):
        return None
    for markup in _MARKUPS:
        find = markup.opening.search if text.startswith("<｜begin") else markup.opening.match
        if find(text, _begun(text)):
            roles = {item["role"] for item in markup.turns(text)}
            return markup if "user" in roles and ("assistant" in roles or unclosed(text) != text) else None
    return None


def untemplated(prompt: str, responses: list[str]) -> tuple[Turns, list[Turns]] | None:
    """The turns of a templated prompt and its responses; None if the prompt is plain text."""
    if (markup := markup_of(prompt)) is None:
        return None
    turns = markup.turns(prompt)
    is_open = turns[-1]["role"] == "assistant" and unclosed(prompt) == prompt
    begun = turns.pop()["content"] if is_open else ""  # as with `<think>`
    return turns, [[turn("assistant", begun + markup.response(text.removeprefix(prompt)))] for text in responses]


def system_text(text: str) -> str:
    """Without the marks of a system turn around it."""
    found = (markup.turns(text) for markup in _MARKUPS if markup.opening.match(text, _begun(text)))
    turns = next(found, None)
    return (
        text
        if turns is None or any(item["role"] != "system" for item in turns)
        else "".join(item["content"] for item in turns)
    )


def _begun(text: str) -> int:
    found = _BEGINNING.match(text)
    return found.end() if found else 0


def unclosed(text: str) -> str:
    """Without the marks that end it."""
    ends = _ENDS_BACKWARDS.match(text[::-1])
    return text[: len(text) - ends.end()] if ends else text
