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
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            parts = message.get("content") or message.get("refusal") or ""
            parts = parts if isinstance(parts, list) else [{"type": "text", "text": parts}]
            texts = [part["text"] for part in parts if part["type"] == "text"]
            has_reasoning = len(texts) < len(parts) or any(map(message.get, ("reasoning", "reasoning_content")))
            tokens = (choice.get("logprobs") or {}).get("content") or [{}]
            entries = (entry for entry in tokens[0].get("top_logprobs") or () if entry["logprob"] is not None)
            top = tuple((entry["token"], math.exp(entry["logprob"])) for entry in entries)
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
        """Return whether the reply ended abnormally, such as at the token limit or by a content filter."""
        return str(self.finish_reason or "stop").lower() not in _NORMAL_ENDS

    def probabilities(self, verdicts: Collection[str]) -> dict[str, float]:
        """Return each verdict's probability as the answer's first token, with or without a space before it.

        All are 0 if the reply has no text, or has separate reasoning.
        """
        totals = dict.fromkeys(verdicts, 0.0)
        for token, probability in self.first_token if self.text and not self.has_reasoning else ():
            if (verdict := token.strip(" \n▁Ġ")) in totals and verdict != "I":  # "I" may be the pronoun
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
        is_clear = set(prose).intersection(verdicts) <= {last} if after_prose else not prose
        return last if is_clear and last in verdicts else None


def bare_lines(text: str) -> list[str]:
    """Return the text's lines without surrounding spaces, Markdown asterisks and final full stops."""
    return [line.strip().lstrip("*").rstrip("*.") for line in text.splitlines()]
