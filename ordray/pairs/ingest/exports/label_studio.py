"""Label Studio's JSON, with a task's `annotations`, and its JSON-MIN and CSV, with a row for each annotation."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ordray.pairs import cells
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest.columns import Columns, spelling
from ordray.pairs.ingest.exports.answers import Answer, Tool

_OF_THE_TASK = ("annotations", "predictions", "drafts")
_SHORT = {spelling(name): name for name in ("annotation_id", "annotator", "lead_time")}
_OWN = re.compile("predictions|drafts|meta|fileupload|project|innerid|commentauthors|(created|updated)(at|by)")
_COLUMNS = Columns({}, "data.columns")
_SPELLED_RESULT = re.compile(r'\[\{"(selected|ranker|choices)"')


def _is_short(row: Row) -> bool:
    return set(_SHORT.values()) <= row.keys()


@functools.lru_cache(maxsize=1024)
def _own(name: str) -> str:
    """Label Studio's spelling of a name that a spreadsheet may have changed."""
    return _SHORT.get(spelling(name), name)


def _fields(row: Row) -> Row:
    """A task's `data` at the top, and a short export's own columns under their own names."""
    row = row | row["data"] if isinstance(row.get("data"), dict) else row
    return {_own(name): cell for name, cell in row.items()}


def _answers(row: Row) -> Iterator[Answer]:
    if _is_short(row):
        for question in filter(lambda name: _is_result(row[name]), row):
            yield from _read(_rater(row["annotator"]), question, cells.objects(row[question])[0])
        for question, choice in _choices(row).items():
            yield Answer(_rater(row["annotator"]), question, "choice", [choice])
    for annotation in cells.records(row.get("annotations"), "annotations"):
        if cells.name(annotation.get("was_cancelled")) != "true":
            for result in cells.records(annotation.get("result"), "result"):
                value = result["value"] if isinstance(result.get("value"), dict) else {}
                yield from _read(_rater(annotation.get("completed_by")), cells.name(result.get("from_name")), value)


def _read(rater: str, question: str, value: Row) -> Iterator[Answer]:
    if isinstance(ranker := value.get("ranker"), dict):
        if not all(isinstance(items, list) for items in ranker.values()):
            raise BadRow(f"it has {cells.shown(ranker)} where a ranker's lists belong")
        lists = {name: list(map(cells.name, items)) for name, items in ranker.items()}
        if len(lists) == 1 and "_" not in lists:
            yield Answer(
                rater, question, "ranks", {key: rank for keys in lists.values() for rank, key in enumerate(keys)}
            )
        else:  # `_` holds the items that were not placed
            yield Answer(
                rater, question, "buckets", {key: name for name in lists if name != "_" for key in lists[name]}
            )
    elif value.get("selected") not in (None, "", "none"):
        yield Answer(rater, question, "pairwise", [value["selected"]])
    elif isinstance(picks := value.get("choices"), list) and picks not in ([], ["none"]):
        yield Answer(rater, question, "choice", picks)
    elif value.get("rating") is not None:
        yield Answer(rater, question, "choice", [value["rating"]])


def _holders(row: Row, keys: list[str]) -> list[str]:
    """A ranker shows a list of the task's, whose items have ids."""
    lists = (name for name in row if name not in _OF_THE_TASK and isinstance(cells.nested(row[name]), list))
    return [name for name in lists if (items := cells.objects(row[name])) and all("id" in item for item in items)]


def _items(row: Row, keys: list[str]) -> dict[str, Any]:
    if len(holders := _holders(row, keys)) != 1:
        raise BadRow(f"it has {len(holders)} lists of items to rank, where one belongs")
    items = cells.objects(row[holders[0]])
    return {cells.name(item["id"]): _text(item) for item in items}


def _text(item: Row) -> Any:
    """Beside a body, the title is the name of the model."""
    names: list[str] = [name for name in ("body", "html", "text", "content", "response") if name in item]
    if not names and item.keys() != {"id", "title"}:
        raise BadRow(f"the ranked item {cells.shown(item)} has no body")
    return next(filter(None, map(item.get, names or ["title"])), "")


def _choices(row: Row) -> dict[str, str]:
    """A short export does not tell a choice from a task's own field, such as a response that is just `A`."""
    taken = {name for role, name in _COLUMNS.match(tuple(row)).items() if role not in ("label", "vote")}
    free = {name for name in row.keys() - taken - {"annotation_id"} if not _is_result(row[name])}
    return {name: cell for name, cell in row.items() if name in free and isinstance(cell, str) and 0 < len(cell) < 80}


def _rater(cell: Any) -> str:
    return cells.name(cell.get("id", cell.get("email")) if isinstance(cell, dict) else cell)


def _is_result(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_SPELLED_RESULT.match(cell.replace(" ", "")) and cells.objects(cell))
    return isinstance(cell, list) and any(
        item.keys() & {"selected", "ranker", "choices"} for item in cells.objects(cell)
    )


def _is_own(name: str, cell: Any) -> bool:
    return name in ("annotations", "annotator") or _is_result(cell)


def _recognises(row: Row) -> bool:
    return isinstance(row.get("annotations"), list) or _is_short(_fields(row))


TOOL = Tool("label-studio", _recognises, _fields, _answers, _items, _holders, _is_own, _OWN)
