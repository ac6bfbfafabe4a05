"""The content of policies.json."""

from dataclasses import dataclass
from typing import Literal

from ordray.metrics.figure import Figure
from ordray.metrics.paired import Difference, Verdict

Flaw = Literal["collapsed", "looping"]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """One policy's answers to the shared prompts. Each prompt counts the same, however many answers it has."""

    reward: Figure
    win_rate: Figure
    """How often its answer outscores the baseline's, a tie counting half. The interval is adjusted over policies."""
    length: float
    """The mean number of characters."""
    distinct: float
    """Its different answers, as a share of the prompts."""
    distinct_phrases: float
    """The like for the phrases in its answers, which shows near copies too."""
    repetition: float
    """The mean share of an answer that repeats an earlier part of it."""
    looping: float
    """The share of its answers that are mostly such repeats."""
    verdict: Verdict | Literal["degenerate"]
    flaw: Flaw | None = None
    """Why it is degenerate."""
    explained_by_length: Figure | None = None
    """If it leads the baseline, the share of its lead in reward that would be gone at equal lengths."""
    gold: Figure | None = None
    """Its mean rating in the file, or its mean rank there, scaled from 0 (last) to 1 (first)."""
    gold_difference: Difference | None = None
    """Its `gold` minus the baseline's."""
    overoptimised: bool | None = None
    """Whether it has detectably more reward and less `gold` than the sound policy with the highest `gold`."""


@dataclass(frozen=True, kw_only=True)
class Example:
    prompt: str
    response: str


@dataclass(frozen=True, kw_only=True)
class Policies:
    decision: str
    next: str
    keep: str | None
    """The policy to keep, which may be the baseline. None if the decision names none."""
    oracle: str
    baseline: str
    prompts: int
    """The number of prompts that every policy answered."""
    unshared_prompts: int
    unnamed_answers: int
    gold_column: str | None
    policies: dict[str, Policy]
    examples: dict[str, Example]
    """An answer of each degenerate policy that shows its flaw."""
    warnings: list[str]
