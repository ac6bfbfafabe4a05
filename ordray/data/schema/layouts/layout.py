"""The description of a layout, and the judgements that its rows yield."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field

from ordray.data.rows import Row
from ordray.data.schema.columns.clues import Clues
from ordray.data.schema.columns.label_reader import LabelReader
from ordray.data.types import Texts

Vote = tuple[str, float | None]
"""A rater's name (empty if unknown) and the label that they gave, if any."""
Judgement = tuple[float | None, list[Vote]]
"""A row's own label, if any, and its raters' votes."""


def _single_pair(row: Row) -> Iterator[Row]:
    yield row


@dataclass(frozen=True)
class Layout:
    """The description of one kind of file: how to recognise it and read it. Its functions get cells by role."""

    name: str
    _: KW_ONLY
    sides: tuple[str, ...]
    """The roles that every row must have."""
    texts: Callable[[Row], Texts]
    """Function that returns a pair's prompt and two responses."""
    judgement: Callable[[Row, LabelReader], Judgement]
    """Function that returns a pair's label and votes."""
    labels: str = ""
    """Sentence that tells the user how labels are read, if the layout does not leave that to the `LabelReader`."""
    more: tuple[str, ...] = ()
    """Further roles that the layout reads, besides its sides and the roles common to all layouts."""
    matches: Callable[[Clues], object] = lambda clues: False
    """Predicate that recognises a file of this layout."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The columns that the layout assigns to roles, by role."""
    pairs: Callable[[Row], Iterator[Row]] = _single_pair
    """Function that yields a row once per pair in it. A ranking's pairs also get `outcome` and `ranking_weight`."""
    derive: Callable[[Row], Row] | None = None
    """Function that computes the cells of further roles from the file's original row."""
    reads: Mapping[str, list[str]] = field(default_factory=dict)
    """The file's columns that `derive` reads, by what they hold."""
    question: str = ""
    """The question whose answers are the labels, if the file is a labelling tool's export."""
    kept_together: Callable[[str], str] | None = None
    """Function from a pair's group to the unit that `data.max_pairs` keeps or drops as a whole."""
    labels_are_optional: bool = False
    may_have_rater_columns: bool = False
    has_row_per_response: bool = False
    lists_generations: bool = False
    """True if the responses are to be scored one by one, not compared."""

    def __call__(self, clues: Clues) -> "Layout | None":
        """Return this layout if the file matches it, else None."""
        return self if self.matches(clues) else None


def read_label(row: Row, read: LabelReader) -> Judgement:
    return read(row.get("label")), []


def no_judgement(row: Row, read: LabelReader) -> Judgement:
    return None, []
