"""RM-Bench: a right and a wrong answer, each in three styles from the plainest to the most elaborate.

Style i of the right answer against style j of the wrong one is the pair DOMAIN/ID/i/j.
"""

from ordray.data import cells
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.roles import find
from ordray.data.schema.layouts import layouts, texts


def _matches(clues: Clues) -> bool:
    """Return whether the file has a `domain` column, and three chosen and three rejected responses per row."""
    sides = [cells.nested(clues.first(side)) for side in layouts.CHOSEN_REJECTED]
    has_styles = all(isinstance(side, list) and len(side) == 3 and isinstance(side[0], str) for side in sides)
    return has_styles and bool(find("domain", tuple(clues.cells)))


LAYOUT = layouts.Layout(
    "rm-bench",
    layouts.CHOSEN_REJECTED,
    texts.chosen_first,
    layouts.chosen_wins,
    layouts.CHOSEN_WINS,
    matches=_matches,
    roles={"subset": "domain"},
    pairs=layouts.all_combinations,
    kept_together=lambda group: group,
)
