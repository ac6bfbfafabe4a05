"""The forms that a column of a conversation's earlier turns may have."""

from typing import Any

from ordray.data import cells, messages, turns
from ordray.data.messages import turn
from ordray.data.types import Turns
from ordray.errors import BadRow


def read(cell: Any) -> Turns:
    """Parse a history cell into turns. It may hold messages, a transcript, [question, answer]s or [role, text]s."""
    if cells.is_empty(cell):
        return []
    if turns.is_transcript(cell):
        return turns.prompt(cell)
    rounds = cells.nested(cell)
    if is_list_of_twos(rounds):
        return _turns_of_twos(rounds)
    if isinstance(rounds, list) and all(map(messages.is_message, rounds)):
        return messages.to_turns(rounds)
    raise BadRow(f"its history is {cells.shown(cell)}, not messages or a list of [question, answer]")


def is_list_of_twos(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(item, list | tuple) and len(item) == 2 for item in cell)


def _turns_of_twos(twos: list[Any]) -> Turns:
    """Return the turns of a list of [role, text], or of [question, answer]. Raise BadRow if it may be either."""
    starts_with_role = [messages.role_of(first) in ("system", "user", "assistant", "tool") for first, _ in twos]
    if all(starts_with_role):
        return messages.to_turns([{"role": role, "content": text} for role, text in twos])
    if any(starts_with_role) or all(messages.role_of(second) in ("user", "assistant") for _, second in twos):
        raise BadRow(
            f"its history is {cells.shown(twos)}, which has roles but is not a list of [role, text]; "
            "write it as messages with a role and content"
        )
    rounds = []
    for question, answer in twos:
        rounds += [turn("user", cells.text(question)), turn("assistant", cells.text(answer))]
    return rounds
