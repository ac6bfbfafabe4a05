"""Parsing of text that a chat template has already been applied to, back into the turns that it was made of."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ordray.data.messages import role_of, turn
from ordray.data.types import Turns

_START_TOKENS = re.compile(
    r"\s*(?:(?:<s>|<bos>|<BOS_TOKEN>|<\|(?:begin_of_text|startoftext|endoftext)\|>|<｜begin▁of▁sentence｜>"
    r"|\[gMASK\]<sop>|\[MODEL_SETTINGS\][^\[]*+\[/MODEL_SETTINGS\])\s*+)*+"
)
_END_TOKENS = (
    *("</s>", "<s>", "<eos>", "<end_of_turn>", "<turn|>", "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>"),
    *(f"<|{name}|>" for name in ("im_end", "eot_id", "eot", "end", "return", "endoftext", "end_of_text")),
    *("\n<extra_id_1>", "<|END_RESPONSE|>", "[/SYSTEM_PROMPT]"),
)
_REVERSED_END_TOKENS = re.compile(rf"(?:\s*+(?:{'|'.join(re.escape(token[::-1]) for token in _END_TOKENS)}))*+")
_ROLES = {"inst": "user", "/inst": "assistant", "system_prompt": "system", "chatbot": "assistant", "ipython": "tool"}
MAX_TURNS = 4096
"""Limit on the number of turns that one text is split into. Special tokens beyond it stay plain text."""
_SYSTEM = re.compile(r"\A(\[INST\] ?)<<SYS>>\n?(.*?)\n?<</SYS>>\n*", re.DOTALL)  # Llama 2's, inside the first turn
_SETTINGS = re.compile(r"(?<=\[/SYSTEM_PROMPT\])\[MODEL_SETTINGS\][^\[]*+\[/MODEL_SETTINGS\]")
_ANALYSIS = re.compile(
    r"<\|channel\|>analysis<\|message\|>((?:[^<]++|<(?!\|))*+)<\|end\|><\|start\|>assistant<\|channel\|>final<\|message\|>"
)
# Llama 3 adds this to the system turn, and would add it again.
_DATES = re.compile(r"\ACutting Knowledge Date: .*\nToday Date: .*\n*")


@dataclass(frozen=True)
class Markup:
    """The special tokens that one family of chat templates puts around turns."""

    opening: re.Pattern[str]
    """Pattern of the special tokens that open a turn. Its one group is the role."""

    rewrite: Callable[[str], str] = str
    """Function that removes or replaces the special tokens that neither open nor close a turn."""

    def turns(self, text: str) -> Turns:
        """Split templated text into turns, without their special tokens. Empty system turns are dropped."""
        text = self.rewrite(text[_content_start(text) :])
        text = _SYSTEM.sub(r"\2\1", text)  # move Llama 2's system text in front of the first turn
        before, *parts = self.opening.split(text, MAX_TURNS)
        speakers = ["system", *parts[::2]]  # DeepSeek's system text has no special tokens
        contents = [before, *parts[1::2]]

        turns = []
        for speaker, content in zip(speakers, contents, strict=True):
            role = _role(speaker)
            content = _DATES.sub("", strip_end_tokens(content))
            if content or role != "system":
                turns.append(turn(role, content))
        return turns

    def unclosed_answer(self, text: str) -> str | None:
        """Return all that follows the assistant's first opening, if its turn is closed only at the end of the text.

        Any turns in it are then the response's own writing, since the template would have closed the turn before them.
        """
        text = self.rewrite(text)
        openings = self.opening.finditer(text)
        first = next(opening for opening in openings if _role(opening[1]) == "assistant")
        second = next(openings)
        is_closed_before = _ends_in_token(text[first.end() : second.start()]) or second[0].startswith(_END_TOKENS)
        if is_closed_before or not _ends_in_token(text):
            return None
        return strip_end_tokens(text[first.end() :])

    def response(self, text: str) -> str:
        """Return a response without the special tokens that open and close its turn.

        Special tokens inside it stay plain text, so that no response can add turns.
        """
        text = self.rewrite(text)
        opened = self.opening.match(text.lstrip())
        if opened and self.turns(opened[0]) == [turn("assistant", "")]:
            text = text.lstrip()[opened.end() :]
        return strip_end_tokens(text)


def _role(speaker: str) -> str:
    return _ROLES.get(speaker.lower()) or role_of(speaker)


def _without_thought_tokens(text: str) -> str:
    """Rewrite Gemma 4's reasoning channel as a `<think>` block, or remove it if it is empty."""
    opening = "<|channel>thought\n"
    closing = "<channel|>"
    return text.replace(opening + closing, "").replace(opening, "<think>").replace(closing, "</think>")


