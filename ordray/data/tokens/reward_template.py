"""The chat template that a reward model is trained and exported with, so that other programs give it the same tokens.

They read the score at the template's last token or at the end-of-turn token, so the two must be one. Each function
here changes a tokenizer's template, and leaves one alone that needs no change.
"""

from collections.abc import Callable
from typing import Any

from ordray.data.tokens.templates import adds_bos, sample_conversation, with_fixed_date


def fix_date(tokenizer: Any) -> None:
    """Make the template print one date on every day."""
    _change_templates(tokenizer, with_fixed_date)


def begin_with_bos(tokenizer: Any) -> None:
    """Make the template begin with BOS, if it leaves that to the tokenizer."""
    sample = sample_conversation(tokenizer)
    if sample and adds_bos(tokenizer) and not sample.lstrip().startswith(tokenizer.bos_token):
        _change_templates(tokenizer, lambda template: "{{ bos_token }}" + template)


def end_on_end_of_turn(tokenizer: Any) -> None:
    """Make a conversation end on the token that closes its last turn, or on EOS if the template closes no turn."""
    sample = sample_conversation(tokenizer)
    if not sample:
        return
    added = tokenizer.added_tokens_decoder.values()
    marks = tuple(token.content for token in added if token.content.strip())
    if sample.endswith(marks):
        return
    if sample.rstrip().endswith(marks):
        _change_ending(tokenizer, "conversation.rstrip()")
    elif tokenizer.eos_token:
        _change_ending(tokenizer, "conversation.rstrip() + eos_token")


def end_as_in_openrlhf(tokenizer: Any) -> None:
    """Make a conversation end as OpenRLHF does to train a head: on EOS, which it adds after a space if it is absent."""
    sample = sample_conversation(tokenizer)
    if not sample or not tokenizer.eos_token or sample.endswith(tokenizer.eos_token):
        return
    if sample.rstrip("\n").endswith(tokenizer.eos_token):
        _change_ending(tokenizer, r"conversation.rstrip('\n')")
    else:
        _change_ending(tokenizer, r"conversation.rstrip('\n') + ' ' + eos_token")


def _change_ending(tokenizer: Any, expression: str) -> None:
    """Make the template print a Jinja `expression` of the `conversation` that it gave. A generation prompt stays."""

    def wrapped(template: str) -> str:
        # Jinja drops a template's last newline. It also drops whitespace beside a block's tag, but not beside `{{ }}`.
        return (
            "{% set conversation %}{{ '' }}" + template.removesuffix("\n") + "{{ '' }}{% endset %}"
            "{{ conversation if add_generation_prompt else " + expression + " }}"
        )

    _change_templates(tokenizer, wrapped)


def _change_templates(tokenizer: Any, change: Callable[[str], str]) -> None:
    """Change the tokenizer's template, or each of its named ones."""
    templates = tokenizer.chat_template
    if isinstance(templates, dict):
        tokenizer.chat_template = {name: change(template) for name, template in templates.items()}
    else:
        tokenizer.chat_template = change(templates)
