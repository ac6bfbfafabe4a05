"""Recognition of a file's schema from its first rows. The user's settings always win."""

import re
from dataclasses import replace

from ordray.config.data import Data
from ordray.data import cells
from ordray.data.files import parquet
from ordray.data.options import ReadOptions
from ordray.data.rows import hash_of_cells
from ordray.data.schema.catalogue import layout_of, tool_of
from ordray.data.schema.columns import unused
from ordray.data.schema.columns.clues import SAMPLE_ROWS, Clues, Sample
from ordray.data.schema.columns.implied import with_implied_roles
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.missing import missing, no_responses
from ordray.data.schema.columns.raters import numbered_raters, possible_labels, rater_columns
from ordray.data.schema.columns.roles import (
    AB,
    CHOSEN_REJECTED,
    JUDGEMENT_ROLES,
    NUMBERS,
    PROMPT_ROLES,
    SCORES,
    Columns,
    find,
    has_judge_columns,
    spelling,
)
from ordray.data.schema.exports import answers
from ordray.data.schema.file_schema import FileSchema
from ordray.data.schema.layouts import chosen_rejected, expansion
from ordray.data.schema.layouts.layout import Layout
from ordray.errors import UserError

_RANKING_ROLES = ("prompt", "input", "system", "history", "context", "tools", "rater", "group", "subset", "split")
_RANKING_ID = re.compile(r"(prompt|question|query|ranking|task|list|session|conversation)id|qid")


def recognise(sample: Sample, data: Data, options: ReadOptions) -> FileSchema:
    """Return the schema of a file of `data.path`. Its layout is None if the file holds votes and no texts."""
    raters = () if data.votes else data.rater_columns  # beside a file of votes, they are that file's columns
    columns = Columns(data.columns, "data.columns", raters)
    clues = Clues(
        sample, data, options, columns, LabelRules.of(data), named=frozenset(columns.named), tool=tool_of(sample.rows)
    )
    clues = with_implied_roles(clues)
    if clues.has(*AB):
        a, b = (clues.roles[side] for side in AB)
        clues = replace(clues, labels=clues.labels.with_sides(a, b, guessed="response_a" not in clues.named))
    layout = layout_of(clues)
    if layout is None:
        return _schema_without_texts(clues)
    return _schema_with_texts(_with_roles_of(layout, clues), layout)


def recognise_votes(sample: Sample, data: Data, options: ReadOptions, labels: LabelRules) -> FileSchema:
    """Return the schema of a file of `data.votes`. `labels` knows the names of the sides in the files of pairs."""
    columns = Columns(data.vote_columns, "data.vote_columns", data.rater_columns)
    if has_judge_columns(sample.rows[0]):  # the settings for people's votes do not apply to a judge's file
        columns = Columns({}, columns.key)
        labels = LabelRules()
    clues = with_implied_roles(Clues(sample, data, options, columns, labels, named=frozenset(columns.named), tool=None))
    if clues.has(*AB):  # its sides may be in another order than the pairs', whose names would then mislead
        a, b = (clues.roles[side] for side in AB)
        clues = replace(clues, labels=labels.with_sides(a, b, guessed="response_a" not in clues.named))
    schema = _schema(clues, layout=None)
    _require_votes(clues, schema)
    return schema


def _schema_without_texts(clues: Clues) -> FileSchema:
    """Return the schema of a file of `data.path` that no layout fits. Raise UserError unless it holds just votes."""
    has_a_side = any(map(clues.has, (*AB, *CHOSEN_REJECTED)))
    if clues.data.votes or not clues.has("id") or has_a_side:
        raise no_responses(clues)
    schema = _schema(clues, layout=None)
    if not schema.has_row_per_vote and not schema.rater_columns:
        raise no_responses(clues)
    _require_votes(clues, schema)
    return schema


def _require_votes(clues: Clues, schema: FileSchema) -> None:
    """Raise UserError unless a file of votes has a column of pair ids and a column of votes or labels."""
    if not clues.has("id"):
        raise missing(clues, "id", why=", which says what pair a vote is on")
    if not schema.has_judgements:
        raise missing(clues, "vote")


