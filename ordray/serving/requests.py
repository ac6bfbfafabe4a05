"""The bodies that the routes take, and the conversations that they hold."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, Field, model_validator
from starlette.exceptions import HTTPException

from ordray.models.text_scorer import Conversation, Text
from ordray.pairs import cells, markup, messages, turns
from ordray.pairs.formats.source import BadRow
from ordray.pairs.messages import Message, turn
from ordray.pairs.schema import Turns
from ordray.serving.guards import MOST_TEXTS
from ordray.serving.openrlhf import response_in

T = TypeVar("T")

_NOTHING_SAID = ("", "<think>", "</think>", "<think></think>")


class _Request(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _limit_lists(cls, body: object) -> object:
        for name, listed in body.items() if isinstance(body, dict) else ():
            if (
                name in cls.model_fields
                and name not in ("messages", "tools")
                and isinstance(listed, list)
                and len(listed) > MOST_TEXTS
            ):
                raise HTTPException(413, f"{name} has {len(listed):,} items. Send at most {MOST_TEXTS:,} in a request.")
        return body


class ScoreRequest(_Request):
    prompts: list[Text]
    responses: list[Text]
    tools: list[list[Message] | None] | None = None

    def conversations(self) -> list[Conversation]:
        return _with_tools(self.tools, prompts=self.prompts, responses=self.responses)


class PreferenceRequest(_Request):
    prompts: list[Text]
    responses_a: list[Text]
    responses_b: list[Text]
    tools: list[list[Message] | None] | None = None

    def conversations(self) -> list[Conversation]:
        return _with_tools(self.tools, prompts=self.prompts, responses_a=self.responses_a, responses_b=self.responses_b)


class RewardRequest(_Request):
    """OpenRLHF's. Each query is a templated prompt and its response, with the policy's special tokens."""

    query: list[str]
    prompts: list[str]

    def conversations(self) -> list[Conversation]:
        def conversation(query: str, prompt: str) -> Conversation:
            return Conversation.of(None, prompt, markup.unclosed(response_in(query, prompt)))

        return each(conversation, query=self.query, prompts=self.prompts)


class ClassifyRequest(_Request):
    """vLLM's."""

    input: str | list[str] | None = None
    messages: list[Message] | None = None
    tools: list[Message] | None = None
    use_activation: bool | None = Field(None, validation_alias=AliasChoices("use_activation", "activation"))

    def conversations(self) -> list[Conversation]:
        if (self.input is None) == (self.messages is None):
            raise HTTPException(422, "Give either input or messages.")
        if self.input is None:
            offered = each(messages.offer, tools=[self.tools])[0]
            return each(lambda listed: _answered(offered + turns.read(listed, "user")), messages=[self.messages])
        return each(_templated, input=[self.input] if isinstance(self.input, str) else self.input)


def each(read: Callable[..., T], seconds: float = 1, /, **lists: Sequence[Any]) -> list[T]:
    """`read` of each row of the lists, which are named as the request's fields, within `seconds` of CPU."""
    (first, size), *others = ((name, len(listed)) for name, listed in lists.items())
    for name, own in others:
        if own != size:
            raise HTTPException(422, f"{name} has {own:,} items and {first} has {size:,}. Give one for each.")
    found, deadline = [], time.thread_time() + seconds
    for index, row in enumerate(zip(*lists.values(), strict=True)):
        try:
            found.append(read(*row))
        except (BadRow, RecursionError) as error:
            place = " or ".join(f"{name}[{index}]" for name in lists)
            raise HTTPException(422, cells.text(f"{place}: {error}.")) from None
        if time.thread_time() > deadline:
            raise HTTPException(413, f"{first} has too many turns or tool calls to read. Send fewer in a request.")
    return found


def _with_tools(tools: Sequence[object] | None, **texts: list[Text]) -> list[Conversation]:
    if tools is None:
        return each(lambda *row: Conversation.of(None, *row), **texts)
    return each(lambda *row: Conversation.of(row[-1], *row[:-1]), **texts, tools=tools)


def _templated(text: str) -> Conversation:
    if found := markup.markup_of(text := cells.text(text)):
        return _answered(found.turns(text))
    if turns.is_transcript(spoken := markup.unclosed(text).replace("User: ", "Human: ", 1)):
        return _answered(turns.transcript(spoken.replace("\n\nUser: ", "\n\nHuman: ")))
    raise BadRow("it has the marks of no chat template that ordray knows; send messages instead")


def _answered(conversation: Turns) -> Conversation:
    roles, last = [item["role"] for item in conversation[-2:]], conversation[-1]
    if roles == ["assistant"] * 2 and "".join(messages.said(last)[:99].split()) in _NOTHING_SAID:  # a generation prompt
        conversation = conversation[:-1]
    if conversation[-1]["role"] != "assistant":
        raise BadRow("it does not end in the assistant's turn")
    return Conversation(conversation[:-1] or [turn("user", "")], [conversation[-1:]])
