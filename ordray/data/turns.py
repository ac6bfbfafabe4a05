"""Reading of texts, messages and transcripts as turns, and of two conversations as a prompt with two responses."""

import re
from typing import Any

from ordray.data import cells, markup, messages
from ordray.data.messages import is_message, turn
from ordray.data.types import Texts, Turns
from ordray.errors import BadRow

_SERIALIZED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']""")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_HELPSTEER_SPEAKER = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")


def spelled(cell: Any) -> Any:
    """Parse a text that holds a list of messages as JSON or as a Python literal. Return other cells as is."""
    if isinstance(cell, str) and _SERIALIZED_MESSAGES.match(cell):
        parsed = cells.nested(cell)
        return parsed if isinstance(parsed, list) and all(map(is_message, parsed)) else cell
    return cell


def read(cell: Any, role: str) -> Turns:
    """Return the turns of a message or a list of messages. Any other text becomes one turn with `role`.

    Raise BadRow for a response that is absent (null, NaN or an empty list), which is not the same as an empty one.
    """
    if role == "assistant" and (cell is None or cell == [] or cell != cell):
        raise BadRow('a response is null or an empty list (an empty text is "")')
    if not isinstance(cell, list | dict):
        return [turn(role, cells.text(cell))]
    items = cell if isinstance(cell, list) else [cell]
    if not all(map(is_message, items)):
        hint = " (a dotted name in data.columns reaches inside it)" if isinstance(cell, dict) else ""
        raise BadRow(f"it has {cells.shown(cell)} where a text or messages with a role and content belong{hint}")
    return messages.to_turns(items) or [turn(role, "")]


def sides(prompt: Turns, a: Any, b: Any) -> Texts:
    """Return the prompt and both responses as turns, given the prompt's turns and the cells of the responses.

    A text cell is parsed as messages or as templated turns only if both cells have such a form. Beside an empty cell,
    one is enough, unless it is templated text that starts with `<`.
    """
    are_texts = len(prompt) == 1 and isinstance(a, str) and isinstance(b, str)
    if are_texts and (templated := markup.parse_templated(prompt[0]["content"], [cells.text(a), cells.text(b)])):
        return templated[0], templated[1][0], templated[1][1]
    parsed = [_conversation(cell, prompt) for cell in (a, b)]
    is_marked_up = any(isinstance(cell, str) and cell.lstrip().startswith("<") for cell in (a, b))
    are_empty = [
        cells.text(cell).strip() in ("", "[]") for cell, turns in zip((a, b), parsed, strict=True) if not turns
    ]
    if not are_empty or (all(are_empty) and not is_marked_up):
        return divide(prompt, parsed[0] or read(a, "assistant"), parsed[1] or read(b, "assistant"))
    return divide(prompt, read(a, "assistant"), read(b, "assistant"))


def has_system(turns: Turns) -> bool:
    return bool(turns) and turns[0]["role"] == "system"


def count_leading(turns: Turns, role: str) -> int:
    """Return the number of consecutive turns at the start that have `role`."""
    return next((index for index, item in enumerate(turns) if item["role"] != role), len(turns))


def prompt(cell: Any) -> Turns:
    """Return the turns of a prompt cell: [] if it is empty, and a transcript without its empty last turn."""
    if is_transcript(cell):
        turns = transcript(cell)
        return turns if turns[-1]["content"].strip() else turns[:-1]
    turns = read(spelled(cell), "user")
    return turns if len(turns) > 1 or turns[0]["content"] else []


def is_transcript(cell: Any) -> bool:
    """Return whether the cell is text in Anthropic's `Human: ... Assistant: ...` format."""
    return isinstance(cell, str) and cell[:20].lstrip().startswith("Human:") and "\n\nAssistant:" in cell


def transcript(cell: Any) -> Turns:
    """Return the turns of Anthropic's `Human: ... Assistant: ...` text. Any other cell is read as a response."""
    if not is_transcript(cell):
        return read(spelled(cell), "assistant")
    return _alternating(_SPEAKER.split(cells.text(cell), markup.MAX_TURNS)[1:])


def helpsteer_prompt(cell: Any) -> Any:
    """Split a HelpSteer prompt, with `<extra_id_1>` before all turns but the first. Return other cells as is."""
    if isinstance(cell, str) and "<extra_id_1>" in cell and not markup.markup_of(cell):
        return _alternating(["user", *_HELPSTEER_SPEAKER.split(cells.text(cell))])
    return cell


def divide(prompt: Turns, a: Turns, b: Turns) -> Texts:
    """Return the prompt with the leading turns that A and B have in common, and then the rest of A and of B.

    Each response keeps at least its last turn.
    """
    continues = prompt and prompt[-1]["role"] == "assistant" and a[0] not in prompt
    if a[0]["role"] in ("user", "system") and not continues:
        # The sides are whole conversations, which repeat the prompt but perhaps not its system turn.
        prompt = [item for item in prompt if item["role"] == "system" and a[0]["role"] != "system"]
    shared = 0
    while shared < min(len(a), len(b)) - 1 and a[shared] == b[shared]:
        shared += 1
    return prompt + a[:shared], a[shared:], b[shared:]


def plain(turns: Turns) -> str:
    """Return the turns as one text, for an encoder or for people to read. A lone turn gets no role prefix."""
    if len(turns) == 1:
        return messages.said(turns[0])
    return "\n\n".join(f"{item['role'].capitalize()}: {messages.said(item)}" for item in turns)


def shortened(text: str, characters: int = 600) -> str:
    """Return the text with its middle cut out, if it is longer than `characters`."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]} […] {text[-half:]}"


def _conversation(cell: Any, prompt: Turns) -> Turns | None:
    """Return the turns in a response cell, or None if the cell is plain text.

    An answer may itself quote a conversation, say as JSON. So a text that opens with a user or system turn counts only
    if it ends with an assistant turn, and continues or repeats the prompt.
    """
    if not isinstance(cell, str):
        return read(cell, "assistant") if isinstance(cell, list | dict) else None
    if (parsed := spelled(cell)) is not cell:
        turns = messages.to_turns(parsed)
    elif template := markup.markup_of(cell):
        turns = template.turns(cells.text(cell))
    else:
        return None
    if turns[0]["role"] not in ("user", "system"):
        return turns
    continues = not prompt or prompt[-1]["role"] != "user"
    repeats = not continues and any(prompt[-1]["content"].strip() in item["content"] for item in turns)
    return turns if (continues or repeats) and turns[-1]["role"] == "assistant" else None


def _alternating(parts: list[str]) -> Turns:
    """Return the turns of a flat list of the form [speaker, text, speaker, text, ...]."""
    return [turn(messages.role_of(speaker), text) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]
