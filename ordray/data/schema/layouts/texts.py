"""Readers of each layout's prompt and responses, and of the columns that any layout may add to the prompt."""

from typing import Any

from ordray.data import cells, markup, messages, turns
from ordray.data.messages import turn
from ordray.data.rows import Row
from ordray.data.schema.columns import history
from ordray.data.schema.columns.roles import AB
from ordray.data.schema.columns.unused import is_list_of_texts
from ordray.data.types import Texts, Turns
from ordray.errors import BadRow

_QUOTED_CHARACTERS = 20
"""The length from which a context that is found in the prompt is taken to be quoted there, not found by chance."""


def prompt(row: Row) -> Turns:
    """Return the row's prompt as turns, with Alpaca's `input` appended on a new line."""
    cell = row.get("prompt")
    if isinstance(cell, dict) and "messages" in cell:  # OpenAI's request
        cell = cell["messages"]
    alpaca_input = cells.text(row.get("input"))
    if alpaca_input:
        cell = f"{cells.text(cell)}\n{alpaca_input}"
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
    conversations = {side: turns.spelled(row[side]) for side in AB}
    if not rounds or not all(isinstance(one, list) and len(one) > 2 * rounds + 1 for one in conversations.values()):
        return a_and_b(row)
    cut = {}
    for side, conversation in conversations.items():
        system_messages = len(conversation) % 2
        cut[side] = conversation[: system_messages + 2 * int(rounds)]
    return a_and_b(row | cut)


def swift(row: Row) -> Texts:
    """Return the prompt, chosen and rejected turns of an ms-swift row.

    The row's prompt column, `messages`, holds a conversation that ends in the chosen response. The rejected cell is
    another whole conversation, or else what replaces everything after the user's last turn.
    """
    conversation = prompt(row)
    parsed = turns.spelled(row["rejected"])  # a list of messages, if the cell is one written as JSON
    rejected = turns.read(parsed, role="assistant")
    speakers = [item["role"] for item in conversation]
    if "user" not in speakers or speakers[-1] != "assistant":
        raise BadRow("its messages do not end in the assistant's chosen response")

    is_whole_conversation = len(rejected) > 1 and rejected[0]["role"] in ("user", "system")
    if is_whole_conversation:
        return turns.divide(prompt=[], a=conversation, b=rejected)  # their common opening becomes the prompt
    if len(rejected) == 1:  # a text that only looks like one message stays as it is written
        rejected = turns.read(row["rejected"], "assistant")
    last_user_turn = max(index for index, speaker in enumerate(speakers) if speaker == "user")
    return conversation[: last_user_turn + 1], conversation[last_user_turn + 1 :], rejected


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
    """Return the texts with the row's tools, system text, history and context added to the prompt, in that order.

    The prompt's own tools and system turns win over those in the row's columns.
    """
    if row.keys().isdisjoint(("tools", "system", "history", "context")) and not isinstance(row.get("prompt"), dict):
        return texts  # as most rows have nothing to add
    prompt_turns, a, b = texts
    tools_end = turns.count_leading(prompt_turns, messages.TOOLS)
    system_end = tools_end + turns.count_leading(prompt_turns[tools_end:], "system")
    tools = prompt_turns[:tools_end]
    system = prompt_turns[tools_end:system_end]
    dialogue = prompt_turns[system_end:]

    if not system and not turns.has_system(dialogue + a):
        system_text = cells.text(row.get("system"))
        if system_text:
            system = [turn("system", markup.system_text(system_text))]
    context = _paragraphs(row.get("context"))
    if context:
        dialogue = _after_context(context, dialogue)
    earlier = history.read(row.get("history"))
    if earlier:
        system_count = turns.count_leading(earlier, "system")
        system = system or earlier[:system_count]
        dialogue = _after_history(earlier[system_count:], dialogue)
    if not tools:
        request = row["prompt"] if isinstance(row.get("prompt"), dict) else {}  # an OpenAI request lists its tools
        tools = messages.offer(row.get("tools") or request.get("tools"))  # a turn that declares them, if any
    return tools + system + dialogue, a, b


def _paragraphs(cell: Any) -> str:
    """Return a cell's text or, if it lists several such as retrieved passages, those as paragraphs."""
    if is_list_of_texts(cell):
        return "\n\n".join(map(cells.text, cell))
    return cells.text(cell)


def _after_context(context: str, dialogue: Turns) -> Turns:
    """Return the dialogue with `context` as the opening paragraph of its first turn, unless it quotes it already."""
    quoted = context.strip()
    if len(quoted) >= _QUOTED_CHARACTERS and any(quoted in earlier["content"] for earlier in dialogue):
        return dialogue
    if not dialogue:
        dialogue = [turn("user", "")]
    paragraphs = filter(None, (context, dialogue[0]["content"]))
    return [dialogue[0] | {"content": "\n\n".join(paragraphs)}, *dialogue[1:]]


def _after_history(earlier: Turns, dialogue: Turns) -> Turns:
    """Return the earlier turns and then the dialogue, unless either holds the other already."""
    if earlier == dialogue[: len(earlier)]:
        return dialogue
    if dialogue == earlier[len(earlier) - len(dialogue) :]:
        return earlier
    return earlier + dialogue
