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

_PLAIN_TURNS = (
    "{% for message in messages %}{% if not loop.first %}{{ '\\n\\n' }}{% endif %}{{ message['role'] | capitalize }}: "
)
"""How every plain template begins. Such a template reads only roles and contents."""
# No special token opens a turn here, so a response's line that looks like the start of one is marked as a quotation.
_QUOTE_TURNS = "".join(
    f" | replace('\\n{role}:', '\\n> {role}:')" for role in ("User", "Assistant", "System", "Tool", "Tools")
)
PLAIN_TEMPLATE = (
    _PLAIN_TURNS + "{% if message['role'] == 'assistant' %}{{ message['content']" + _QUOTE_TURNS + " }}"
    "{% else %}{{ message['content'] }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% else %}{{ eos_token or '' }}{% endif %}"
)
# Some templates print today's date, and cached tokens must not depend on the day.
_DAY = datetime.datetime(2024, 7, 26)
_FIXED_CLOCK = (  # a macro, since transformers passes no function on to a template
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('%{code}', '{_DAY.strftime('%' + code)}')" for code in ("-d", "-m", *"YymdebBaAHIMSpFjZz"))
    + " }}{% endmacro %}{{ '' }}"
)
_FIXED_DATE = "{% set date_string = '" + f"{_DAY:%d %b %Y}" + "' %}{{ '' }}"
_THINK_TAG = re.compile(r"</?think>")


class Chat(NamedTuple):
    """A prompt and its responses, as a chat template takes them."""

    tools: list[Message] | None
    prompt: list[Message]
    responses: list[list[Message]]


def ensure_chat_template(tokenizer: Any, template: str) -> None:
    """Give the tokenizer this chat template if it has none. An export keeps it, so others get the same tokens."""
    if tokenizer.chat_template:
        return
    if adds_bos(tokenizer):
        template = "{{ bos_token }}" + template
    tokenizer.chat_template = template


def adds_bos(tokenizer: Any) -> bool:
    """Return whether the tokenizer puts BOS before a text by itself."""
    return tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id


def with_fixed_date(template: str) -> str:
    """Return the template with a fixed date in place of the one that it prints, if any."""
    for name, definition in {"strftime_now": _FIXED_CLOCK, "date_string": _FIXED_DATE}.items():
        if name in template and definition not in template:
            template = definition + template
    return template


def _is_plain(tokenizer: Any) -> bool:
    return _PLAIN_TURNS in str(tokenizer.chat_template)


def chat_of(tokenizer: Any, prompt: Turns, responses: Sequence[Turns]) -> Chat:
    """Convert stored turns to chat messages and tools. An empty prompt becomes one empty user message."""
    if _is_plain(tokenizer):
        tools = None
        history = _as_plain_messages(prompt)
        sides = [_as_plain_messages(side) for side in responses]
    else:
        history, tools = messages.from_turns(prompt)
        sides = [messages.from_turns(side)[0] for side in responses]
    return Chat(tools, history or [messages.turn("user", "")], sides)


def _as_plain_messages(turns: Turns) -> list[Message]:
    """Return the turns with their reasoning and tool calls written into their content."""
    return [messages.turn(item["role"], messages.said(item)) for item in turns]


def render(tokenizer: Any, chat: Chat) -> list[str]:
    """Return the text of the generation prompt, followed by the text of the whole conversation with each response.

    Raises `BadRow` if the template fails.
    """
    try:
        try:
            return _apply_template(tokenizer, chat)
        except jinja2.UndefinedError:  # a turn that only calls a tool may have no content, which many templates expect
            responses = [_with_content(side) for side in chat.responses]
            return _apply_template(tokenizer, Chat(chat.tools, _with_content(chat.prompt), responses))
    except Exception as error:  # a template is a program, and may fail in any way
        reason = " ".join(str(error).split()).rstrip(".")
        raise BadRow(f"the chat template of {tokenizer.name_or_path} refuses it ({reason})") from None


def _apply_template(tokenizer: Any, chat: Chat) -> list[str]:
    """Render the generation prompt and then each whole conversation, with a fixed date in place of today's."""
    template = with_fixed_date(tokenizer.get_chat_template(tools=chat.tools))
    options = {"tools": chat.tools, "tokenize": False, "chat_template": template}
    conversations = tokenizer.apply_chat_template([chat.prompt + side for side in chat.responses], **options)
    generation_prompt = tokenizer.apply_chat_template(chat.prompt, add_generation_prompt=True, **options)
    return [generation_prompt, *conversations]


def sample_conversation(tokenizer: Any, last_answer: str = "a") -> str:
    """Return a short rendered conversation, which shows what the template puts around turns; "" if it refuses it."""
    prompt = [messages.turn(role, "a") for role in ("user", "assistant", "user")]
    try:
        _, conversation = render(tokenizer, Chat(None, prompt, [[messages.turn("assistant", last_answer)]]))
    except BadRow:  # no usable template, as with an encoder
        return ""
    return conversation


def loses_text(tokenizer: Any, chat: Chat, rendered: list[str]) -> bool:
    """Return whether the chat template left out some text or tool name of the chat.

    `rendered` is the generation prompt, and then the whole conversation with each response. A template may drop the
    reasoning of the prompt's turns, as it does at inference, but nothing of a response.
    """
    if _is_plain(tokenizer):
        return False
    generation_prompt, *conversations = rendered
    prompt_texts = list(_tool_names(chat.tools))
    for message in chat.prompt:
        prompt_texts += _texts_after_reasoning(message)

    for response, conversation in zip(chat.responses, conversations, strict=True):
        if not _contains_all(conversation, prompt_texts):
            return True
        after_prompt = conversation.removeprefix(generation_prompt)
        if not all(_contains_all(after_prompt, _all_texts(message)) for message in response):
            return True
    return False


def _content(message: Message) -> str:
    return message["content"] or ""


def _with_content(side: list[Message]) -> list[Message]:
    """Return the messages with "" in place of any content of None."""
    return [message | {"content": _content(message)} for message in side]


def _tool_names(tools: list[Message] | None) -> Iterator[str]:
    for tool in tools or ():
        function = tool.get("function")
        if not isinstance(function, dict):
            function = tool
        yield str(function.get("name", ""))


def _texts_after_reasoning(message: Message) -> list[str]:
    """Return the message's content after its last think tag, and the names of the tools that it calls."""
    return [_THINK_TAG.split(_content(message))[-1], *_tool_names(message.get("tool_calls"))]


def _all_texts(message: Message) -> list[str]:
    """Return the message's reasoning, its content split at think tags, and the names of the tools that it calls."""
    reasoning = [message.get(name, "") for name in messages.REASONING]
    return [*reasoning, *_THINK_TAG.split(_content(message)), *_tool_names(message.get("tool_calls"))]


def _contains_all(rendered: str, texts: list[str]) -> bool:
    return all(_contains(rendered, text.strip()) for text in texts)


def _contains(rendered: str, text: str) -> bool:
    """Return whether the text is in `rendered`, allowing for templates that write it as JSON or change whitespace."""
    if text in rendered or json.dumps(text, ensure_ascii=False)[1:-1] in rendered:
        return True
    return "".join(text.split()) in "".join(rendered.split())
