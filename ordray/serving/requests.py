"""The request bodies that the routes take, and how each is read into conversations."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, Field, model_validator
from starlette.exceptions import HTTPException

from ordray.data import cells, markup, messages, turns
from ordray.data.messages import Message, turn
from ordray.data.types import Turn, Turns
from ordray.errors import BadRow
from ordray.models.text_scorer import Conversation, Text
from ordray.serving.guards import MOST_TEXTS
from ordray.serving.openrlhf import response_in

T = TypeVar("T")

_EMPTY_RESPONSES = ("", "<think>", "</think>", "<think></think>")


class _Request(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _limit_lists(cls, body: object) -> object:
        """Raise a 413 if a field lists more than `MOST_TEXTS` items. `messages` and `tools` are exempt."""
        if not isinstance(body, dict):
            return body
        for name, listed in body.items():
            is_limited = name in cls.model_fields and name not in ("messages", "tools")
            if is_limited and isinstance(listed, list) and len(listed) > MOST_TEXTS:
                raise HTTPException(413, f"{name} has {len(listed):,} items. Send at most {MOST_TEXTS:,} in a request.")
        return body


class ScoreRequest(_Request):
    """Prompts with one response each, as texts or lists of messages, and optionally the tools for each prompt."""

    prompts: list[Text]
    responses: list[Text]
    tools: list[list[Message] | None] | None = None

    def conversations(self) -> list[Conversation]:
        return _with_tools(self.tools, prompts=self.prompts, responses=self.responses)


class PreferenceRequest(_Request):
    """Prompts with responses A and B, as texts or lists of messages, and optionally the tools for each prompt."""

    prompts: list[Text]
    responses_a: list[Text]
    responses_b: list[Text]
    tools: list[list[Message] | None] | None = None

    def conversations(self) -> list[Conversation]:
        return _with_tools(self.tools, prompts=self.prompts, responses_a=self.responses_a, responses_b=self.responses_b)


class RewardRequest(_Request):
    """A request from OpenRLHF. Each query is a templated prompt and its response, with the policy's special tokens."""

    query: list[str]
    prompts: list[str]

    def conversations(self) -> list[Conversation]:
        def conversation(query: str, prompt: str) -> Conversation:
            return Conversation.of(None, prompt, markup.strip_end_tokens(response_in(query, prompt)))

        return map_rows(conversation, {"query": self.query, "prompts": self.prompts})


class ClassifyRequest(_Request):
    """A request in vLLM's format. Give either `input`, texts with a chat template applied, or `messages`."""

    input: str | list[str] | None = None
    messages: list[Message] | None = None
    tools: list[Message] | None = None
    use_activation: bool | None = Field(None, validation_alias=AliasChoices("use_activation", "activation"))

    def conversations(self, bos: str) -> list[Conversation]:
        """Read the request for a model whose tokenizer has this BOS token."""
        if (self.input is None) == (self.messages is None):
            raise HTTPException(422, "Give either input or messages.")
        if self.input is not None:
            texts = [self.input] if isinstance(self.input, str) else self.input
            return map_rows(lambda text: _parse_templated(text, bos), {"input": texts})

        # Each is one row, read through `map_rows` so that a fault in it is a 422 that names the field.
        (tools_turns,) = map_rows(messages.offer, {"tools": [self.tools]})

        def conversation(listed: list[Message]) -> Conversation:
            return _split_off_response(_without_generation_prompt(tools_turns + turns.read(listed, "user")))

        return map_rows(conversation, {"messages": [self.messages]})


def map_rows(read: Callable[..., T], fields: Mapping[str, Sequence[Any]], max_seconds: float = 1) -> list[T]:
    """Call `read` on each row of a request's `fields`, which are parallel lists by name.

    Raise a 422 that names the field if the lists differ in length or a row is bad, and a 413 after `max_seconds` of CPU
    time.
    """
    first = next(iter(fields))
    size = len(fields[first])
    for name, items in fields.items():
        if len(items) != size:
            raise HTTPException(422, f"{name} has {len(items):,} items and {first} has {size:,}. Give one for each.")

    results = []
    deadline = time.thread_time() + max_seconds
    for index, row in enumerate(zip(*fields.values(), strict=True)):
        try:
            results.append(read(*row))
        except (BadRow, RecursionError) as error:
            place = " or ".join(f"{name}[{index}]" for name in fields)
            detail = cells.text(f"{place}: {error}.")  # replaces any lone surrogate, which UTF-8 cannot encode
            raise HTTPException(422, detail) from None
        if time.thread_time() > deadline:
            raise HTTPException(413, f"{first} has too many turns or tool calls to read. Send fewer in a request.")
    return results


def _with_tools(tools: Sequence[object] | None, **texts: list[Text]) -> list[Conversation]:
    """Return a conversation for each row of `texts` (prompts, then responses), with that row's tools if any."""
    if tools is None:
        return map_rows(lambda *row: Conversation.of(None, *row), texts)
    return map_rows(lambda *row: Conversation.of(row[-1], *row[:-1]), {**texts, "tools": tools})


def _parse_templated(text: str, bos: str) -> Conversation:
    """Parse a text with a chat template applied, or a Human/Assistant transcript. Raise BadRow if it is neither.

    Nothing in the text says where the prompt ends, and a policy can write turns. So the response is all that follows
    the assistant's first opening, and a text that looks like a longer dialogue is refused.
    """
    text = cells.text(text)
    if not markup.markup_of(text) and markup.markup_of(bos + text):
        text = bos + text  # verl removes a leading BOS, with which some templates open their first turn
    template = markup.markup_of(text)
    if template:
        conversation = _without_generation_prompt(template.turns(text))
    else:
        conversation = _without_generation_prompt(_transcript_turns(text))

    roles = [item["role"] for item in conversation]
    if "assistant" not in roles[:-1]:
        return _split_off_response(conversation)
    answer = template and template.unclosed_answer(text)
    if not answer:
        raise BadRow("it has turns after the assistant's first, which a response can forge; send messages instead")
    return _split_off_response([*conversation[: roles.index("assistant")], turn("assistant", answer)])


def _transcript_turns(text: str) -> Turns:
    transcript = markup.strip_end_tokens(text).replace("User: ", "Human: ", 1)
    if not turns.is_transcript(transcript):
        raise BadRow("it has the special tokens of no chat template that ordray knows; send messages instead")
    return turns.transcript(transcript.replace("\n\nUser: ", "\n\nHuman: "))


def _without_generation_prompt(conversation: Turns) -> Turns:
    """Drop an empty turn of the assistant's that follows its response."""
    last_roles = [item["role"] for item in conversation[-2:]]
    if last_roles == ["assistant", "assistant"] and _is_generation_prompt(conversation[-1]):
        return conversation[:-1]
    return conversation


def _split_off_response(conversation: Turns) -> Conversation:
    """Split turns into a prompt and the response. Raise BadRow if the last turn is not the assistant's."""
    *prompt, response = conversation
    if response["role"] != "assistant":
        raise BadRow("it does not end in the assistant's turn")
    return Conversation(prompt or [turn("user", "")], [[response]])


def _is_generation_prompt(item: Turn) -> bool:
    """Return whether an assistant's turn is empty, but for whitespace and the think tags that a template adds."""
    opening = messages.said(item)[:99]
    return "".join(opening.split()) in _EMPTY_RESPONSES
