"""Readers of each layout's prompt and responses, and of the columns that any layout may add to the prompt."""

from typing import Any

from ordray.data import cells, markup, messages, turns
from ordray.data.messages import turn
from ordray.data.rows import Row
from ordray.data.types import Texts, Turns
from ordray.errors import BadRow


def prompt(row: Row) -> Turns:
    """Return the row's prompt as turns, with Alpaca's `input` appended on a new line."""
    cell = row.get("prompt")
    if isinstance(cell, dict) and "messages" in cell:  # OpenAI's request
        cell = cell["messages"]
    if more := cells.text(row.get("input")):
        cell = f"{cells.text(cell)}\n{more}"
    return turns.prompt(cell)


def a_and_b(row: Row) -> Texts:
    return turns.sides(prompt(row), row["response_a"], row["response_b"])


def chosen_first(row: Row) -> Texts:
    return turns.sides(prompt(row), row["chosen"], row["rejected"])


def transcripts(row: Row) -> Texts:
    """Return the texts of a row whose chosen and rejected cells are whole transcripts, as in Anthropic's HH."""
    return turns.divide(prompt(row), turns.transcript(row["chosen"]), turns.transcript(row["rejected"]))


def helpsteer(row: Row) -> Texts:
    return a_and_b(row | {"prompt": turns.helpsteer_prompt(row.get("prompt"))})


def multipref(row: Row) -> Texts:
    return a_and_b({"prompt": row.get("text"), **row})


def arena(row: Row) -> Texts:
    """Return the texts of a row with a conversation per side, cut after the round in its `turn` column, if any.

    MT-Bench lists the whole conversations even for a vote on their first turn.
    """
    rounds = cells.as_number(str(row.get("turn")))
    sides = {side: turns.spelled(row[side]) for side in ("response_a", "response_b")}
    if rounds and all(isinstance(side, list) and len(side) > 2 * rounds + 1 for side in sides.values()):
        return a_and_b(row | {name: side[: 2 * int(rounds) + len(side) % 2] for name, side in sides.items()})
    return a_and_b(row)


def swift(row: Row) -> Texts:
    """Return the texts of an ms-swift row, whose conversation ends in the chosen response.

    The rejected response replaces everything after the user's last turn.
    """
    chosen, rejected = prompt(row), turns.read(turns.spelled(row["rejected"]), "assistant")
    roles = [item["role"] for item in chosen]
    if "user" not in roles or roles[-1] != "assistant":
        raise BadRow("its messages do not end in the assistant's chosen response")
    if len(rejected) > 1 and rejected[0]["role"] in ("user", "system"):
        return turns.divide([], chosen, rejected)
    start = len(roles) - roles[::-1].index("user")
    return chosen[:start], chosen[start:], turns.read(row["rejected"], "assistant") if len(rejected) == 1 else rejected


def kaggle(row: Row) -> Texts:
    """Return the texts of a Kaggle Arena row, where each cell is a JSON list with an item per round."""
    columns = [cells.nested(row.get(column)) for column in ("prompt", "response_a", "response_b")]
    if not all(isinstance(column, list) and column for column in columns):
        return a_and_b(row)
    if len(set(map(len, columns))) > 1:
        raise BadRow("its prompt and responses have different numbers of rounds")
    a: Turns = []
    b: Turns = []
    for question, *answers in zip(*columns, strict=True):
        for side, answer in zip((a, b), answers, strict=True):
            side += [turn("user", cells.text(question)), turn("assistant", cells.text(answer))]
    return turns.divide([], a, b)


def completed(texts: Texts, row: Row) -> Texts:
    """Return the texts with the row's tools, system text, history and context added to the prompt, in that order."""
    prompt_turns, a, b = texts
    tools_end = turns.count_leading(prompt_turns, messages.TOOLS)
    system_end = tools_end + turns.count_leading(prompt_turns[tools_end:], "system")
    tools, system, rest = prompt_turns[:tools_end], prompt_turns[tools_end:system_end], prompt_turns[system_end:]
    if not system and not turns.has_system(rest + a) and (text := cells.text(row.get("system"))):
        system = [turn("system", markup.system_text(text))]
    if context := cells.text(row.get("context")):
        first, *later = rest or [turn("user", "")]
        rest = [first | {"content": "\n\n".join(filter(None, (context, first["content"])))}, *later]
    if earlier := history(row.get("history")):
        system_count = turns.count_leading(earlier, "system")
        system, earlier = system or earlier[:system_count], earlier[system_count:]
        if earlier != rest[: len(earlier)]:  # either may hold the other already
            rest = earlier + (rest if rest != earlier[len(earlier) - len(rest) :] else [])
    request = row["prompt"] if isinstance(row.get("prompt"), dict) else {}
    return (tools or messages.offer(row.get("tools") or request.get("tools"))) + system + rest, a, b


def history(cell: Any) -> Turns:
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
