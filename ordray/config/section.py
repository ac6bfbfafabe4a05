"""What every part of the config has in common."""

import enum

from pydantic import BaseModel, ConfigDict


class Trait(enum.Enum):
    """In a field's `Annotated` type. A section's holds for each of its keys."""

    MAY_DIFFER = enum.auto()
    """On a resume: it changes no result, only adds to the work, or names data that has a fingerprint."""
    SHARED = enum.auto()
    """By all trials of a sweep, for a fair comparison."""
    GRID_ONLY = enum.auto()
    """It may be swept even in a shared section, but each value is prepared before the sweep."""


class Section(BaseModel):
    """Immutable, strict about unknown keys, and documented by the docstring under each key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
