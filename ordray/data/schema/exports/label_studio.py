"""Label Studio's JSON, with a task's `annotations`, and its JSON-MIN and CSV, with a row for each annotation."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ordray.data import cells
from ordray.data.rows import Row
from ordray.data.schema.columns.roles import Columns, spelling
from ordray.data.schema.columns.tool import Answer, Tool
from ordray.errors import BadRow

_ANNOTATION_LISTS = ("annotations", "predictions", "drafts")
_FLAT_COLUMNS = {spelling(name): name for name in ("annotation_id", "annotator", "lead_time")}
_METADATA = re.compile("predictions|drafts|meta|fileupload|project|innerid|commentauthors|(created|updated)(at|by)")
_UNPLACED = "_"
"""The name of a ranker's list of the items that the rater put in no bucket."""
_COLUMNS = Columns({}, "data.columns")
_SERIALIZED_RESULT = re.compile(r'\[\{"(selected|ranker|choices)"')


def _is_flat(row: Row) -> bool:
    """Return whether the row is from a JSON-MIN or CSV export, which has a row for each annotation."""
    return set(_FLAT_COLUMNS.values()) <= row.keys()


@functools.lru_cache(maxsize=1024)
def _canonical_name(name: str) -> str:
    """Return Label Studio's spelling of a column name that a spreadsheet may have changed."""
    return _FLAT_COLUMNS.get(spelling(name), name)


def _fields(row: Row) -> Row:
    """Return the row with the task's `data` as top-level columns, and Label Studio's columns spelled its way."""
    if isinstance(row.get("data"), dict):
        row = row | row["data"]
    return {_canonical_name(name): cell for name, cell in row.items()}


def _answers(row: Row) -> Iterator[Answer]:
    """Yield the raters' answers in a row of Label Studio's export, leaving out cancelled annotations.

    A flat row (JSON-MIN or CSV) is one annotation, with a column for each question: a control's result as JSON, or a
    plain choice. A row of the full JSON is a task with a list of `annotations`.
    """
    if _is_flat(row):
        for question, cell in row.items():
            if _is_result(cell):
                yield from _parse(_rater(row["annotator"]), question, cells.objects(cell)[0])
        for question, choice in _choices(row).items():
            yield Answer(_rater(row["annotator"]), question, "choice", [choice])
    for annotation in cells.records(row.get("annotations"), "annotations"):
        if cells.name(annotation.get("was_cancelled")) == "true":
            continue
        for result in cells.records(annotation.get("result"), "result"):
            rater = _rater(annotation.get("completed_by"))
            question = cells.name(result.get("from_name"))
            if isinstance(result.get("value"), dict):
                yield from _parse(rater, question, result["value"])


def _parse(rater: str, question: str, value: Row) -> Iterator[Answer]:
    """Yield the answer, if any, in the `value` of one result: a ranker, a pairwise pick, choices or a rating."""
    if isinstance(value.get("ranker"), dict):
        yield _ranker_answer(rater, question, value["ranker"])
    elif value.get("selected") not in (None, "", "none"):
        yield Answer(rater, question, "pairwise", [value["selected"]])
    elif isinstance(value.get("choices"), list) and value["choices"] not in ([], ["none"]):
        yield Answer(rater, question, "choice", value["choices"])
    elif value.get("rating") is not None:
        yield Answer(rater, question, "choice", [value["rating"]])


def _ranker_answer(rater: str, question: str, ranker: Row) -> Answer:
    """Return a ranker's answer: one list of the items' ids from best to worst, or a list for each bucket."""
    if not all(isinstance(items, list) for items in ranker.values()):
        raise BadRow(f"it has {cells.shown(ranker)} where a ranker's lists belong")
    lists = {name: list(map(cells.name, items)) for name, items in ranker.items()}
    if len(lists) == 1 and _UNPLACED not in lists:
        (best_first,) = lists.values()
        return Answer(rater, question, "ranks", {key: rank for rank, key in enumerate(best_first)})
    lists.pop(_UNPLACED, None)
    return Answer(rater, question, "buckets", {key: bucket for bucket, keys in lists.items() for key in keys})


def _response_columns(row: Row, keys: list[str]) -> list[str]:
    """Return the task's columns that hold a list of items with ids, which is what a ranker shows."""
    columns = []
    for name, cell in row.items():
        if name not in _ANNOTATION_LISTS and isinstance(cells.nested(cell), list):
            items = cells.objects(cell)
            if items and all("id" in item for item in items):
                columns.append(name)
    return columns


def _ranked_items(row: Row, keys: list[str]) -> dict[str, Any]:
    """Return the texts of a ranker's items by id. Raise BadRow unless the task has exactly one list of items."""
    columns = _response_columns(row, keys)
    if len(columns) != 1:
        raise BadRow(f"it has {len(columns)} lists of items to rank, where one belongs")
    items = cells.objects(row[columns[0]])
    return {cells.name(item["id"]): _item_text(item) for item in items}


def _item_text(item: Row) -> Any:
    """Return a ranked item's body, or its title if it has only that. Beside a body, the title names the model."""
    names: list[str] = [name for name in ("body", "html", "text", "content", "response") if name in item]
    if not names and item.keys() != {"id", "title"}:
        raise BadRow(f"the ranked item {cells.shown(item)} has no body")
    texts = [item[name] for name in names or ["title"]]
    return next(filter(None, texts), texts[0])


def _choices(row: Row) -> dict[str, str]:
    """Return the cells of a JSON-MIN or CSV row that may be choices: short texts in columns with no other role.

    Such an export does not distinguish a choice from a field of the task, such as a response that is just `A`.
    """
    taken = {name for role, name in _COLUMNS.match(tuple(row)).items() if role not in ("label", "vote")}
    free = {name for name in row.keys() - taken - {"annotation_id"} if not _is_result(row[name])}
    return {name: cell for name, cell in row.items() if name in free and isinstance(cell, str) and 0 < len(cell) < 80}


def _rater(cell: Any) -> str:
    if isinstance(cell, dict):
        cell = cell.get("id", cell.get("email"))
    return cells.name(cell)


def _is_result(cell: Any) -> bool:
    """Return whether the cell holds results of a pairwise, ranker or choices control, as a list or as JSON text."""
    if isinstance(cell, str):
        return bool(_SERIALIZED_RESULT.match(cell.replace(" ", "")) and cells.objects(cell))
    return isinstance(cell, list) and any(
        item.keys() & {"selected", "ranker", "choices"} for item in cells.objects(cell)
    )


def _has_answers(name: str, cell: Any) -> bool:
    return name in ("annotations", "annotator") or _is_result(cell)


def _recognises(row: Row) -> bool:
    return isinstance(row.get("annotations"), list) or _is_flat(_fields(row))


TOOL = Tool(
    name="label-studio",
    recognises=_recognises,
    fields=_fields,
    answers=_answers,
    responses=_ranked_items,
    response_columns=_response_columns,
    has_answers=_has_answers,
    metadata=_METADATA,
)
