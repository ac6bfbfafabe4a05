"""Rendering a conversation with a chat template, as the text that a causal model reads."""

import datetime
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jinja2

from ordray.data import messages
from ordray.data.messages import Message
from ordray.data.types import Turns
from ordray.errors import BadRow

PLAIN_TEMPLATE = (
    "{% for message in messages %}{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% else %}{{ eos_token or '' }}{% endif %}"
)
# Some templates print today's date, and cached tokens must not depend on the day.
_DAY = datetime.datetime(2024, 7, 26)
_FIXED_CLOCK = (  # a macro, since transformers passes no function on to a template
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('%{code}', '{_DAY.strftime('%' + code)}')" for code in ("-d", "-m", *"YymdebBaAHIMSpFjZz"))
    + " }}{% endmacro %}{{ '' }}"
)
_THINK_TAG = re.compile(r"</?think>")


class Chat(NamedTuple):
    """A prompt and its responses, as a chat template takes them."""

    tools: list[Message] | None
    prompt: list[Message]
    responses: list[list[Message]]


def ensure_chat_template(tokenizer: Any, template: str) -> None:
    """Give the tokenizer this chat template if it has none. An export keeps it, so others get the same tokens."""
    if not tokenizer.chat_template:
        adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        tokenizer.chat_template = ("{{ bos_token }}" if adds_bos else "") + template


def chat_of(tokenizer: Any, prompt: Turns, responses: Sequence[Turns]) -> Chat:
    """Convert stored turns to chat messages and tools. An empty prompt becomes one empty user message."""
    if str(tokenizer.chat_template).endswith(PLAIN_TEMPLATE):  # it reads only roles and contents
        flat = [[messages.turn(item["role"], messages.said(item)) for item in side] for side in (prompt, *responses)]
        return Chat(None, flat[0] or [messages.turn("user", "")], flat[1:])
    history, tools = messages.from_turns(prompt)
    return Chat(tools, history or [messages.turn("user", "")], [messages.from_turns(side)[0] for side in responses])


def render(tokenizer: Any, chat: Chat) -> list[str]:
    """Return the text of the generation prompt, followed by the text of the whole conversation with each response.

    Raises `BadRow` if the template fails.
    """
    try:
        try:
            return _apply_template(tokenizer, chat.tools, chat.prompt, chat.responses)
        except jinja2.UndefinedError:  # a turn that only calls a tool may have no content, which many templates expect
            prompt, *sides = (
                [turn | {"content": _content(turn)} for turn in side] for side in (chat.prompt, *chat.responses)
            )
            return _apply_template(tokenizer, chat.tools, prompt, sides)
    except Exception as error:  # a template is a program, and may fail in any way
        reason = " ".join(str(error).split()).rstrip(".")
        raise BadRow(f"the chat template of {tokenizer.name_or_path} refuses it ({reason})") from None


def _apply_template(
    tokenizer: Any, tools: list[Message] | None, prompt: list[Message], sides: list[list[Message]]
) -> list[str]:
    """Render the generation prompt and then each whole conversation, with a fixed date in place of today's."""
    template = tokenizer.get_chat_template(tools=tools)
    options: dict[str, object] = {"tools": tools, "tokenize": False, "date_string": f"{_DAY:%d %b %Y}"}
    options["chat_template"] = _FIXED_CLOCK + template if "strftime_now" in template else template
    whole = tokenizer.apply_chat_template([prompt + side for side in sides], **options)
    return [tokenizer.apply_chat_template(prompt, add_generation_prompt=True, **options), *whole]


def loses_text(chat: Chat, rendered: list[str]) -> bool:
    """Return whether the output of `render` lacks some text or tool name of the chat.

    A template may drop the reasoning of the prompt's turns, as it does at inference.
    """
    required = [*_tool_names(chat.tools), *(text for message in chat.prompt for text in _final_texts(message))]
    for side, whole in zip(chat.responses, rendered[1:], strict=True):
        answered = (text for message in side for text in _all_texts(message))
        rest = whole.removeprefix(rendered[0])
        if not all(_contains(whole, text) for text in required) or not all(_contains(rest, text) for text in answered):
            return True
    return False


def _content(message: Message) -> str:
    return message["content"] or ""


def _tool_names(tools: list[Message] | None) -> Iterator[str]:
    for tool in tools or ():
        yield str((tool["function"] if isinstance(tool.get("function"), dict) else tool).get("name", ""))


def _final_texts(message: Message) -> list[str]:
    """Return the message's content after its last think tag, and the names of the tools that it calls."""
    return [_THINK_TAG.split(_content(message))[-1], *_tool_names(message.get("tool_calls"))]


def _all_texts(message: Message) -> list[str]:
    """Return the message's reasoning, its content split at think tags, and the names of the tools that it calls."""
    reasoning = [message.get(name, "") for name in messages.REASONING]
    return [*reasoning, *_THINK_TAG.split(_content(message)), *_tool_names(message.get("tool_calls"))]


def _contains(rendered: str, text: str) -> bool:
    """Return whether `text` is in `rendered`, allowing for templates that trim texts or write tool results as JSON."""
    return text.strip() in rendered or json.dumps(text.strip(), ensure_ascii=False)[1:-1] in rendered
