"""From a file's first rows to its schema. Nothing here opens a file, and what the user has set always stands."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ordray.config.data import Data
from ordray.pairs import cells, messages
from ordray.pairs.formats import parquet
from ordray.pairs.formats.source import BadRow, Row
from ordray.pairs.ingest import layouts, releases, rm_bench, texts, unused
from ordray.pairs.ingest.clues import SAMPLE_ROWS, Clues, ReadOptions, Sample
from ordray.pairs.ingest.columns import Columns, find, spelling
from ordray.pairs.ingest.exports import answers, argilla, label_studio, mturk
from ordray.pairs.ingest.labels import LabelRules
from ordray.pairs.ingest.layouts import AB, CHOSEN_REJECTED, Layout
from ordray.pairs.ingest.missing import missing, no_responses
from ordray.pairs.ingest.rankings import columns as rankings
from ordray.pairs.ingest.rankings import generations, rows
from ordray.pairs.ingest.rater_columns import rater_columns
from ordray.pairs.ingest.records import NUMBERS, OF_THE_PROMPT, SCORES, FileSchema, is_of_a_judge

_TOOLS = (label_studio.TOOL, argilla.TOOL, mturk.TOOL)
_HELPSTEER = {"overall_preference": ["context", "response1"], "preference_strength": ["prompt", "response_1"]}


def _exported(clues: Clues) -> Layout | None:
    """A labelling tool's export. Its raters' answers replace any label of the layout that its tasks have."""
    if clues.tool is None or not clues.named.isdisjoint(("label", "vote", "ranks", "ratings")):
        return None
    of_tasks = _first_match((entry for entry in LAYOUTS if isinstance(entry, Layout)), clues)
    found = answers.layout(clues, clues.has_labels or (of_tasks is not None and not of_tasks.labels_are_optional))
    if found is None or "responses" in found.sides:
        return found
    if of_tasks and "rejected" in of_tasks.sides:  # the raters' answers are later than the task's own verdict
        raise missing(clues, *AB, why=", as its raters saw them")
    return of_tasks and found


LAYOUTS: tuple[Callable[[Clues], Layout | None], ...] = (
    rankings.as_named,
    _exported,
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
"""A file has the first that matches. A function stands for a layout that is made to fit each file."""


def recognise(sample: Sample, data: Data, options: ReadOptions) -> FileSchema:
    """The schema of a file of `data.path`. It has no layout if the file holds votes and no texts."""
    columns = Columns(data.columns, "data.columns", () if data.votes else data.rater_columns)
    tool = tool_of(sample.rows, options.text_rules)
    clues = _with_implied_roles(
        Clues(sample, data, options, columns, LabelRules.of(data), frozenset(columns.named), tool)
    )
    if clues.has(*AB):
        a, b = (clues.roles[side] for side in AB)
        clues = replace(clues, labels=clues.labels.with_sides(a, b, guessed="response_a" not in clues.named))
    if layout := _first_match(LAYOUTS, clues):
        clues = clues.with_roles(layout.roles)
        if "responses" in layout.roles:  # which may lead on from the user's column to the texts inside it
            clues = replace(clues, columns=clues.columns.reaching("responses", layout.roles["responses"]))
        if "rejected" not in layout.sides:
            clues = clues.with_roles(dict.fromkeys(_named_by_verdict(clues.roles)))
        if layout.has_a_row_a_response and not clues.has("prompt"):
            raise missing(clues, "prompt", why=", which says whose responses belong together")
        if "responses" in layout.sides and options.lists == "each":
            layout = generations.layout(layout)
        elif layout.sides == CHOSEN_REJECTED and "label" in clues.named:
            layout = layouts.with_labels(layout)
    schema = _schema(clues, layout)
    if layout is None:
        has_texts = not clues.roles.keys().isdisjoint((*AB, *CHOSEN_REJECTED))
        if data.votes or has_texts or not (schema.has_a_row_a_vote or schema.rater_columns) or not clues.has("id"):
            raise no_responses(clues)
        _require_votes(clues, schema)
    if data.votes and not clues.has("id"):
        raise missing(clues, "id", why=", which joins the votes to the pairs (votes on other pairs need data.sources)")
    return schema


def recognise_votes(sample: Sample, data: Data, options: ReadOptions, labels: LabelRules) -> FileSchema:
    """The schema of a file of `data.votes`. `labels` knows the names of the sides in the files of pairs."""
    columns = Columns(data.vote_columns, "data.vote_columns", data.rater_columns)
    if is_of_a_judge(sample.rows[0]):  # what the user has set for people's votes does not apply to it
        columns, labels = Columns({}, columns.key), LabelRules()
    clues = _with_implied_roles(Clues(sample, data, options, columns, labels, frozenset(columns.named), None))
    _require_votes(clues, schema := _schema(clues, None))
    return schema


def tool_of(first_rows: list[Row], text_rules: int) -> answers.Tool | None:
    """The labelling tool that exported these rows."""
    tools = _TOOLS if releases.reads_exports(text_rules, first_rows) else ()
    return next((tool for tool in tools if any(map(tool.recognises, first_rows))), None)


def _first_match(entries: Iterable[Callable[[Clues], Layout | None]], clues: Clues) -> Layout | None:
    return next(filter(None, (entry(clues) for entry in entries)), None)


def _require_votes(clues: Clues, schema: FileSchema) -> None:
    if not clues.has("id"):
        raise missing(clues, "id", why=", which says what pair a vote is on")
    if not schema.has_judgements:
        raise missing(clues, "vote")


def _schema(clues: Clues, layout: Layout | None) -> FileSchema:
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
        text_rules=clues.options.text_rules,
        is_padded=clues.sample.format in parquet.FORMATS and releases.strips_padding(clues.options.text_rules),
        has_decimal_comma=any(cells.as_number(cell) is not None for cell in with_comma),
        scores_are_ratings=may_be_ratings and not has_other_votes,
        rater_columns=raters,
        marks={mark: name for mark in ("swapped", "model_labelled") if (name := find(mark, names))},
        ranking_columns=rows.ranking_columns(clues.rows, roles) if layout and layout.has_a_row_a_response else [],
    )
    if layout is None or not releases.minds_unused_text(clues.options.text_rules):
        return schema
    read = [roles[role] for role in (*OF_THE_PROMPT, *layout.sides, "response", "text") if role in roles]
    read += layout.reads.get("responses", ())
    others = [name for name in schema.unused if not (clues.tool and clues.tool.is_bookkeeping(name, names))]
    reads_no_answers = "answers" not in layout.reads and clues.named.isdisjoint(("label", "vote", "ranks", "ratings"))
    return replace(
        schema,
        unused_text=unused.unused_text(clues.rows, others, read, is_all=len(clues.rows) < SAMPLE_ROWS),
        unused_questions=answers.questions(clues) if reads_no_answers else [],
    )


def _with_implied_roles(clues: Clues) -> Clues:
    """Give other roles to the columns that do not hold what their names suggest."""
    clues.columns.require_chosen(tuple(clues.cells), clues.sample.name)
    clues = clues.with_roles(releases.unknown_roles(clues.options.text_rules, clues.roles))
    sample, found, knows = clues.cells, clues.roles, clues.labels.knows
    roles: dict[str, str | None] = {"weight": "weight"} if clues.sample.stamp and "weight" in sample else {}
    gold = [str(cell).strip() for cell in clues.filled("gold") if not cells.is_missing(cell)]
    if gold and not any(cells.as_number(cell) is not None or knows(cell) or _is_truth(cell) for cell in gold):
        roles["gold"] = None  # a reference answer
    for role, reader in (("history", texts.history), ("tools", messages.offer)):
        filled = [cell for cell in clues.filled(role) if not cells.is_empty(cell)]
        if filled and not any(_can_read(reader, cell) for cell in filled):
            roles[role] = None
    if {"human_ref_A", "human_ref_B", "history"} <= sample.keys() and not clues.has("response_a"):  # SHP
        roles |= {"prompt": "history", "response_a": "human_ref_A", "response_b": "human_ref_B"}
        roles |= dict.fromkeys(("history", *SCORES))  # its scores are counts of upvotes
    if clues.has("turn") and not ("question_id" in sample and min(cells.numbers(clues.filled("turn")), default=1) >= 1):
        roles["turn"] = None  # not MT-Bench's
    picks = [cell for side in CHOSEN_REJECTED for cell in clues.filled(side) if not cells.is_missing(cell)]
    known = sum(isinstance(cell, str) and knows(cell) for cell in picks)
    names_a_side = clues.has("chosen") and known > (0.9 if clues.has("rejected") else 0.5) * len(picks)
    if clues.has(*AB) and names_a_side and not clues.has_labels and releases.is_current(clues.options.text_rules):
        roles |= {"label": found["chosen"], "chosen": None}
    lists = {
        spelling(name): name for name, filled in sample.items() if filled and isinstance(cells.nested(filled[0]), list)
    }
    raters = [lists[name] for name in ("raters", "annotators", "workers", "labelers") if name in lists]
    if (votes := lists.get("votes") or lists.get("labels")) and raters and not clues.has("vote"):
        label = found.get("label")
        roles |= {"vote": votes, "rater": raters[0], "label": None if label == votes else label}
    for strength, names in _HELPSTEER.items():
        if clues.has(strength) and found.keys().isdisjoint(("label", "vote", "chosen")):
            is_helpsteer = (
                not found.keys().isdisjoint(("individual_preference", "all_preferences_unprocessed"))
                or min(cells.numbers(clues.filled(strength)), default=0) < 0
                or [found.get("prompt"), found.get("response_a")] == names
            )
            if clues.labels.is_told or not is_helpsteer:
                roles["label"] = found[strength]
    return clues.with_roles(roles)


def _named_by_verdict(roles: dict[str, str]) -> list[str]:
    """Beside A and B, the chosen one's score or model may be either side's."""
    of_sides = (*SCORES, "model_a", "model_b")
    return [role for role in of_sides if re.search("chosen|rejected", roles.get(role, ""), re.I)]


def _is_truth(word: str) -> bool:
    return word.lower() in ("true", "false")


def _can_read(reader: Callable[[Any], object], cell: Any) -> bool:
    try:
        reader(cell)
    except BadRow:
        return False
    return True
