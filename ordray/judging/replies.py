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
    """The server sent reasoning apart from the text, so the first token may be the reasoning's."""
    first_token: tuple[tuple[str, float], ...] = ()
    """The likeliest first tokens, each with its probability."""

    @classmethod
    def of_completion(cls, body: Any) -> "Reply":
        """From the JSON of a chat completion. Raises `ValueError` if that holds no answer."""
        try:
            choice = body["choices"][0]
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            parts = message.get("content") or message.get("refusal") or ""
            parts = parts if isinstance(parts, list) else [{"type": "text", "text": parts}]
            texts = [part["text"] for part in parts if part["type"] == "text"]
            has_reasoning = len(texts) < len(parts) or any(map(message.get, ("reasoning", "reasoning_content")))
            tokens = (choice.get("logprobs") or {}).get("content") or [{}]
            listed = (each for each in tokens[0].get("top_logprobs") or () if each["logprob"] is not None)
            top = tuple((each["token"], math.exp(each["logprob"])) for each in listed)
            reply = cls("".join(texts), finish_reason, has_reasoning, top)
        except (AttributeError, TypeError, LookupError, OverflowError):
            raise ValueError("the reply is no chat completion") from None
        if finish_reason in ("error", "abort") or not (reply.text or reply.is_cut or has_reasoning or top):
            raise ValueError("the reply is empty, or ends in an error")
        return reply

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Reply":
        return cls(**json.loads(text))

    @property
    def is_cut(self) -> bool:
        return str(self.finish_reason or "stop").lower() not in _NORMAL_ENDS

    def probabilities(self, verdicts: Collection[str]) -> dict[str, float]:
        """Of each verdict as the answer's first token, with or without a space before it."""
        found = dict.fromkeys(verdicts, 0.0)
        for token, probability in self.first_token if self.text and not self.has_reasoning else ():
            if (verdict := token.strip(" \n▁Ġ")) in found and verdict != "I":  # on a long scale, but also a pronoun
                found[verdict] += probability
        return found

    def verdict(self, verdicts: Collection[str], after_prose: bool) -> str | None:
        """The one that stands alone on the last line, unless another line holds a different one.

        Without `after_prose`, the answer may have no other line.
        """
        answer = ENDS_REASONING.split(self.text, maxsplit=1)[-1].strip()
        if self.is_cut or not answer or answer.startswith(_OPENS_REASONING):
            return None
        *prose, last = bare_lines(answer)
        is_clear = set(prose).intersection(verdicts) <= {last} if after_prose else not prose
        return last if is_clear and last in verdicts else None


def bare_lines(text: str) -> list[str]:
    """Each line without the spaces, emphasis and full stop around it."""
    return [line.strip().lstrip("*").rstrip("*.") for line in text.splitlines()]
