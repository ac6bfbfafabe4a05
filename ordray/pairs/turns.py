"""Texts, messages and transcripts as turns, and two conversations as a prompt with two responses."""

import re
from typing import Any

from ordray.pairs import cells, markup, messages
from ordray.pairs.formats.source import BadRow
from ordray.pairs.messages import is_message, turn
from ordray.pairs.schema import Texts, Turn, Turns

_SPELLED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']""")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_HELPSTEER_SPEAKER = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")


class Verbatim(list[Turn]):
    """A cell whose turns are known already."""


def spelled(cell: Any) -> Any:
    """The messages that a text spells as JSON or as Python; any other cell as it is."""
    if isinstance(cell, str) and _SPELLED_MESSAGES.match(cell):
        parsed = cells.nested(cell)
        return parsed if isinstance(parsed, list) and all(map(is_message, parsed)) else cell
    return cell


def read(cell: Any, role: str) -> Turns:
    """A message, a list of messages, or a text that `role` said."""
    if not isinstance(cell, list | dict):
        return [turn(role, cells.text(cell))]
    if isinstance(cell, Verbatim):
        return list(cell)
    listed = cell if isinstance(cell, list) else [cell]
    if not all(map(is_message, listed)):
        hint = " (a dotted name in data.columns reaches inside it)" * isinstance(cell, dict)
        raise BadRow(f"it has {cells.shown(cell)} where a text or messages with a role and content belong{hint}")
    return messages.to_turns(listed) or [turn(role, "")]


def sides(prompt: Turns, a: Any, b: Any) -> Texts:
    """From the cells of two responses. A text is taken for messages or marked-up turns only if both show it."""
    are_texts = len(prompt) == 1 and isinstance(a, str) and isinstance(b, str) and not isinstance(prompt, Verbatim)
    if are_texts and (found := markup.untemplated(prompt[0]["content"], [cells.text(a), cells.text(b)])):
        return found[0], found[1][0], found[1][1]
    whole = [_conversation(cell, prompt) for cell in (a, b)]
    is_marked_up = any(isinstance(cell, str) and cell.lstrip().startswith("<") for cell in (a, b))
    are_empty = [
        cells.text(cell).strip() in ("", "[]") for cell, listed in zip((a, b), whole, strict=True) if not listed
    ]
    if not are_empty or (all(are_empty) and not is_marked_up):
        return divide(prompt, whole[0] or read(a, "assistant"), whole[1] or read(b, "assistant"))
    return divide(prompt, read(a, "assistant"), read(b, "assistant"))


def has_system(turns: Turns) -> bool:
    return bool(turns) and turns[0]["role"] == "system"


def count_leading(turns: Turns, role: str) -> int:
    return next((place for place, item in enumerate(turns) if item["role"] != role), len(turns))


def prompt(cell: Any) -> Turns:
    """No turns for an empty cell."""
    if is_transcript(cell):
        turns = transcript(cell)
        return turns if turns[-1]["content"].strip() else turns[:-1]
    if isinstance(cell, Verbatim):
        return cell
    turns = read(spelled(cell), "user")
    return turns if len(turns) > 1 or turns[0]["content"] else []


def is_transcript(cell: Any) -> bool:
    return isinstance(cell, str) and cell[:20].lstrip().startswith("Human:") and "\n\nAssistant:" in cell


def transcript(cell: Any) -> Turns:
    """Anthropic's `Human:` and `Assistant:` text."""
    if not is_transcript(cell):
        return read(spelled(cell), "assistant")
    return _alternating(_SPEAKER.split(cells.text(cell), markup.MOST_TURNS)[1:])


def helpsteer_prompt(cell: Any) -> Any:
    """The turns of a prompt that has its marks, but none before the first turn; any other cell as it is."""
    if isinstance(cell, str) and "<extra_id_1>" in cell and not markup.markup_of(cell):
        return _alternating(["user", *_HELPSTEER_SPEAKER.split(cells.text(cell))])
    return cell


def divide(prompt: Turns, a: Turns, b: Turns) -> Texts:
    """The turns that both sides share, and the rest of each. A side keeps at least its last turn."""
    continues = prompt and prompt[-1]["role"] == "assistant" and a[0] not in prompt
    if a[0]["role"] in ("user", "system") and not continues:
        # The sides are whole conversations, which repeat the prompt but perhaps not its system turn.
        prompt = [item for item in prompt if item["role"] == "system" != a[0]["role"]]
    shared = 0
    while shared < min(len(a), len(b)) - 1 and a[shared] == b[shared]:
        shared += 1
    return prompt + a[:shared], a[shared:], b[shared:]


def plain(turns: Turns) -> str:
    """As one text, for an encoder or for people to read."""
    if len(turns) == 1:
        return messages.said(turns[0])
    return "\n\n".join(f"{item['role'].capitalize()}: {messages.said(item)}" for item in turns)


def shortened(text: str, characters: int = 600) -> str:
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]} […] {text[-half:]}"


def _conversation(cell: Any, prompt: Turns) -> Turns | None:
    """The turns that a cell holds or spells, unless it is a text: an answer may well show some JSON."""
    if not isinstance(cell, str):
        return read(cell, "assistant") if isinstance(cell, list | dict) else None
    if (listed := spelled(cell)) is not cell:
        turns = messages.to_turns(listed)
    elif found := markup.markup_of(cell):
        turns = found.turns(cells.text(cell))
    else:
        return None
    if turns[0]["role"] not in ("user", "system"):
        return turns
    goes_on = not prompt or prompt[-1]["role"] != "user"
    repeats = not goes_on and any(prompt[-1]["content"].strip() in item["content"] for item in turns)
    return turns if (goes_on or repeats) and turns[-1]["role"] == "assistant" else None


def _alternating(parts: list[str]) -> Turns:
    return [turn(messages.role_of(speaker), text) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]
