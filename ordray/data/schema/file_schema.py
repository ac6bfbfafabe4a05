"""A file's schema: its layout, the role of each column, and what its labels mean."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ordray.data.rows import Row
from ordray.data.schema.columns.label_rules import LabelRules
from ordray.data.schema.columns.roles import AB, PROMPT_ROLES, SCORES, Columns, has_judge_columns
from ordray.data.schema.layouts.layout import Layout

_VOTE_FILE_ROLES = ("id", "rater", "vote", "label", "gold", "group", "subset", "split", "model_a", "model_b")
_COMMON_ROLES = ("id", "rater", "group", "subset", "split", "weight", "loss_weight", *PROMPT_ROLES)
_TWO_SIDED_ROLES = ("vote", "gold", "model_a", "model_b", *SCORES)


@dataclass(frozen=True)
class FileSchema:
    """The rules by which every row of one file is read. `ordray inspect` prints them."""

    layout: Layout | None
    """The file's layout; None for a file of votes without texts."""
    roles: Mapping[str, str]
    """The file's column for each role."""
    labels: LabelRules
    names: tuple[str, ...]
    """All of the file's columns."""
    columns: Columns
    """The matcher that finds the roles in any row, since JSON rows need not all have the same keys."""
    fields: Callable[[Row], Row] | None
    """Function that makes columns of what the raters saw, if the file is a labelling tool's export."""
    is_padded: bool
    """True if the format pads each nested object with the other objects' keys, as nulls."""
    has_decimal_comma: bool
    rater_columns: Sequence[str]
    flag_columns: Mapping[str, str]
    """The file's columns for the flags `swapped`, `model_labelled` and `rule_labelled` of ordray's own files."""
    one_is_a_in: frozenset[str]
    """The roles, of label, vote and gold, in which a bare 1 is known to say that A is better."""
    scores_are_ratings: bool = False
    """True if a row's two scores come from its rater and not from an oracle."""
    ranking_columns: Sequence[str] = ()
    """The columns that are equal in all rows of one ranking, if the file has a row per response."""
    unused_text: Sequence[str] = ()
    """The unused columns that may hold a part of the prompt."""
    possible_prompts: Sequence[str] = ()
    """The unused columns that may hold the prompt, should the rows turn out to have none."""
    unused_labels: Sequence[str] = ()
    """The unused columns that may hold labels, beside rater columns that were found by their names."""
    unused_questions: Sequence[str] = ()
    """The questions of a labelling tool's export whose answers are not read."""

    @property
    def is_judge_output(self) -> bool:
        """True for a judge's file, whose votes are on the pairs as their own file has them, with the order shown."""
        return self.layout is None and has_judge_columns(self.names)

    @functools.cached_property
    def repeats_responses(self) -> bool:
        """True for a file of votes that also has the responses, in the order in which each rater saw them."""
        return self.layout is None and not self.is_judge_output and all(side in self.roles for side in AB)

    @functools.cached_property
    def has_row_per_vote(self) -> bool:
        return "vote" in self.roles or "rater" in self.roles

    @property
    def has_judgements(self) -> bool:
        is_judged_by_layout = self.layout is not None and not self.layout.labels_are_optional
        return is_judged_by_layout or bool(self.rater_columns) or "vote" in self.roles or "label" in self.roles

    @property
    def used(self) -> dict[str, str]:
        """The column for each role that is read."""
        layout = self.layout
        if layout is None:
            return {role: name for role, name in self.roles.items() if role in _VOTE_FILE_ROLES}
        read = [*_COMMON_ROLES, *layout.sides, *layout.more]
        if len(layout.sides) == 2:
            read += _TWO_SIDED_ROLES
        derived = {role: ", ".join(names) for role, names in layout.reads.items()}
        return {role: name for role, name in self.roles.items() if role in read} | derived

    @property
    def unused(self) -> list[str]:
        """The columns that are not read, either directly or through a dotted path into them."""
        used = {*self.used.values(), *self.rater_columns, "data"}
        used.update(column for flag, column in self.flag_columns.items() if flag != "swapped")
        if self.layout:
            used.update(*self.layout.reads.values())

        def holds_a_path(name: str) -> bool:
            return any(path.startswith((f"{name}.", f"{name}[")) for path in used)

        return [name for name in self.names if name not in used and not holds_a_path(name)]

    def has_flag(self, row: Row, flag: str) -> bool:
        """Return whether the row's column for `flag` holds true or 1."""
        return flag in self.flag_columns and str(row.get(self.flag_columns[flag])).strip().lower() in ("true", "1")
