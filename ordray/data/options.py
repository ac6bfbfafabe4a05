"""What a command may ask of the reading of data, beside the user's settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ordray.data.types import Texts

DataFilter = Callable[[str, list[str]], list[str]]
"""A function from a folder (empty or ending in a slash) and file names under it to the names that may be data."""


def all_files(folder: str, names: list[str]) -> list[str]:
    return names


@dataclass(frozen=True)
class ReadOptions:
    """Settings for reading data that come from the calling command, not from the user's config."""

    data_among: DataFilter = all_files
    """Filter that picks the data files among the names found in a folder."""
    check: Callable[[Texts], None] | None = None
    """Callback that receives the texts of each new pair, and may reject them by raising `BadRow`."""
    lists: Literal["ordered", "any", "each"] = "ordered"
    """Treatment of a prompt's list of responses.

    "ordered" makes pairs only if the file orders the responses, "any" makes pairs even if it does not, and "each" reads
    every response by itself.
    """
    few_pairs: bool = False
    """Whether a long ranking gives only a sample of its pairs. That is for data that is evaluated, not trained on."""


DEFAULT_OPTIONS = ReadOptions()
