"""The `data` section: where the pairs are and how to read them."""

import os
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    field_serializer,
    field_validator,
)

from ordray.config.section import Section, Trait


class Reading(Section):
    """The keys that say where some data is, and how to read it."""

    path: Annotated[str | list[str] | None, Trait.MAY_DIFFER] = None
    """A file, folder, glob, URL or hub data set, a list of them, or `example`."""
    hub_split: str | None = None
    """The split of a hub data set."""
    hub_config: str | None = None
    """The configuration of a hub data set that has several."""
    sheet: str | None = None
    """The sheet of a workbook; unset, the one whose header ordray recognises."""
    encoding: Annotated[str | None, Trait.MAY_DIFFER] = None
    """The encoding of text files without a byte-order mark, such as `cp1252`; unset, UTF-8."""
    separator: Annotated[str | None, Trait.MAY_DIFFER] = None
    """The character between a text table's cells, or `tab`; unset, tabs in a `.tsv` file, else the header line's."""
    header: bool = True
    """Whether a table's first row names its columns. If not, they are named `0`, `1`, …"""
    rows: str | None = None
    """The dotted name of the list of rows in a JSON object; unset, the only such list."""
    columns: dict[str, str | list[str] | None] = {}
    """The file's name for each of ordray's columns; `null` ignores it. `responses` and its ranks may list several."""
    rater_columns: list[str] = []
    """The columns that each hold one rater's votes, where ordray does not find them by itself."""
    votes: Annotated[str | list[str] | None, Trait.MAY_DIFFER] = None
    """A second file with a row for each vote, joined on `id`, or a list of such files."""
    vote_columns: dict[str, str | None] = {}
    """As `columns`, for the votes file."""
    vote_sheet: str | None = None
    """As `sheet`, for the votes file."""
    model_raters: list[str] = []
    """The raters that are models. Those of `ordray judge`'s files are known to be."""
    question: str | None = None
    """The name of the preference, in a Label Studio, Argilla or MTurk export that answers several questions."""
    label_map: dict[str, Annotated[float, Field(ge=0, le=1)] | None] = {}
    """The label that each of the file's words or codes stands for; `null` for no label."""
    label_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """The numbers that say that A is best and that B is, such as `[1, 7]`; those between are read in equal steps."""
    list_order: Literal["best-first", "unordered"] | None = None
    """What the order says in a list of responses that has no ranks or ratings."""
    bad_rows: Literal["error", "skip"] = "error"
    """Stop at a row that cannot be read, or skip and count it."""
    max_pairs: PositiveInt | None = None
    """Use at most this many pairs, picked by a hash of their ids."""

    @field_validator("path", "votes", mode="before")
    @classmethod
    def _paths_as_strings(cls, paths: object) -> object:
        if isinstance(paths, list | tuple):
            return [path_as_string(path) for path in paths]
        return path_as_string(paths)

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, separator: str | None) -> str | None:
        if separator in ("tab", r"\t"):
            return "\t"
        if separator is not None and (len(separator) != 1 or separator in '"\\\r\n'):
            raise ValueError("it should be `tab` or one character, other than a quote, a backslash or a line end")
        return separator

    @field_validator("label_range")
    @classmethod
    def _has_two_ends(cls, ends: list[float] | None) -> list[float] | None:
        if ends and ends[0] == ends[1]:
            raise ValueError("its ends should differ")
        return ends

    @field_validator("columns")
    @classmethod
    def _lists_only_responses(cls, columns: dict[str, object]) -> dict[str, object]:
        listed = {role for role, name in columns.items() if isinstance(name, list)}
        if listed and not {"responses"} <= listed <= {"responses", "ranks", "ratings"}:
            raise ValueError("only `responses` may list several columns, and beside it `ranks` or `ratings`")
        return columns


class Source(Reading):
    weight: Annotated[NonNegativeFloat, Trait.GRID_ONLY] = 1.0
    """Multiplies the loss of its pairs. At 0 they are not trained on, but still held out and reported."""


class Data(Reading):
    sources: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Source] = {}
    """In place of `path`: name → a path, or the keys above and a `weight` (1) on the loss of that source's pairs."""
    max_length: Annotated[int | None, Trait.GRID_ONLY] = Field(default=None, ge=8)
    """Cuts a prompt and its response to so many tokens. Unset: training holds 99% of its texts, scoring reads all."""
    validation: PositiveFloat = 0.1
    """Pairs held out to calibrate and choose settings: a share, or a count if 1 or more."""
    test: PositiveFloat = 0.1
    """Pairs held out to report on: a share, or a count if 1 or more."""
    split_seed: int | None = None
    """Fixes the split; unset, it follows the run's seed."""

    @field_validator("sources", mode="before")
    @classmethod
    def _paths_as_sources(cls, sources: object) -> object:
        if not isinstance(sources, dict):
            return sources or {}
        return {name: as_source(source) for name, source in sources.items() if source is not None}

    @field_serializer("sources")
    def _only_what_is_set(self, sources: dict[str, Source], info: SerializationInfo) -> dict[str, object]:
        return {name: source.model_dump(mode=info.mode, exclude_unset=True) for name, source in sources.items()}

    @property
    def name(self) -> str:
        """Return the names of the sources, or else the paths, as one string for messages."""
        return ", ".join(self.sources or listed(self.path or self.votes))

    def source_section(self, name: str) -> "Data":
        """Return one of `sources` as a `data` section. Keys that it leaves unset are inherited, except `max_pairs`."""
        overrides = self.sources[name].model_dump(exclude_unset=True, exclude={"weight"})
        return self.model_copy(update={"sources": {}, "max_pairs": None} | overrides)


def path_as_string(value: object) -> object:
    """Return a `Path` as a string, and any other value unchanged."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def as_source(value: object) -> object:
    """Expand a source that is written as just its path, or paths, into a mapping. Return other values unchanged."""
    if isinstance(value, str | list | os.PathLike):
        return {"path": value}
    return value


def listed(paths: str | list[str] | None) -> list[str]:
    """Return one path, several or none as a list."""
    if not paths:
        return []
    if isinstance(paths, str):
        return [paths]
    return list(paths)
