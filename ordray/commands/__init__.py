"""The commands, one file each, written to be read from top to bottom."""

from typing import Any

Result = dict[str, Any]
"""The dictionary that a command's function returns, and that `--json` prints."""
