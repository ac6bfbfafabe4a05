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

from ordray.data.tokens.templates import Chat, sample_conversation

BREAK = "\ufdd0"
"""Escape character: a code point that Unicode reserves for a program's internal use."""


class SpecialTokenEscaper:
    """Escaper for one tokenizer's special tokens, including those that only its chat template uses."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        # DeepSeek does not flag its turn delimiters as special. `<think>` is left out: a response may write it.
        sample = sample_conversation(tokenizer)
        special |= {token.content for token in added if token.content in sample and "think" not in token.content}
        special |= set(tokenizer.chat_control_tokens or ())
        self._special = {text for text in special if len(text.strip()) > 1}
        any_special = "|".join(map(re.escape, sorted(self._special)))
        self._pattern = re.compile(any_special or "(?!)")  # with no special tokens, a pattern that never matches

    def escape(self, value: Any) -> Any:
        """Put `BREAK` after each character of any special token in a string, or in the strings of a JSON value."""
        if isinstance(value, str):
            return self._pattern.sub(lambda match: BREAK.join(match[0]) + BREAK, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.escape, value))
        return value

    def escape_chat(self, chat: Chat) -> Chat:
        """Escape the special tokens in a chat's tools, prompt and responses."""
        return Chat(self.escape(chat.tools), self.escape(chat.prompt), self.escape(chat.responses))

    @functools.cached_property
    def unescaper(self) -> Tokenizer:
        """Return a copy of the backend tokenizer that encodes special tokens typed by a user as ordinary text.

        `escape` has put the character `BREAK` within them, so that they are not matched as special. This copy's
        normalizer, which runs after that matching, removes it again.
        """
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str())
        # Special tokens must be matched in the raw text, where the escapes still break them up.
        for token in spec["added_tokens"]:
            if token["content"] in self._special:
                token["normalized"] = False

        # The model must not spell a special token out of ordinary pieces.
        model = spec["model"]
        if model["type"] == "Unigram":
            for entry in model["vocab"]:  # [piece, log-probability]
                if entry[0] in self._special:
                    entry[1] = -1e4  # so unlikely that it is never chosen
        elif model["type"] == "BPE":
            model["merges"] = [merge for merge in model["merges"] if "".join(merge) not in self._special]

        backend = Tokenizer.from_str(json.dumps(spec))
        steps = [normalizers.Replace(BREAK, "")]
        if backend.normalizer:
            steps.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(steps)
        backend.no_truncation()
        backend.no_padding()
        return backend
