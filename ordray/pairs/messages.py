"""One message as a turn, with its tool calls and reasoning, and turns as the messages that transformers takes."""

import json
from typing import Any

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow
from ordray.pairs.schema import Turn, Turns

Message = dict[str, Any]

TOOLS = "tools"
"""The role of a prompt's first turn, if that holds the JSON of the tools on offer."""
REASONING = ("reasoning_content", "reasoning", "thinking", "tool_plan")
"""Chat templates differ in which of these they read, so each keeps its name."""

_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_CALLERS = ("function_call", "tool_call")
_CONTENTS = ("content", "value", "tool_calls", "function_call")


def turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def role_of(speaker: Any) -> str:
    role = cells.name(speaker).lower()
    return _ROLES.get(role, role)


def is_message(item: Any) -> bool:
    return (
        isinstance(item, dict) and bool(item.get("role") or item.get("from")) and not item.keys().isdisjoint(_CONTENTS)
    )


def to_turns(messages: list[Message]) -> Turns:
    read: list[Message] = []
    for message in messages:
        role, content = role_of(message.get("role") or message["from"]), content_of(message)
        if role not in _CALLERS:
            read.append(turn(role, content) | _more(message, role))
        elif not (calls := cells.objects(content)):
            read.append(turn("assistant", content))
        elif read and read[-1]["role"] == "assistant":  # ms-swift gives each call of one turn a message
            read[-1]["tool_calls"] = [*read[-1].get("tool_calls", ()), *map(_call, calls)]
        else:
            read.append({**turn("assistant", ""), "tool_calls": list(map(_call, calls))})
    return [message if len(message) == 2 else _packed(**message) for message in read]


def offer(cell: Any) -> Turns:
    """The turn that offers these tools, or none for an empty cell."""
    if cells.is_empty(cell):
        return []
    if not (tools := cells.objects(cell)):
        raise BadRow(
            f"its tools are {cells.shown(cell)}, not a list of JSON schemas (data.columns.tools=null ignores them)"
        )
    return [turn(TOOLS, cells.as_json(tools))]


def from_turns(turns: Turns) -> tuple[list[Message], list[Message] | None]:
    """The messages, and the tools on offer."""
    has_tools = bool(turns) and turns[0]["role"] == TOOLS
    if has_tools and not cells.objects(turns[0]["content"]):
        raise BadRow(f"its turn of tools is {cells.shown(turns[0]['content'])}, not a list of JSON schemas")
    return list(map(_unpacked, turns[has_tools:])), cells.objects(turns[0]["content"]) if has_tools else None


def said(item: Turn) -> str:
    """All of a turn as one text: its reasoning, its content and its calls."""
    if not item.get("more"):
        return item["content"]
    message = _unpacked(item)
    calls = [cells.as_json(call["function"]) for call in message.get("tool_calls", ())]
    return "\n\n".join(filter(None, [*map(message.get, REASONING), message["content"], *calls]))


def _packed(role: str, content: str | None, **more: Any) -> Turn:
    """Some templates tell no content from an empty one."""
    return turn(role, content or "") | {"more": cells.as_json(more | ({"content": None} if content is None else {}))}


def _unpacked(item: Turn) -> Message:
    return turn(item["role"], item["content"]) | (json.loads(item["more"]) if item.get("more") else {})


def _more(message: Message, role: str) -> Message:
    names = ("tool_call_id", "name") if role == "tool" else REASONING if role == "assistant" else ()
    more: Message = {name: cells.text(message[name]) for name in names if message.get(name)}
    if not cells.is_empty(listed := message.get("tool_calls") or message.get("function_call")):
        if not (calls := cells.objects(listed)):
            raise BadRow(f"it has {cells.shown(listed)} where tool calls belong")
        more["tool_calls"] = list(map(_call, calls))
        more |= {"content": None} if message.get("content", message.get("value")) is None else {}
    return more


def _call(call: Message) -> Message:
    """transformers nests a call under `function`, and has as an object the arguments that OpenAI has as text."""
    nested = isinstance(call.get("function"), dict)
    function = call["function"] if nested else {key: call[key] for key in call if key not in ("id", "type")}
    if not function.get("name"):
        raise BadRow(f"the tool call {cells.shown(call)} names no function")
    arguments: object = next(filter(None, map(function.get, ("arguments", "parameters", "args", "input"))), {})
    parsed = cells.nested(arguments, "{")
    named = {"id": cells.text(call["id"])} if call.get("id") else {}
    return named | {"type": "function", "function": {"name": cells.text(function["name"]), "arguments": parsed}}


def content_of(message: Message) -> str:
    content = message.get("content", message.get("value"))
    if isinstance(content, dict) and "type" not in content:  # a tool's result
        return cells.as_json(content)
    return "".join(map(_part, content)) if isinstance(content, list) else _part(content)


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return cells.text(part)
    text = part.get("value") if part.get("type") == "text" and part.get("text") is None else part.get("text")
    if text is None:
        raise BadRow(f"a message holds {cells.shown(part.get('type', part))}, and ordray reads only text")
    return cells.text(text)
