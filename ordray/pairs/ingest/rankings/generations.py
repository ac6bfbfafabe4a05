"""Responses that are to be scored one by one. The cache holds pairs, so there each is paired with itself."""

from collections.abc import Iterator
from dataclasses import replace

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import texts
from ordray.pairs.ingest.layouts import Layout
from ordray.pairs.schema import Texts

NAME = "generations"


def layout(ranking: Layout) -> Layout:
    def each(row: Row) -> Iterator[Row]:
        if ranking.has_a_row_a_response and "response" not in row:
            raise BadRow("it has no response")
        listed = [row["responses"]] if ranking.has_a_row_a_response else cells.nested(row["responses"])
        if not isinstance(listed, list) or not listed:
            raise BadRow("it has no list of responses")
        return (row | {"id": None, "response_a": response, "response_b": response} for response in listed)

    alone = replace(ranking, name=NAME, texts=_texts, judgement=lambda row, read: (None, []), labels="", pairs=each)
    return replace(alone, labels_are_optional=True, has_a_row_a_response=False, lists_generations=True)


def _texts(pair: Row) -> Texts:
    """Beside a prompt, a text is never taken for the messages that it spells: a policy wrote it."""
    if isinstance(pair["response_a"], str):
        prompt, response, _ = texts.helpsteer(pair | {"response_b": "plain text"})
        if prompt:
            return prompt, response, response
    return texts.helpsteer(pair)
