"""Recognition of a file's schema from its first rows. Nothing here opens a file, and the user's settings always win."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ordray.config.data import Data
from ordray.data import cells, messages
from ordray.data.files import parquet
from ordray.data.options import ReadOptions
from ordray.data.records import gathering as rows
from ordray.data.rows import Row
from ordray.data.schema.columns import unused
from ordray.data.schema.columns.clues import SAMPLE_ROWS, Clues, Sample
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.missing import missing, no_responses
from ordray.data.schema.columns.raters import possible_labels, rater_columns
from ordray.data.schema.columns.roles import Columns, find, spelling
from ordray.data.schema.exports import answers, argilla, label_studio, mturk
from ordray.data.schema.file_schema import NUMBERS, PROMPT_ROLES, SCORES, FileSchema, has_judge_columns
from ordray.data.schema.layouts import expansion, layouts, rankings, rm_bench, texts
from ordray.data.schema.layouts.layouts import AB, CHOSEN_REJECTED, Layout
from ordray.errors import BadRow

_TOOLS = (label_studio.TOOL, argilla.TOOL, mturk.TOOL)
_HELPSTEER = {"overall_preference": ["context", "response1"], "preference_strength": ["prompt", "response_1"]}


def _export_layout(clues: Clues) -> Layout | None:
    """Return the layout of a labelling tool's export, or None. Raters' answers replace any label in its tasks."""
    if clues.tool is None or not clues.named.isdisjoint(("label", "vote", "ranks", "ratings")):
        return None
    task_layout = _first_match((entry for entry in LAYOUTS if isinstance(entry, Layout)), clues)
    layout = answers.layout(clues, clues.has_labels or bool(task_layout and not task_layout.labels_are_optional))
    if layout is None or "responses" in layout.sides:
        return layout
    if task_layout and "rejected" in task_layout.sides:  # the raters' answers supersede the task's chosen and rejected
        raise missing(clues, *AB, why=", as its raters saw them")
    return task_layout and layout


LAYOUTS: tuple[Callable[[Clues], Layout | None], ...] = (
    rankings.configured_layout,
    _export_layout,
    layouts.REWARDBENCH,
    rm_bench.LAYOUT,
    layouts.REWARDBENCH_2,
    layouts.HH,
    layouts.SCORED,
    layouts.SHAREGPT,
    layouts.TRL,
    layouts.TRL_IMPLICIT,
    layouts.MS_SWIFT,
    layouts.HELPSTEER_2,
    layouts.HELPSTEER_3,
    layouts.ARENA_KAGGLE,
    layouts.MULTIPREF,
    layouts.SAFE_RLHF,
    layouts.SHP,
    layouts.ALPACAEVAL,
    rankings.in_numbered_columns,
    layouts.ARENA,
    layouts.ORDRAY,
    rankings.in_lists_or_rows,
)
"""The layouts in order of priority: the first match wins. A function builds a layout to fit each file."""


def recognise(sample: Sample, data: Data, options: ReadOptions) -> FileSchema:
    """Return the schema of a file of `data.path`. Its layout is None if the file holds votes and no texts."""
    columns = Columns(data.columns, "data.columns", () if data.votes else data.rater_columns)
    tool = tool_of(sample.rows)
    clues = _with_implied_roles(
        Clues(sample, data, options, columns, LabelRules.of(data), frozenset(columns.named), tool)
    )
    if clues.has(*AB):
        a, b = (clues.roles[side] for side in AB)
        clues = replace(clues, labels=clues.labels.with_sides(a, b, guessed="response_a" not in clues.named))
    if layout := _first_match(LAYOUTS, clues):
        clues = clues.with_roles(layout.roles)
        if "responses" in layout.roles:  # the layout may extend the user's column to a path inside it
            clues = replace(clues, columns=clues.columns.with_path("responses", layout.roles["responses"]))
        if "rejected" not in layout.sides:
            clues = clues.with_roles(dict.fromkeys(_roles_named_by_outcome(clues.roles)))
        if layout.has_row_per_response and not clues.has("prompt"):
            raise missing(clues, "prompt", why=", which says whose responses belong together")
        if "responses" in layout.sides and options.lists == "each":
            layout = expansion.each_by_itself(layout)
        elif layout.sides == CHOSEN_REJECTED and "label" in clues.named:
            layout = layouts.with_labels(layout)
    elif data.votes or not clues.has("id") or any(map(clues.has, (*AB, *CHOSEN_REJECTED))):
        raise no_responses(clues)  # nor can it be a file of votes without texts
    schema = _schema(clues, layout)
    if layout is None:
        if not schema.has_row_per_vote and not schema.rater_columns:
            raise no_responses(clues)
        _require_votes(clues, schema)
    if data.votes and not clues.has("id"):
        raise missing(clues, "id", why=", which joins the votes to the pairs (votes on other pairs need data.sources)")
    return schema


def recognise_votes(sample: Sample, data: Data, options: ReadOptions, labels: LabelRules) -> FileSchema:
    """Return the schema of a file of `data.votes`. `labels` knows the names of the sides in the files of pairs."""
    columns = Columns(data.vote_columns, "data.vote_columns", data.rater_columns)
    if has_judge_columns(sample.rows[0]):  # the settings for people's votes do not apply to a judge's file
        columns, labels = Columns({}, columns.key), LabelRules()
    clues = _with_implied_roles(Clues(sample, data, options, columns, labels, frozenset(columns.named), None))
    _require_votes(clues, schema := _schema(clues, None))
    return schema


def tool_of(first_rows: list[Row]) -> answers.Tool | None:
    """Return the labelling tool that exported these rows, or None."""
    return next((tool for tool in _TOOLS if any(map(tool.recognises, first_rows))), None)


def _first_match(entries: Iterable[Callable[[Clues], Layout | None]], clues: Clues) -> Layout | None:
    return next(filter(None, (entry(clues) for entry in entries)), None)


def _require_votes(clues: Clues, schema: FileSchema) -> None:
    """Raise UserError unless a file of votes has a column of pair ids and a column of votes or labels."""
    if not clues.has("id"):
        raise missing(clues, "id", why=", which says what pair a vote is on")
    if not schema.has_judgements:
        raise missing(clues, "vote")


def _schema(clues: Clues, layout: Layout | None) -> FileSchema:
    """Build the schema of a file whose layout and column roles are decided."""
    names, roles = tuple(clues.cells), clues.roles
    raters = rater_columns(clues) if layout is None or layout.may_have_rater_columns else []
    numbers = [cell.strip() for role in NUMBERS for cell in clues.filled(role) if isinstance(cell, str)]
    has_other_votes = raters or clues.filled("label") or clues.filled("vote")
    may_be_ratings = layout is not None and layout.labels_are_optional and clues.has("rater", *SCORES)
    question = layout.question if layout else ""
    with_comma = [cell for cell in numbers if "," in cell and not cells.THOUSANDS.fullmatch(cell)]
    schema = FileSchema(
        layout=layout,
        roles=roles,
        labels=clues.labels.in_columns([roles.get("label", ""), roles.get("vote", ""), *raters, question]),
        names=names,
        columns=clues.columns,
        fields=clues.tool.fields if clues.tool else None,
        is_padded=clues.sample.format in parquet.FORMATS,
        has_decimal_comma=any(cells.as_number(cell) is not None for cell in with_comma),
        scores_are_ratings=may_be_ratings and not has_other_votes,
        rater_columns=raters,
        flag_columns={flag: name for flag in ("swapped", "model_labelled") if (name := find(flag, names))},
        ranking_columns=rows.ranking_columns(clues.rows, roles) if layout and layout.has_row_per_response else [],
    )
    if raters and not clues.columns.raters:
        schema = replace(schema, unused_labels=possible_labels(clues, schema.unused))
    if layout is None:
        return schema
    read = [roles[role] for role in (*PROMPT_ROLES, *layout.sides, "response", "text") if role in roles]
    read += layout.reads.get("responses", ())
    others = [name for name in schema.unused if not (clues.tool and clues.tool.is_bookkeeping(name, names))]
    reads_no_answers = "answers" not in layout.reads and clues.named.isdisjoint(("label", "vote", "ranks", "ratings"))
    return replace(
        schema,
        unused_text=unused.unused_text(clues.rows, others, read, is_all=len(clues.rows) < SAMPLE_ROWS),
        unused_questions=answers.questions(clues) if reads_no_answers else [],
    )


def _with_implied_roles(clues: Clues) -> Clues:
    """Return the clues with roles corrected for the columns that do not hold what their names suggest."""
    clues.columns.require_chosen(tuple(clues.cells), clues.sample.name)
    sample, matched, knows = clues.cells, clues.roles, clues.labels.knows
    roles: dict[str, str | None] = {"weight": "weight"} if clues.sample.stamp and "weight" in sample else {}
    gold = [str(cell).strip() for cell in clues.filled("gold") if not cells.is_missing(cell)]
    if gold and not any(cells.as_number(cell) is not None or knows(cell) or _is_boolean(cell) for cell in gold):
        roles["gold"] = None  # a reference answer
    for role, fits in (("history", _is_history), ("tools", _are_tools)):
        filled = [cell for cell in clues.filled(role) if not cells.is_empty(cell)]
        if filled and not any(map(fits, filled)):
            roles[role] = None
    if {"human_ref_A", "human_ref_B", "history"} <= sample.keys() and not clues.has("response_a"):  # SHP
        roles |= {"prompt": "history", "response_a": "human_ref_A", "response_b": "human_ref_B"}
        roles |= dict.fromkeys(("history", *SCORES))  # its scores are counts of upvotes
    if clues.has("turn") and not ("question_id" in sample and min(cells.numbers(clues.filled("turn")), default=1) >= 1):
        roles["turn"] = None  # not MT-Bench's
    picks = [cell for side in CHOSEN_REJECTED for cell in clues.filled(side) if not cells.is_missing(cell)]
    known = sum(isinstance(cell, str) and knows(cell) for cell in picks)
    names_a_side = clues.has("chosen") and known > (0.9 if clues.has("rejected") else 0.5) * len(picks)
    if clues.has(*AB) and names_a_side and not clues.has_labels:
        roles |= {"label": matched["chosen"], "chosen": None}
    roles |= _listed_vote_roles(clues)
    for strength, names in _HELPSTEER.items():
        if clues.has(strength) and matched.keys().isdisjoint(("label", "vote", "chosen")):
            is_helpsteer = (
                not matched.keys().isdisjoint(("individual_preference", "all_preferences_unprocessed"))
                or min(cells.numbers(clues.filled(strength)), default=0) < 0
                or [matched.get("prompt"), matched.get("response_a")] == names
            )
            if clues.labels.is_told or not is_helpsteer:
                roles["label"] = matched[strength]
    return clues.with_roles(roles)


def _listed_vote_roles(clues: Clues) -> dict[str, str | None]:
    """Return the roles of a column that lists each row's votes, and of one that lists their raters; {} if none does.

    A list in `labels` may have an item for each response, so it counts only beside a list of raters.
    """
    first_cells = {name: cells.nested(filled[0]) for name, filled in clues.cells.items() if filled}
    lists = {spelling(name): name for name, cell in first_cells.items() if isinstance(cell, list)}
    raters = [lists[name] for name in ("raters", "annotators", "workers", "labelers") if name in lists]
    votes = lists.get("votes")
    if raters and not votes:
        votes = lists.get("labels")
    if not votes or clues.has("vote") or votes in clues.columns.chosen.values():
        return {}
    roles: dict[str, str | None] = {"vote": votes}
    if raters:
        roles["rater"] = raters[0]
    if clues.roles.get("label") == votes:
        roles["label"] = None
    return roles


def _roles_named_by_outcome(roles: dict[str, str]) -> list[str]:
    """Return the score and model roles whose columns are named after chosen or rejected.

    Beside responses A and B, such a column may belong to either side, so it cannot be used.
    """
    side_roles = (*SCORES, "model_a", "model_b")
    return [role for role in side_roles if re.search("chosen|rejected", roles.get(role, ""), re.I)]


def _is_boolean(word: str) -> bool:
    return word.lower() in ("true", "false")


def _is_history(cell: Any) -> bool:
    return texts.is_list_of_twos(cells.nested(cell)) or _can_read(texts.history, cell)


def _are_tools(cell: Any) -> bool:
    return _can_read(messages.offer, cell)


def _can_read(reader: Callable[[Any], object], cell: Any) -> bool:
    try:
        reader(cell)
    except BadRow:
        return False
    return True
