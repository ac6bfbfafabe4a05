"""The base class of the config's sections, and the traits that their keys can have."""

import enum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Auto = Literal["auto"]


class Trait(enum.Enum):
    """A property of a config key, placed in its field's `Annotated` type. A section's trait applies to all its keys."""

    MAY_DIFFER = enum.auto()
    """The key may change on a resume: it affects no result, only adds work, or names data that has a fingerprint."""
    SHARED = enum.auto()
    """The key must be the same in all trials of a sweep, for a fair comparison."""
    GRID_ONLY = enum.auto()
    """The key may be swept even in a shared section, but only over a grid: each value is prepared beforehand."""


class Section(BaseModel):
    """A part of the config: immutable, strict about unknown keys, and documented by the docstring under each key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
