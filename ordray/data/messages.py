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
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_KEPT_KEYS = {"tool": ("tool_call_id", "name"), "assistant": REASONING}
"""The keys with text that a message keeps besides its content, by role."""
_CONTENTS = ("content", "value", "tool_calls", "function_call")


def turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def role_of(speaker: Any) -> str:
    """Return the standard role for a speaker's name, such as `user` for `human`. Unknown names are lowercased."""
    role = cells.name(speaker).lower()
    return _ROLES.get(role, role)


def is_message(item: Any) -> bool:
    """Return whether the item is a dict with a role (`role` or `from`) and a key for content or tool calls."""
    if not isinstance(item, dict):
        return False
    return bool(item.get("role") or item.get("from")) and not item.keys().isdisjoint(_CONTENTS)


def to_turns(messages: list[Message]) -> Turns:
    """Convert messages to turns. A message whose role is a tool call becomes part of an assistant turn."""
    converted: list[Message] = []
    for message in messages:
        role = role_of(message.get("role") or message["from"])
        content = content_of(message)
        if role in _TOOL_CALL_ROLES:
            _add_tool_calls(converted, content)
            continue
        extra = _extra_keys(message, role)
        if role == "assistant" and not extra and _raw_content(message) is None:
            raise BadRow('an assistant\'s message has null for its content (an empty text is "")')
        converted.append(turn(role, content) | extra)
    return list(map(_packed, converted))


def _add_tool_calls(conversation: list[Message], content: str) -> None:
    """Add the calls in `content` to the assistant's message that ends the conversation, or as a new one."""
    calls = list(map(_tool_call, cells.objects(content)))
    if not calls:  # it is not JSON, so it stays text
        conversation.append(turn("assistant", content))
    elif conversation and conversation[-1]["role"] == "assistant":  # ms-swift gives each call of one turn a message
        conversation[-1]["tool_calls"] = conversation[-1].get("tool_calls", []) + calls
    else:
        conversation.append({"role": "assistant", "content": "", "tool_calls": calls})


def offer(cell: Any) -> Turns:
    """Return a list of the one turn that declares the tools in `cell`, or [] if the cell is empty."""
    if cells.is_empty(cell):
        return []
    tools = cells.objects(cell)
    if not tools:
        raise BadRow(
            f"its tools are {cells.shown(cell)}, not a list of JSON schemas (data.columns.tools=null ignores them)"
        )
    return [turn(TOOLS, cells.as_json(tools))]


def from_turns(turns: Turns) -> tuple[list[Message], list[Message] | None]:
    """Convert turns to the messages that transformers takes. Return them with the tools' schemas, or None."""
    if not turns or turns[0]["role"] != TOOLS:
        return list(map(_unpacked, turns)), None
    tools = cells.objects(turns[0]["content"])
    if not tools:
        raise BadRow(f"its turn of tools is {cells.shown(turns[0]['content'])}, not a list of JSON schemas")
    return list(map(_unpacked, turns[1:])), tools


def said(item: Turn) -> str:
    """Return everything in a turn as one text: its reasoning, its content and its tool calls."""
    if not item.get("more"):
        return item["content"]
    message = _unpacked(item)
    calls = [cells.as_json(call["function"]) for call in message.get("tool_calls", ())]
    reasoning = [message.get(name) for name in REASONING]
    return "\n\n".join(part for part in (*reasoning, message["content"], *calls) if part)


def _packed(message: Message) -> Turn:
    """Return the message as a turn, with any keys besides role and content as JSON under `more`.

    A content of None is recorded there too, because some chat templates treat it differently from "".
    """
    if len(message) == 2:  # only a role and a content
        return message
    more = {key: value for key, value in message.items() if key not in ("role", "content")}
    if message["content"] is None:
        more["content"] = None
    return {"role": message["role"], "content": message["content"] or "", "more": cells.as_json(more)}


def _unpacked(item: Turn) -> Message:
    """Return the message that a turn was made from, with the keys under `more` restored."""
    message = turn(item["role"], item["content"])
    if item.get("more"):
        return message | json.loads(item["more"])
    return message


def _extra_keys(message: Message, role: str) -> Message:
    """Return the keys to keep besides role and content: reasoning, tool calls, and a tool result's id and name."""
    extra: Message = {name: cells.text(message[name]) for name in _KEPT_KEYS.get(role, ()) if message.get(name)}
    calls_cell = message.get("tool_calls") or message.get("function_call")
    if cells.is_empty(calls_cell):
        return extra

    calls = cells.objects(calls_cell)
    if not calls:
        raise BadRow(f"it has {cells.shown(calls_cell)} where tool calls belong")
    extra["tool_calls"] = list(map(_tool_call, calls))
    if _raw_content(message) is None:
        extra["content"] = None
    return extra


def _tool_call(call: Message) -> Message:
    """Convert a tool call to transformers' form: nested under `function`, with a dict of arguments.

    OpenAI's form has the arguments as JSON text.
    """
    function = call.get("function")
    if not isinstance(function, dict):  # the name and the arguments are keys of the call itself
        function = {key: call[key] for key in call if key not in ("id", "type")}
    if not function.get("name"):
        raise BadRow(f"the tool call {cells.shown(call)} names no function")
    arguments: object = next((function[key] for key in _ARGUMENT_KEYS if function.get(key)), {})

    converted: Message = {}
    if call.get("id"):
        converted["id"] = cells.text(call["id"])
    converted["type"] = "function"
    converted["function"] = {"name": cells.text(function["name"]), "arguments": cells.nested(arguments, "{")}
    return converted


def content_of(message: Message) -> str:
    """Return a message's content as text, joining a list of parts. Raise BadRow for a part that is not text."""
    content = _raw_content(message)
    if isinstance(content, list):
        return "".join(map(_part_text, content))
    if isinstance(content, dict) and "type" not in content:  # a tool's result
        return cells.as_json(content)
    return _part_text(content)


def _raw_content(message: Message) -> Any:
    """Return a message's content as the file has it: under `content`, or under ShareGPT's `value`."""
    return message.get("content", message.get("value"))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return cells.text(part)
    text = part.get("text")
    if text is None and part.get("type") == "text":
        text = part.get("value")
    if text is None:
        raise BadRow(f"a message holds {cells.shown(part.get('type', part))}, and ordray reads only text")
    return cells.text(text)
