"""What `ordray judge` returns."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The number of pairs, and of their questions (two for each pair) by outcome."""

    pairs: int
    votes: int
    missing: int
    """Questions whose replies gave no verdict."""
    unanswered: int
    """Questions with requests still to make."""


@dataclass(frozen=True, kw_only=True)
class Judged:
    rater: str
    counts: Counts
    requests: int
    """The number of requests that this command made; cached replies need none."""
    warnings: list[str]
    failures: list[str]
    output: str


@dataclass(frozen=True, kw_only=True)
class JudgeCost:
    """The estimate of `ordray judge --dry-run`."""

    requests: int
    tokens: int
    assumptions: list[str]
