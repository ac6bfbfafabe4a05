"""How earlier releases read texts, for the folders that they began. Ids, tokens and splits follow from the texts.

A folder's `text_rules` are 1 (release 4bacae4), 2 (2c94a5c) or today's. Where labels were misread, no rule here repeats
the fault: the data's fingerprint changes, and the folder refuses more training.
"""

import json
from typing import Any

from ordray.pairs import cells, markup, messages, turns
from ordray.pairs.formats.source import Row
from ordray.pairs.ingest.columns import spelling
from ordray.pairs.schema import TEXT_RULES, Turn

_ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_TEXTS = {"prompt": "user", **dict.fromkeys(("response_a", "response_b", "chosen", "rejected"), "assistant")}
_LATER_RATERS = ("labelerid", "labellerid", "evaluatorid")


def is_current(rules: int) -> bool:
    """Earlier rules turn CRLF in a cell into LF, and know no RM-Bench, `prediction` or `chosen` column of labels.

    They read only two of three numbered responses that nothing orders, and let votes disagree on their pair's scores.
    """
    return rules == TEXT_RULES


def strips_padding(rules: int) -> bool:
    return rules > 1


def minds_unused_text(rules: int) -> bool:
    return rules > 1


def reads_numbered_responses(rules: int) -> bool:
    return rules > 1


def reads_exports(rules: int, rows: list[Row]) -> bool:
    """Label Studio's pairwise annotations were the only answers of a labelling tool that the first release read."""
    return rules > 1 or any("'selected'" in str(row.get("annotations")) for row in rows)


def unknown_roles(rules: int, roles: dict[str, str]) -> dict[str, None]:
    """The roles that these rules did not give to the columns that have them now."""
    unknown = ["prompt"] if rules < 3 and spelling(roles.get("prompt", "")) == "problem" else []
    if rules == 1:
        unknown += ["history", "tools", "turn"]
        unknown += ["rater"] if spelling(roles.get("rater", "")) in _LATER_RATERS else []
    return dict.fromkeys(unknown)


def with_its_turns(rules: int, pair: Row) -> Row:
    """The first release took any text that spelled messages for them, and templated text for plain text."""
    if rules > 1:
        return pair
    found = {}
    for name, role in _TEXTS.items():
        cell = turns.spelled(pair.get(name))
        listed = [cell] if isinstance(cell, dict) else cell
        if isinstance(listed, list) and listed and all(map(messages.is_message, listed)):
            read = list(map(_turn, listed))
            found[name] = turns.Verbatim(read if role != "user" or len(read) > 1 or read[0]["content"] else [])
        elif isinstance(cell, str) and markup.markup_of(cell) and not pair.get("input"):
            found[name] = turns.Verbatim([messages.turn(role, cells.text(cell))])
    return pair | found | {"as_written": True}


def _turn(message: dict[str, Any]) -> Turn:
    """Tool calls were a part of the content, and other keys were dropped."""
    role = cells.name(message.get("role") or message["from"]).lower()
    calls = message.get("tool_calls")
    spelled = cells.text(json.dumps(calls, ensure_ascii=False, default=str)) if calls else ""
    return messages.turn(_ROLES.get(role, role), messages.content_of(message) + spelled)