def _without_channels(text: str) -> str:
    """Rewrite gpt-oss's `analysis` channel (its reasoning) as a `<think>` block before its `final` answer."""
    text = _ANALYSIS.sub(r"<|message|><think>\1</think>", text, MAX_TURNS)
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
    Markup(re.compile(r"(?:<start_of_turn>|<\|turn>)(\w+)(?:\n|\Z)"), _without_thought_tokens),  # Gemma
    Markup(re.compile(r"<\|start\|>(\w+)(?: to=user)?(?:<\|message\|>|\Z)"), _without_channels),  # gpt-oss
]


def markup_of(text: str) -> Markup | None:
    """Return the markup of the chat template that produced `text`, or None if it is plain text.

    Mentioning a special token is not enough. The text must open with a turn, have a user turn, and either reach an
    assistant turn or end with a closing token.
    """
    if not text.lstrip().startswith(("<", "[")):
        return None
    markup = _opening_markup(text)
    if markup is None:
        return None
    roles = {item["role"] for item in markup.turns(text)}
    if "user" in roles and ("assistant" in roles or _ends_in_token(text)):
        return markup
    return None


def _opening_markup(text: str) -> Markup | None:
    """Return the first markup that opens a turn at the start of the text."""
    start = _content_start(text)
    if text.startswith("<｜begin"):  # DeepSeek's first turn may come after a system text without special tokens
        return next((markup for markup in _MARKUPS if markup.opening.search(text, start)), None)
    return next((markup for markup in _MARKUPS if markup.opening.match(text, start)), None)


def parse_templated(prompt: str, responses: list[str]) -> tuple[Turns, list[Turns]] | None:
    """Return the turns of a templated prompt and of each response, or None if the prompt is plain text."""
    markup = markup_of(prompt)
    if markup is None:
        return None
    prompt_turns = markup.turns(prompt)
    prefill = ""
    if prompt_turns[-1]["role"] == "assistant" and not _ends_in_token(prompt):
        prefill = prompt_turns.pop()["content"]  # an open turn is the start of the response, such as `<think>`
    answers = [prefill + markup.response(text.removeprefix(prompt)) for text in responses]
    return prompt_turns, [[turn("assistant", answer)] for answer in answers]


def system_text(text: str) -> str:
    """Return a system prompt without the special tokens of a system turn. Return any other text unchanged."""
    start = _content_start(text)
    markup = next((markup for markup in _MARKUPS if markup.opening.match(text, start)), None)
    if markup is None:
        return text
    turns = markup.turns(text)
    if any(item["role"] != "system" for item in turns):
        return text
    return "".join(item["content"] for item in turns)


def _content_start(text: str) -> int:
    """Return the index at which the text starts, after leading whitespace and beginning-of-sequence tokens."""
    match = _START_TOKENS.match(text)
    return match.end() if match else 0


def strip_end_tokens(text: str) -> str:
    """Return the text without its trailing end-of-turn and end-of-sequence tokens."""
    ends = _REVERSED_END_TOKENS.match(text[::-1])
    if not ends:
        return text
    return text[: len(text) - ends.end()]


def _ends_in_token(text: str) -> bool:
    return strip_end_tokens(text) != text
