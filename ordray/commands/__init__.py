"""One file for each command, which reads from top to bottom."""

from typing import Any

Result = dict[str, Any]
"""What a command prints with `--json`, and its function returns."""
