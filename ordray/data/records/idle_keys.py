"""Keys of a `data` section that name something which none of its files has, such as a question or a sheet."""

import glob

from ordray import storage
from ordray.config.data import Data, listed
from ordray.data.records.file import File
from ordray.errors import UserError

_ONLY_FOR = {
    "question": (
        "a question of a Label Studio, Argilla or MTurk export whose answers are read",
        "To take the labels from a column, set data.columns.label=NAME in its place.",
    ),
    "sheet": ("a sheet of a workbook", "Unset it."),
    "rows": ("a list inside a JSON object", "Unset it."),
    "hub_split": ("a split of a hub data set or a folder", "Unset it."),
    "hub_config": ("a configuration of a hub data set", "Unset it."),
    "columns": ("columns of data.path", "For the columns of data.votes, set data.vote_columns."),
    "rater_columns": (
        "raters' columns beside responses A and B, or in a file of votes",
        "Name the responses in data.columns.response_a and data.columns.response_b, or unset it.",
    ),
    "vote_columns": ("columns of a file of people's votes", "Set data.votes; or for data.path, set data.columns."),
    "vote_sheet": ("a sheet of a workbook of votes", "Set data.votes to one, or unset it."),
}
"""For each key that only some files have a use for: what it names, and what to do if the data has no such thing."""


def keys_in_use(data: Data, files: list[File], vote_files: list[File]) -> set[str]:
    """Return those of the keys that only some files have a use for, which one of these files has."""
    if not data.path:  # `files` are then those of `data.votes`
        vote_files = files
        files = []
    is_in_use = {
        "question": any(file.schema.layout and file.schema.layout.question for file in files),
        "sheet": any(file.source.format == "xlsx" for file in files),
        "rows": any(file.source.has_named_rows for file in files),
        "hub_split": data.hub_split and any(map(_has_splits, listed(data.path))),
        "hub_config": any(file.source.format == "hub" for file in files + vote_files),
        "columns": files,
        "rater_columns": any(file.schema.rater_columns for file in files + vote_files),
        "vote_columns": any(not file.schema.is_judge_output for file in vote_files),
        "vote_sheet": any(file.source.format == "xlsx" for file in vote_files),
    }
    return {key for key, in_use in is_in_use.items() if in_use}


def refuse_idle_keys(data: Data, in_use: set[str]) -> None:
    """Raise UserError if `data` sets a key that only some files have a use for, and it is not among `in_use`."""
    for key, (meaning, fix) in _ONLY_FOR.items():
        value = getattr(data, key)
        if value and key not in in_use:
            raise UserError(f"data.{key} ({value}) names {meaning}, and {data.name} has none. {fix}")


def _has_splits(path: str) -> bool:
    """Return whether a path that could be read is a folder or a hub data set."""
    if path == "example" or path.startswith(("http://", "https://")) or glob.has_magic(path):
        return False
    return not storage.info(path).is_file
