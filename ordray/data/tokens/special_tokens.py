"""Keeping users' text as text: a special token typed in it must not become the token that ends or opens a turn.

A typed special token is escaped before the chat template is applied, so that the tokenizer does not match it. A copy of
the tokenizer removes the escapes after it has matched special tokens, and so gives the tokens of ordinary text.

transformers' `sanitize_control_tokens` does not serve: it is only for chats, gives no text to check, and lets a
SentencePiece vocabulary spell a special token out of its own pieces.
"""

import functools
import json
import re
from typing import Any

from tokenizers import Tokenizer, normalizers

from ordray.data.tokens.templates import Chat, render
from ordray.errors import BadRow

BREAK = "\ufdd0"
"""Escape character: a code point that Unicode reserves for a program's internal use."""

_TURNS = [{"role": role, "content": "a"} for role in ("user", "assistant", "user", "assistant")]


class SpecialTokenEscaper:
    """Escaper for one tokenizer's special tokens, including those that only its chat template uses."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        # DeepSeek does not flag its turn delimiters as special. `<think>` is left out: a response may write it.
        sample = _sample_conversation(tokenizer)
        special |= {token.content for token in added if token.content in sample and "think" not in token.content}
        special |= set(tokenizer.chat_control_tokens or ())
        self._special = {text for text in special if len(text.strip()) > 1}
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._special))) or "(?!)")

    def escape(self, value: Any) -> Any:
        """Put `BREAK` after each character of any special token in a string, or in the strings of a JSON value."""
        if isinstance(value, str):
            return self._pattern.sub(lambda match: BREAK.join(match[0]) + BREAK, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return list(map(self.escape, value)) if isinstance(value, list) else value

    @functools.cached_property
    def unescaper(self) -> Tokenizer:
        """Return a copy of the backend tokenizer that drops `BREAK` and encodes escaped tokens as ordinary text."""
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str())
        for token in spec["added_tokens"]:
            token["normalized"] &= token["content"] not in self._special
        model = spec["model"]  # The model must not spell a special token out of ordinary pieces
        if model["type"] == "Unigram":
            model["vocab"] = [[piece, -1e4 if piece in self._special else score] for piece, score in model["vocab"]]
        elif model["type"] == "BPE":
            model["merges"] = [merge for merge in model["merges"] if "".join(merge) not in self._special]
        backend = Tokenizer.from_str(json.dumps(spec))
        backend.normalizer = normalizers.Sequence([normalizers.Replace(BREAK, ""), *filter(None, [backend.normalizer])])
        backend.no_truncation()
        backend.no_padding()
        return backend


def _sample_conversation(tokenizer: Any) -> str:
    """Return a short rendered conversation, which shows the tokens that the template puts around turns."""
    try:
        return render(tokenizer, Chat(None, _TURNS[:-1], [_TURNS[-1:]]))[1]
    except BadRow:  # no usable template, as with an encoder
        return ""