def _with_roles_of(layout: Layout, clues: Clues) -> Clues:
    """Return the clues with the roles that the layout assigns, and without those that it cannot use."""
    clues = clues.with_roles(layout.roles)
    if "responses" in layout.roles:  # the layout may extend the user's column to a path inside it
        clues = replace(clues, columns=clues.columns.with_path("responses", layout.roles["responses"]))
    if "rejected" in layout.sides:
        return clues
    # Beside responses A and B, a column such as `chosen_score` may belong to either side.
    named_by_outcome = [
        role
        for role in (*SCORES, "model_a", "model_b")
        if re.search("chosen|rejected", clues.roles.get(role, ""), re.I)
    ]
    return clues.with_roles(dict.fromkeys(named_by_outcome, None))


def _schema_with_texts(clues: Clues, layout: Layout) -> FileSchema:
    """Return the schema of a file of prompts and responses, noting the texts and questions that are left unread.

    `clues` holds the file's first rows and the user's settings, and `clues.named` the roles whose column the user
    named. `layout.sides` are the roles that every row has, such as chosen and rejected, or a list of "responses".
    """
    if layout.has_row_per_response and not clues.has("prompt"):
        raise missing(clues, "prompt", why=", which says whose responses belong together")
    scores_one_by_one = clues.options.lists == "each"
    if "responses" in layout.sides and scores_one_by_one:
        layout = expansion.each_by_itself(layout)
    elif "responses" in layout.sides and clues.options.few_pairs:
        layout = expansion.with_few_pairs(layout)
    elif layout.sides == CHOSEN_REJECTED and "label" in clues.named:
        layout = chosen_rejected.with_labels(layout)

    schema = _schema(clues, layout)
    # Beside a rater and no other votes, a row's two scores are that rater's own ratings, not a model's.
    if layout.labels_are_optional and clues.has("rater", *SCORES):
        has_other_votes = schema.rater_columns or clues.filled("label") or clues.filled("vote")
        schema = replace(schema, scores_are_ratings=not has_other_votes)
    if layout.has_row_per_response:
        schema = replace(schema, ranking_columns=_ranking_columns(clues))
    schema = _with_unused_text(clues, layout, schema)
    _require_context_settled(clues, layout, schema)
    reads_raters_answers = "answers" in layout.reads or clues.named.intersection(JUDGEMENT_ROLES)
    if not reads_raters_answers:  # note the questions that raters answered, if this is a labelling tool's export
        schema = replace(schema, unused_questions=answers.questions(clues))

    if clues.data.votes and not clues.has("id"):
        raise missing(clues, "id", why=", which joins the votes to the pairs (votes on other pairs need data.sources)")
    return schema


def _schema(clues: Clues, layout: Layout | None) -> FileSchema:
    """Build what the schemas of all files have, once a file's layout and the roles of its columns are decided.

    `clues` holds its first rows, and `clues.roles` the column for each role. `layout` is None for a file of votes
    without texts.
    """
    names = tuple(clues.cells)
    raters = []
    if layout is None or layout.may_have_rater_columns:
        raters = rater_columns(clues)
    label_columns = [clues.roles.get("label", ""), clues.roles.get("vote", ""), *raters]
    if layout:
        label_columns.append(layout.question)
    flags = {flag: find(flag, names) for flag in ("swapped", "model_labelled", "rule_labelled")}
    label_rules = clues.labels.in_columns(label_columns)  # a name such as `winner_index` changes what 0 and 1 mean
    schema = FileSchema(
        layout=layout,
        roles=clues.roles,
        labels=label_rules,
        names=names,
        columns=clues.columns,
        fields=clues.tool_fields,
        is_padded=clues.sample.format in parquet.FORMATS,  # these fill a nested object's missing keys with nulls
        has_decimal_comma=_has_decimal_comma(clues),
        rater_columns=raters,
        flag_columns={flag: column for flag, column in flags.items() if column},
        one_is_a_in=_roles_where_one_is_a(clues, layout),
    )
    if raters and not clues.columns.raters:  # they were found by their names, so some may have been missed
        return replace(schema, unused_labels=possible_labels(clues, schema.unused))
    if not raters and layout and layout.may_have_rater_columns:  # a label or vote column was read in their place
        return replace(schema, unused_labels=numbered_raters(clues, schema.unused))
    return schema


