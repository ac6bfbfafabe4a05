"""The report of how the data was read (files, columns, label meanings, notes and warnings), for the user to check."""

from collections.abc import Iterable, Iterator

import numpy as np

from ordray.data.pairs.intake import Intake
from ordray.data.records.file import File
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.file_schema import FileSchema
from ordray.data.types import Pairs, Reading

_SENTENCES_SHOWN = 6


def describe(pairs: Pairs, intake: Intake, files: list[File], vote_files: list[File]) -> Reading:
    """Build the report of how `files` and `vote_files` were read into `pairs`.

    `intake` is the reader of their rows, which has kept counts, the first bad rows and an example.
    """
    first_schema = files[0].schema
    all_files = files + vote_files
    duplicates = 0
    if pairs.has_texts:
        duplicates = len(pairs) - len(np.unique(pairs.content))  # `content` is a hash of each pair's texts
    has_edits = bool(pairs.by_rule.any())  # synthetic pairs from `ordray check`, which a rule has labelled
    reading: Reading = {
        "files": [file.source.name for file in files],
        "format": "+".join(sorted({file.source.format for file in files})),
        "rows": sum(file.row_count for file in files),
        "columns": first_schema.used,
        "unused_columns": first_schema.unused,
        "rater_columns": _distinct(name for file in all_files for name in file.schema.rater_columns),
        "labels": _how_labels_were_read(all_files, has_edits=has_edits),
        "zero_one": any(file.reader.labels.zero_one for file in all_files),  # labels of only 0 and 1
        "example": intake.example,
        "notes": [
            *_id_notes(intake.naming.per_vote_ids),
            *_file_notes(files),
            *_text_notes(first_schema, intake),
            *_label_notes(pairs, first_schema),
            *_rater_notes(pairs),
        ],
        "warnings": _distinct(warning for file in all_files for warning in _unused_warnings(file.schema)),
        "bad_rows": intake.bad_rows,
        "duplicates": duplicates,
    }
    if vote_files:
        reading["votes"] = {
            "files": [file.source.name for file in vote_files],
            "columns": vote_files[0].schema.used,
            "read": intake.rows["votes"],
            "bad_row": intake.rows["bad_votes"],
        }
    return reading


def layout_name(files: list[File]) -> str:
    """Return the names of the files' layouts joined by "+", such as "ordray-votes+trl"."""

    def name(schema: FileSchema) -> str:
        if schema.layout is None:
            return "votes"
        if schema.layout.may_have_rater_columns and (schema.has_row_per_vote or schema.rater_columns):
            return f"{schema.layout.name}-votes"
        return schema.layout.name

    return "+".join(sorted({name(file.schema) for file in files}))


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _how_labels_were_read(files: list[File], *, has_edits: bool) -> str:
    """Return what the layouts say of their labels, and then how each file's words and numbers were read."""
    by_layouts = [file.schema.layout.labels for file in files if file.schema.layout]
    by_readers = [file.reader.labels.sentence() for file in files]
    sentences = _distinct(filter(None, by_layouts + by_readers))
    if has_edits:
        sentences.insert(0, "The labels of edits come from rules, not from people.")
    return " ".join(sentences[:_SENTENCES_SHOWN]) or "There are no labels."


def _id_notes(with_per_vote_ids: list[File]) -> Iterator[str]:
    """Yield a note on each id column that was ignored because it numbers votes, not pairs."""
    for name in _distinct(file.schema.roles["id"] for file in with_per_vote_ids):
        yield (
            f"Each vote has its own {name} while texts repeat, so pairs were told apart by their texts. "
            f"To keep the rows apart, set data.columns.id={name}."
        )


