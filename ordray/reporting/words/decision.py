"""A decision as it is stored and shown."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Decision:
    decision: str
    """One plain sentence."""
    next: str
    """The command to run next."""
