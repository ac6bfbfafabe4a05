"""Every layout, in the order in which they are tried on a file, and every labelling tool."""

from collections.abc import Callable, Iterable

from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.missing import missing
from ordray.data.schema.columns.roles import AB, JUDGEMENT_ROLES
from ordray.data.schema.columns.tool import Tool
from ordray.data.schema.exports import answers, argilla, label_studio, mturk
from ordray.data.schema.layouts import a_and_b, chosen_rejected, numbered_columns, rankings
from ordray.data.schema.layouts.layout import Layout

_TOOLS = (label_studio.TOOL, argilla.TOOL, mturk.TOOL)


def _export_layout(clues: Clues) -> Layout | None:
    """Return the layout of a labelling tool's export, or None. Raters' answers replace any label in its tasks."""
    if clues.tool is None or not clues.named.isdisjoint(JUDGEMENT_ROLES):
        return None
    task_layout = _first_match([entry for entry in LAYOUTS if isinstance(entry, Layout)], clues)
    is_labelled_by_layout = task_layout is not None and not task_layout.labels_are_optional
    layout = answers.layout(clues, clues.tool, tasks_have_labels=clues.has_labels or is_labelled_by_layout)
    if layout is None or "responses" in layout.sides:  # a ranking finds its own responses
        return layout
    if task_layout is None:  # there are votes, but no responses that they could be on
        return None
    if "rejected" in task_layout.sides:  # the raters' answers supersede the task's chosen and rejected
        raise missing(clues, *AB, why=", as its raters saw them")
    return layout


LAYOUTS: tuple[Callable[[Clues], Layout | None], ...] = (
    rankings.configured_layout,
    _export_layout,
    chosen_rejected.REWARDBENCH,
    chosen_rejected.RM_BENCH,
    chosen_rejected.REWARDBENCH_2,
    chosen_rejected.HH,
    chosen_rejected.SCORED,
    chosen_rejected.SHAREGPT,
    chosen_rejected.TRL,
    chosen_rejected.TRL_IMPLICIT,
    chosen_rejected.MS_SWIFT,
    a_and_b.HELPSTEER_2,
    a_and_b.HELPSTEER_3,
    a_and_b.ARENA_KAGGLE,
    a_and_b.MULTIPREF,
    a_and_b.SAFE_RLHF,
    a_and_b.SHP,
    a_and_b.ALPACAEVAL,
    numbered_columns.in_numbered_columns,
    a_and_b.ARENA,
    a_and_b.ORDRAY,
    rankings.in_lists_or_rows,
)
"""The layouts in order of priority: the first match wins. A function builds a layout to fit each file."""


def layout_of(clues: Clues) -> Layout | None:
    """Return the file's layout, or None if none finds responses in it."""
    return _first_match(LAYOUTS, clues)


def tool_of(first_rows: list[Row]) -> Tool | None:
    """Return the labelling tool that exported these rows, or None."""
    return next((tool for tool in _TOOLS if any(map(tool.recognises, first_rows))), None)


def _first_match(entries: Iterable[Callable[[Clues], Layout | None]], clues: Clues) -> Layout | None:
    for entry in entries:
        layout = entry(clues)
        if layout:
            return layout
    return None
