"""A conversation as the text that a causal model reads."""

from typing import Any

import jinja2

from ordray.errors import UserError
from ordray.pairs.schema import Turns

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% else %}{{ eos_token or '' }}{% endif %}"
)
# Llama 3's templates print today's date unless they are given one, and cached tokens must not depend on the day.
_FIXED_DAY = "26 Jul 2024"


def ensure_chat_template(tokenizer: Any) -> None:
    """Give a tokenizer without a chat template the plain one. An export keeps it, so others get the same tokens."""
    if not tokenizer.chat_template:
        adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        tokenizer.chat_template = ("{{ bos_token }}" if adds_bos else "") + _PLAIN_TEMPLATE


def render(tokenizer: Any, turns: Turns, prompt_only: bool) -> str:
    try:
        return tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=prompt_only, date_string=_FIXED_DAY
        )
    except jinja2.TemplateError as error:
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} refuses the conversation that begins "
            f"{turns[0]['content'][:60]!r}: {error}. Mend that row's turns, or use another model."
        ) from None
