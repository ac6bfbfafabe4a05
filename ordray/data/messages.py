"""Conversion between chat messages, with their tool calls and reasoning, and the turns that ordray stores."""

import json
from typing import Any

from ordray.data import cells
from ordray.data.types import Turn, Turns
from ordray.errors import BadRow

Message = dict[str, Any]

TOOLS = "tools"
"""Role of a prompt's first turn when that turn holds the JSON schemas of the available tools."""
REASONING = ("reasoning_content", "reasoning", "thinking", "tool_plan")
"""Keys under which a message may hold reasoning. Chat templates differ in which they read, so each keeps its name."""

_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_TOOL_CALL_ROLES = ("function_call", "tool_call")
_CONTENTS = ("content", "value", "tool_calls", "function_call")


def turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def role_of(speaker: Any) -> str:
    """Return the standard role for a speaker's name, such as `user` for `human`. Unknown names are lowercased."""
    role = cells.name(speaker).lower()
    return _ROLES.get(role, role)


def is_message(item: Any) -> bool:
    """Return whether the item is a dict with a role (`role` or `from`) and a key for content or tool calls."""
    return (
        isinstance(item, dict) and bool(item.get("role") or item.get("from")) and not item.keys().isdisjoint(_CONTENTS)
    )


def to_turns(messages: list[Message]) -> Turns:
    """Convert messages to turns. A message whose role is a tool call becomes part of an assistant turn."""
    converted: list[Message] = []
    for message in messages:
        role, content = role_of(message.get("role") or message["from"]), content_of(message)
        if role not in _TOOL_CALL_ROLES:
            extra = _extra_keys(message, role)
            if role == "assistant" and not extra and message.get("content", message.get("value")) is None:
                raise BadRow('an assistant\'s message has null for its content (an empty text is "")')
            converted.append(turn(role, content) | extra)
        elif not (calls := cells.objects(content)):
            converted.append(turn("assistant", content))
        elif converted and converted[-1]["role"] == "assistant":  # ms-swift gives each call of one turn a message
            converted[-1]["tool_calls"] = [*converted[-1].get("tool_calls", ()), *map(_tool_call, calls)]
        else:
            converted.append({**turn("assistant", ""), "tool_calls": list(map(_tool_call, calls))})
    return [message if len(message) == 2 else _packed(**message) for message in converted]


def offer(cell: Any) -> Turns:
    """Return a list of the one turn that declares the tools in `cell`, or [] if the cell is empty."""
    if cells.is_empty(cell):
        return []
    if not (tools := cells.objects(cell)):
        raise BadRow(
            f"its tools are {cells.shown(cell)}, not a list of JSON schemas (data.columns.tools=null ignores them)"
        )
    return [turn(TOOLS, cells.as_json(tools))]


def from_turns(turns: Turns) -> tuple[list[Message], list[Message] | None]:
    """Convert turns to the messages that transformers takes. Return them with the tools' schemas, or None."""
    has_tools = bool(turns) and turns[0]["role"] == TOOLS
    if has_tools and not cells.objects(turns[0]["content"]):
        raise BadRow(f"its turn of tools is {cells.shown(turns[0]['content'])}, not a list of JSON schemas")
    tools = cells.objects(turns[0]["content"]) if has_tools else None
    return list(map(_unpacked, turns[1:] if has_tools else turns)), tools


def said(item: Turn) -> str:
    """Return everything in a turn as one text: its reasoning, its content and its tool calls."""
    if not item.get("more"):
        return item["content"]
    message = _unpacked(item)
    calls = [cells.as_json(call["function"]) for call in message.get("tool_calls", ())]
    return "\n\n".join(filter(None, [*map(message.get, REASONING), message["content"], *calls]))


def _packed(role: str, content: str | None, **more: Any) -> Turn:
    """Return a turn with the message's other keys as JSON under `more`.

    A content of None is recorded there too, because some chat templates treat it differently from "".
    """
    return turn(role, content or "") | {"more": cells.as_json(more | ({"content": None} if content is None else {}))}


def _unpacked(item: Turn) -> Message:
    """Return the message that a turn was made from, with the keys under `more` restored."""
    return turn(item["role"], item["content"]) | (json.loads(item["more"]) if item.get("more") else {})


def _extra_keys(message: Message, role: str) -> Message:
    """Return the keys to keep besides role and content: reasoning, tool calls, and a tool result's id and name."""
    names = ("tool_call_id", "name") if role == "tool" else REASONING if role == "assistant" else ()
    more: Message = {name: cells.text(message[name]) for name in names if message.get(name)}
    if not cells.is_empty(calls_cell := message.get("tool_calls") or message.get("function_call")):
        if not (calls := cells.objects(calls_cell)):
            raise BadRow(f"it has {cells.shown(calls_cell)} where tool calls belong")
        more["tool_calls"] = list(map(_tool_call, calls))
        more |= {"content": None} if message.get("content", message.get("value")) is None else {}
    return more


def _tool_call(call: Message) -> Message:
    """Convert a tool call to transformers' form: nested under `function`, with a dict of arguments.

    OpenAI's form has the arguments as JSON text.
    """
    is_nested = isinstance(call.get("function"), dict)
    function = call["function"] if is_nested else {key: call[key] for key in call if key not in ("id", "type")}
    if not function.get("name"):
        raise BadRow(f"the tool call {cells.shown(call)} names no function")
    arguments: object = next(filter(None, map(function.get, ("arguments", "parameters", "args", "input"))), {})
    parsed = cells.nested(arguments, "{")
    call_id = {"id": cells.text(call["id"])} if call.get("id") else {}
    return call_id | {"type": "function", "function": {"name": cells.text(function["name"]), "arguments": parsed}}


def content_of(message: Message) -> str:
    """Return a message's content as text, joining a list of parts. Raise BadRow for a part that is not text."""
    content = message.get("content", message.get("value"))
    if isinstance(content, dict) and "type" not in content:  # a tool's result
        return cells.as_json(content)
    return "".join(map(_part_text, content)) if isinstance(content, list) else _part_text(content)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return cells.text(part)
    text = part.get("value") if part.get("type") == "text" and part.get("text") is None else part.get("text")
    if text is None:
        raise BadRow(f"a message holds {cells.shown(part.get('type', part))}, and ordray reads only text")
    return cells.text(text)
