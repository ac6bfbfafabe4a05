"""A judge's reply as the cache keeps it, and the verdict that it holds."""

import json
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

ENDS_REASONING = re.compile(r"</think>|</thought>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>")
_NORMAL_ENDS = ("stop", "stop_sequence", "end_turn", "eos", "eos_token")
_OPENS_REASONING = ("<think>", "<thought>", "[THINK]", "<|channel")


class Reply(NamedTuple):
    text: str
    finish_reason: str | None = None
    has_reasoning: bool = False
    """True if the server sent reasoning apart from the text, so that the first token may be the reasoning's."""
    first_token: tuple[tuple[str, float], ...] = ()
    """The likeliest first tokens, each with its probability."""

    @classmethod
    def of_completion(cls, body: Any) -> "Reply":
        """Parse the JSON body of a chat completion. Raise ValueError if it holds no answer."""
        try:
            choice = body["choices"][0]
            text, has_reasoning = _answer_in(choice.get("message") or {})
            reply = cls(text, choice.get("finish_reason"), has_reasoning, _first_token_in(choice.get("logprobs") or {}))
        except (AttributeError, TypeError, LookupError, OverflowError):
            raise ValueError("the reply is no chat completion") from None
        is_empty = not (reply.text or reply.is_cut or reply.has_reasoning or reply.first_token)
        if is_empty or reply.finish_reason in ("error", "abort"):
            raise ValueError("the reply is empty, or ends in an error")
        return reply

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Reply":
        return cls(**json.loads(text))

    @property
    def is_cut(self) -> bool:
        """Return whether the reply ended abnormally, such as at the token limit or by a content filter."""
        return str(self.finish_reason or "stop").lower() not in _NORMAL_ENDS

    def probabilities(self, verdicts: Collection[str]) -> dict[str, float]:
        """Return each verdict's probability as the answer's first token, with or without a space before it.

        All are 0 if the reply has no text, or has separate reasoning.
        """
        totals = dict.fromkeys(verdicts, 0.0)
        if not self.text or self.has_reasoning:
            return totals
        for token, probability in self.first_token:
            verdict = token.strip(" \n▁Ġ")  # the last two are how tokenizers write a space
            if verdict in totals and verdict != "I":  # "I" may be the pronoun
                totals[verdict] += probability
        return totals

    def verdict(self, verdicts: Collection[str], after_prose: bool) -> str | None:
        """Return the verdict that stands alone on the answer's last line, after any reasoning block.

        Return None if there is none, the reply is cut off, or another line is a different verdict. Unless `after_prose`
        is set, the answer may have no other line.
        """
        answer = ENDS_REASONING.split(self.text, maxsplit=1)[-1].strip()
        if self.is_cut or not answer or answer.startswith(_OPENS_REASONING):
            return None
        *prose, last = bare_lines(answer)
        if last not in verdicts or (prose and not after_prose):
            return None
        if any(line in verdicts and line != last for line in prose):
            return None
        return last


def _answer_in(message: dict[str, Any]) -> tuple[str, bool]:
    """Return the text of a chat completion's message, and whether reasoning came apart from it."""
    content = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, list):
        content = [{"type": "text", "text": content}]
    texts = [part["text"] for part in content if part["type"] == "text"]
    has_other_parts = len(texts) < len(content)
    has_reasoning = has_other_parts or bool(message.get("reasoning") or message.get("reasoning_content"))
    return "".join(texts), has_reasoning


def _first_token_in(logprobs: dict[str, Any]) -> tuple[tuple[str, float], ...]:
    """Return the likeliest first tokens in a chat completion's `logprobs`, each with its probability."""
    tokens = logprobs.get("content")
    if not tokens:
        return ()
    candidates = tokens[0].get("top_logprobs") or []
    return tuple((each["token"], math.exp(each["logprob"])) for each in candidates if each["logprob"] is not None)


def bare_lines(text: str) -> list[str]:
    """Return the text's lines without surrounding spaces, Markdown asterisks and final full stops."""
    return [line.strip().lstrip("*").rstrip("*.") for line in text.splitlines()]
