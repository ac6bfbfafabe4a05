"""How earlier releases read texts, for the folders that they began. Ids, tokens and splits follow from the texts.

A folder's `text_rules` are 1 (release 4bacae4), 2 (2c94a5c) or today's. Where labels were misread, no rule here repeats
the fault: the data's fingerprint changes, and the folder refuses more training.
"""

import json
from typing import Any

from ordray.pairs import cells, markup, messages, turns
from ordray.pairs.formats.data_source import Row
from ordray.pairs.ingest.columns import spelling
from ordray.pairs.types import TEXT_RULES, Turn

_ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_SPEAKERS = {"prompt": "user", **dict.fromkeys(("response_a", "response_b", "chosen", "rejected"), "assistant")}
_LATER_RATERS = ("labelerid", "labellerid", "evaluatorid")


def is_current(rules: int) -> bool:
    """Return whether `rules` is the current version of the text rules.

    Earlier rules turn CRLF in a cell into LF, and know no RM-Bench, `prediction` or `chosen` column of labels. They
    read only two of three numbered responses that nothing orders, and let votes disagree on their pair's scores.
    """
    return rules == TEXT_RULES


def strips_padding(rules: int) -> bool:
    """Return whether these rules drop the null keys with which columnar formats pad nested objects."""
    return rules > 1


def checks_unused_text(rules: int) -> bool:
    """Return whether these rules look for unused text columns, to warn of them and tell pairs apart by them."""
    return rules > 1


def reads_numbered_responses(rules: int) -> bool:
    """Return whether these rules may read numbered response columns as a list of ranked or rated responses."""
    return rules > 1


def reads_exports(rules: int, rows: list[Row]) -> bool:
    """Return whether these rules read the rows as a labelling tool's export.

    Label Studio's pairwise annotations were the only such answers that the first release read.
    """
    return rules > 1 or any("'selected'" in str(row.get("annotations")) for row in rows)


def unknown_roles(rules: int, roles: dict[str, str]) -> dict[str, None]:
    """Return, each mapped to None, the roles that today's rules give to columns but these rules did not."""
    unknown = ["prompt"] if rules < 3 and spelling(roles.get("prompt", "")) == "problem" else []
    if rules == 1:
        unknown += ["history", "tools", "turn"]
        unknown += ["rater"] if spelling(roles.get("rater", "")) in _LATER_RATERS else []
    return dict.fromkeys(unknown)


def with_legacy_turns(rules: int, pair: Row) -> Row:
    """Return the pair with its texts split into turns as the first release did it; unchanged under later rules.

    That release parsed any text that spelled out messages, and kept chat-templated text as plain text.
    """
    if rules > 1:
        return pair
    verbatim = {}
    for name, role in _SPEAKERS.items():
        cell = turns.spelled(pair.get(name))
        listed = [cell] if isinstance(cell, dict) else cell
        if isinstance(listed, list) and listed and all(map(messages.is_message, listed)):
            parsed = list(map(_legacy_turn, listed))
            verbatim[name] = turns.Verbatim(parsed if role != "user" or len(parsed) > 1 or parsed[0]["content"] else [])
        elif isinstance(cell, str) and markup.markup_of(cell) and not pair.get("input"):
            verbatim[name] = turns.Verbatim([messages.turn(role, cells.text(cell))])
    return pair | verbatim | {"as_written": True}


def _legacy_turn(message: dict[str, Any]) -> Turn:
    """Convert a message as the first release did: tool calls join the content, and other keys are dropped."""
    role = cells.name(message.get("role") or message["from"]).lower()
    calls = message.get("tool_calls")
    spelled = cells.text(json.dumps(calls, ensure_ascii=False, default=str)) if calls else ""
    return messages.turn(_ROLES.get(role, role), messages.content_of(message) + spelled)