def _file_notes(files: list[File]) -> Iterator[str]:
    """Yield notes on individual files, such as those that are held out or whose columns differ from the first's.

    `schema.used` maps each role that is read, such as "prompt", to the file's column for it.
    """
    unlike_the_first = {}  # one file for each other set of columns; going backwards leaves the earliest
    for file in reversed(files):
        if file.schema.used != files[0].schema.used:
            unlike_the_first[str(file.schema.used)] = file
    for file in list(unlike_the_first.values())[:_SENTENCES_SHOWN]:
        roles = ", ".join(f"{role} from {name}" for role, name in file.schema.used.items())
        yield f"{file.source.name} has other columns, and the layout {layout_name([file])}: {roles}."
    if any(file.schema.scores_are_ratings for file in files):
        yield "Each row is its rater's vote for the response that it scores higher."
    held_out = [file.source.name for file in files if file.source.split]  # split 0 is train
    if held_out:
        yield f"Marked as held out, by their names: {', '.join(held_out)}."


def _unused_warnings(schema: FileSchema) -> Iterator[str]:
    """Yield warnings about unread columns and questions that the user probably expects to be read."""
    questions = ", ".join(schema.unused_questions)
    if questions:
        yield f"The answers to {questions} are not read. If one is the preference, set data.question=NAME."
    if schema.unused_labels:
        yield (
            f"The labels in {', '.join(schema.unused_labels)} are not read. "
            "If they are raters' votes, list every rater's column in data.rater_columns."
        )
    if schema.layout and "margin" in map(spelling, schema.unused):
        yield "The column margin is not read, unlike in TRL. To say how much better a side is, give it a soft label."
    for name in schema.unused_text:
        yield (
            f"The model will not see the text in the column {name}. "
            f"If the raters saw it, put it before the prompt with data.columns.context={name}."
        )


def _text_notes(schema: FileSchema, intake: Intake) -> Iterator[str]:
    """Yield notes on an ignored weight column, lone or repeated responses, and missing prompts or responses."""
    if "weight" in map(spelling, schema.unused):
        yield "Pairs are not weighted by the column of that name. To have that, set data.columns.weight=NAME."
    if intake.rows["one_response"]:
        yield f"Responses that are their prompt's only one, and make no pair: {intake.rows['one_response']:,}."
    if intake.rows["repeats"]:
        yield (
            f"Rows that judge a prompt's response again, and are averaged: {intake.rows['repeats']:,}. "
            "Rows by different raters stay apart if data.columns.rater names their column."
        )
    if intake.example is None:
        yield "No columns of responses were found, so these are votes without texts."
    elif "prompt" not in schema.roles and not intake.example["prompt"]:
        yield "No prompt was found. If a column holds it, set data.columns.prompt."


def _label_notes(pairs: Pairs, schema: FileSchema) -> Iterator[str]:
    """Yield a note on the pairs that have no label or vote, or on where labels may be if none were found."""
    judged = [judgements.pair for judgements in (pairs.given, pairs.votes) if judgements is not None]
    if judged:
        unlabelled = len(pairs) - np.count_nonzero(np.bincount(np.concatenate(judged)))
        if unlabelled:
            yield f"Pairs with no label or vote: {unlabelled:,}."
    elif schema.unused:
        yield (
            f"No labels were found. If they are among {', '.join(schema.unused[:12])}, "
            "set data.columns.label, or data.rater_columns if each rater has a column."
        )


def _rater_notes(pairs: Pairs) -> Iterator[str]:
    """Yield notes on a rater's repeated votes on a pair, and on a rater's name that is spelled in two ways."""
    votes = pairs.votes
    if votes is None or not votes.raters:
        return
    is_named = votes.rater >= 0
    rater_and_pair = votes.rater[is_named] * len(pairs) + votes.pair[is_named]  # as one number
    distinct, counts = np.unique(rater_and_pair, return_counts=True)
    if counts.max() > 1:
        busiest, pair = divmod(int(distinct[counts.argmax()]), len(pairs))
        yield (
            f"Votes that repeat a rater's own on a pair: {(counts - 1).sum():,}, and each counts. "
            f"For example, {votes.raters[busiest]} voted {counts.max()} times on {pairs.id[pair]}."
        )
    by_spelling: dict[str, str] = {}
    for rater in votes.raters:
        other = by_spelling.setdefault(spelling(rater), rater)
        if other != rater:
            yield f"{other} and {rater} count as two raters. If they are one, give them one spelling."
            return
