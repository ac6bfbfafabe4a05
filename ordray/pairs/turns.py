"""Texts, messages and transcripts as turns, and two conversations as a prompt with two responses."""

import json
import re
from typing import Any

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow
from ordray.pairs.schema import Turns

_ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_SPELLED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']""")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_HELPSTEER_SPEAKER = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def read(cell: Any, role: str) -> Turns:
    """A message, a list of messages, or a text that `role` said."""
    if isinstance(cell, str) and _SPELLED_MESSAGES.match(cell):
        parsed = cells.nested(cell)
        cell = parsed if isinstance(parsed, list) and all(map(_is_message, parsed)) else cell
    if not isinstance(cell, list | dict):
        return [turn(role, cells.text(cell))]
    messages = cell if isinstance(cell, list) else [cell]
    if not all(map(_is_message, messages)):
        raise BadRow(f"it has {cells.shown(cell)} where a text or messages with a role and content belong")
    return [_message(message) for message in messages] or [turn(role, "")]


def response(cell: Any) -> Turns:
    return read(cell, "assistant")


def has_system(turns: Turns) -> bool:
    return bool(turns) and turns[0]["role"] == "system"


def prompt(cell: Any) -> Turns:
    """No turns for an empty cell."""
    if is_transcript(cell):
        turns = transcript(cell)
        return turns if turns[-1]["content"].strip() else turns[:-1]
    turns = read(cell, "user")
    return turns if len(turns) > 1 or turns[0]["content"] else []


def is_transcript(cell: Any) -> bool:
    return isinstance(cell, str) and cell[:20].lstrip().startswith("Human:") and "\n\nAssistant:" in cell


def transcript(cell: Any) -> Turns:
    """Anthropic's `Human:` and `Assistant:` text."""
    if not is_transcript(cell):
        return response(cell)
    return _alternating(_SPEAKER.split(cells.text(cell))[1:])


def helpsteer_prompt(cell: Any) -> Turns:
    if isinstance(cell, str) and "<extra_id_1>" in cell:
        return _alternating(["user", *_HELPSTEER_SPEAKER.split(cells.text(cell))])
    return prompt(cell)


def divide(prompt: Turns, a: Turns, b: Turns) -> tuple[Turns, Turns, Turns]:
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
        return turns[0]["content"]
    return "\n\n".join(f"{item['role'].capitalize()}: {item['content']}" for item in turns)


def _alternating(parts: list[str]) -> Turns:
    return [turn(_role(speaker), content) for speaker, content in zip(parts[::2], parts[1::2], strict=True)]


def _role(speaker: Any) -> str:
    role = cells.name(speaker).lower()
    return _ROLES.get(role, role)


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return bool(item.get("role") or item.get("from")) and not item.keys().isdisjoint(("content", "value", "tool_calls"))


def _message(message: dict[str, Any]) -> dict[str, str]:
    content = message.get("content", message.get("value"))
    content = "".join(map(_part, content)) if isinstance(content, list) else cells.text(content)
    if calls := message.get("tool_calls"):
        try:
            content += cells.text(json.dumps(calls, ensure_ascii=False, default=str))
        except RecursionError:
            raise BadRow("its tool calls are nested too deeply") from None
    return turn(_role(message.get("role") or message["from"]), content)


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return cells.text(part)
    text = part.get("value") if part.get("type") == "text" and part.get("text") is None else part.get("text")
    if text is None:
        raise BadRow(f"a message holds {cells.shown(part.get('type', part))}, and ordray reads only text")
    return cells.text(text)