def _roles_where_one_is_a(clues: Clues, layout: Layout | None) -> frozenset[str]:
    """Return the roles in which 1 is known to say that A is better. Elsewhere it may be the winner's index."""
    is_by_ordray = bool(clues.sample.stamp) or has_judge_columns(clues.cells)
    are_votes_on_texts = bool(clues.data.path) and clues.columns.key == "data.vote_columns"
    # With no texts and no systems there is no A to get wrong: the labels come out the way that they went in.
    has_sides = layout is not None or are_votes_on_texts or clues.has("model_a")
    if is_by_ordray or not has_sides:
        return frozenset({"label", "vote", "gold"})
    has_ordrays_names = all(spelling(clues.roles.get(role, "")) == spelling(role) for role in (*AB, "label"))
    if has_ordrays_names:
        return frozenset({"label", "gold"})
    return frozenset()


def _has_decimal_comma(clues: Clues) -> bool:
    """Return whether a score or weight has a comma that cannot separate thousands, as in `0,5`."""
    numbers = [cell.strip() for role in NUMBERS for cell in clues.filled(role) if isinstance(cell, str)]
    with_comma = [number for number in numbers if "," in number and not cells.THOUSANDS.fullmatch(number)]
    return any(cells.as_number(number) is not None for number in with_comma)


def _ranking_columns(clues: Clues) -> list[str]:
    """Return the columns that are equal in all rows of one ranking, in a file with a row for each response."""
    columns = [clues.roles[role] for role in _RANKING_ROLES if role in clues.roles]
    columns += [name for name in clues.cells if _RANKING_ID.fullmatch(spelling(name)) or unused.is_context(name)]
    if not clues.has("id"):
        return columns
    id_column = clues.roles["id"]
    distinct = {(hash_of_cells(row, columns), str(row.get(id_column))) for row in clues.rows}
    if len(distinct) == len(clues.rows):  # an id is the response's own
        return columns
    return [*columns, id_column]


def _require_context_settled(clues: Clues, layout: Layout, schema: FileSchema) -> None:
    """Raise UserError if prose in an unread column such as `passage` would not reach the model, unasked."""
    if "context" in clues.data.columns or layout.lists_generations:
        return
    for name in schema.unused_text:
        if unused.is_context(name) and unused.holds_prose(clues.cells[name]):
            raise UserError(
                f"{clues.sample.name} has text in the column {name}, which the model would not see. If the raters saw "
                f"it, put it before the prompt with data.columns.context={name}. If not, set "
                f"data.columns.context={clues.roles.get('context', 'null')}."
            )


def _with_unused_text(clues: Clues, layout: Layout, schema: FileSchema) -> FileSchema:
    """Return the schema with the unused columns whose text the raters may have seen and the model will not."""
    read = [clues.roles[role] for role in (*PROMPT_ROLES, *layout.sides, "response", "text") if role in clues.roles]
    read += layout.reads.get("responses", ())
    unread = schema.unused
    if clues.tool:
        unread = [name for name in unread if not clues.tool.is_bookkeeping(name, schema.names)]
    # A column `text` often repeats the whole pair, so it counts as unread only where the prompt is missing.
    read_by_this_layout = [name for name in read if name not in unread]
    return replace(
        schema,
        unused_text=unused.unused_text(clues.rows, unread, read, is_all=len(clues.rows) < SAMPLE_ROWS),
        possible_prompts=unused.possible_prompts(clues.rows, unread, read_by_this_layout),
    )
