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
        if isinstance(parsed, list) and all(map(is_message, parsed)):
            return parsed
    return cell


def read(cell: Any, role: str) -> Turns:
    """Return the turns of a message or a list of messages. Any other text becomes one turn with `role`.

    Raise BadRow for a response that is absent (null, NaN or an empty list), which is not the same as an empty one.
    """
    if role == "assistant" and (cell is None or cell == [] or cell != cell):  # only NaN differs from itself
        raise BadRow('a response is null or an empty list (an empty text is "")')
    if isinstance(cell, list):
        items = cell
        hint = ""
    elif isinstance(cell, dict):
        items = [cell]
        hint = " (a dotted name in data.columns reaches inside it)"
    else:
        return [turn(role, cells.text(cell))]

    if not items:
        return [turn(role, "")]
    if not all(map(is_message, items)):
        raise BadRow(f"it has {cells.shown(cell)} where a text or messages with a role and content belong{hint}")
    return messages.to_turns(items)


def sides(prompt: Turns, a: Any, b: Any) -> Texts:
    """Return the prompt and both responses as turns, given the prompt's turns and the cells of responses A and B.

    A text cell may hold a whole conversation, as JSON or with a chat template applied. But a plain answer may also look
    like one, so a text is read as a conversation only if the other cell is a conversation too, or is blank.
    """
    answers = [answer for answer in (_lone_answer(a), _lone_answer(b)) if answer is not None]
    if len(prompt) == 1 and len(answers) == 2:  # the prompt may have a chat template applied, which they then continue
        templated = markup.parse_templated(prompt[0]["content"], answers)
        if templated:
            prompt_turns, (response_a, response_b) = templated
            return prompt_turns, response_a, response_b

    # `divide` moves the turns that both sides open with into the prompt.
    turns_a = _conversation(a, prompt)  # None for plain text
    turns_b = _conversation(b, prompt)
    if turns_a and turns_b:
        return divide(prompt, turns_a, turns_b)
    # A blank cell confirms nothing, so a text that starts with `<` is taken as an answer with special tokens in it.
    if turns_a and _is_blank(b) and not _starts_with_tag(a):
        return divide(prompt, turns_a, read(b, "assistant"))
    if turns_b and _is_blank(a) and not _starts_with_tag(b):
        return divide(prompt, read(a, "assistant"), turns_b)
    return divide(prompt, read(a, "assistant"), read(b, "assistant"))


def _lone_answer(cell: Any) -> str | None:
    """Return the text of a cell that is a text, or one assistant message with nothing but text. Else return None."""
    if isinstance(cell, str):
        return cells.text(cell)
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if not is_message(cell):
        return None
    turns = messages.to_turns([cell])
    text = turns[0]["content"]
    return text if turns == [turn("assistant", text)] else None


def _is_blank(cell: Any) -> bool:
    return cells.text(cell).strip() in ("", "[]")


def _starts_with_tag(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith("<")


def has_system(turns: Turns) -> bool:
    return bool(turns) and turns[0]["role"] == "system"


def count_leading(turns: Turns, role: str) -> int:
    """Return the number of consecutive turns at the start that have `role`."""
    return next((index for index, item in enumerate(turns) if item["role"] != role), len(turns))


def prompt(cell: Any) -> Turns:
    """Return the turns of a prompt cell: [] if it is empty, and a transcript without its empty last turn."""
    if is_transcript(cell):
        turns = transcript(cell)
        if not turns[-1]["content"].strip():
            turns.pop()
        return turns
    turns = read(spelled(cell), "user")
    if len(turns) == 1 and not turns[0]["content"]:
        return []
    return turns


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

    A side may be a whole conversation that repeats the prompt, whose turns are then taken from the sides and not twice.
    Each response keeps at least its last turn.
    """
    opening = a[0]
    # If the prompt ends with the assistant and A opens with a turn that is new, the sides go on from the prompt.
    continues_prompt = bool(prompt) and prompt[-1]["role"] == "assistant" and opening not in prompt
    if not continues_prompt:
        if opening["role"] == "system":  # the sides repeat the whole prompt
            prompt = []
        elif opening["role"] == "user":  # they repeat all of it but the system turns
            prompt = [item for item in prompt if item["role"] == "system"]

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
    if len(text) <= characters:
        return text
    half = characters // 2
    return f"{text[:half]} […] {text[-half:]}"


def _conversation(cell: Any, prompt: Turns) -> Turns | None:
    """Return the turns in a response's cell, or None if it is a plain answer.

    The cell may be messages, their JSON or Python literal, or text with a chat template applied.
    """
    if not isinstance(cell, str):
        if isinstance(cell, list | dict):
            return read(cell, "assistant")
        return None

    parsed = spelled(cell)  # a list if the text is messages in JSON or Python syntax, else the text itself
    if isinstance(parsed, list):
        turns = messages.to_turns(parsed)
    else:
        template = markup.markup_of(cell)
        if template is None:
            return None
        turns = template.turns(cells.text(cell))

    if _is_quotation(turns, prompt):  # an answer that quotes some other conversation
        return None
    return turns


def _is_quotation(turns: Turns, prompt: Turns) -> bool:
    """Return whether the turns found in a response's text are a conversation that the answer quotes, say as JSON.

    They are if they open with a user or system turn, unless they end with an assistant turn and also continue or repeat
    the prompt.
    """
    if turns[0]["role"] not in ("user", "system"):
        return False
    if turns[-1]["role"] != "assistant":
        return True
    if not prompt or prompt[-1]["role"] != "user":  # they continue the prompt
        return False
    question = prompt[-1]["content"].strip()
    return not any(question in item["content"] for item in turns)


def _alternating(parts: list[str]) -> Turns:
    """Return the turns of a flat list of the form [speaker, text, speaker, text, ...]."""
    return [turn(messages.role_of(speaker), text) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]
