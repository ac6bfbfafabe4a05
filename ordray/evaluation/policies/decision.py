"""Deciding which policy to keep."""

import enum
from dataclasses import dataclass

from ordray.evaluation.policies.results import Policy


class Reason(enum.Enum):
    RATED_BETTER = enum.auto()
    """The file's own ratings show that it is better than the baseline."""
    WINS = enum.auto()
    """Only the reward does."""
    NONE_IS_BETTER = enum.auto()
    TOO_FEW_PROMPTS = enum.auto()
    BASELINE_IS_DEGENERATE = enum.auto()
    ALL_ARE_DEGENERATE = enum.auto()


@dataclass(frozen=True)
class Choice:
    reason: Reason
    keep: str | None


def choose(policies: dict[str, Policy], baseline: str) -> Choice:
    """Return the policy to keep. Ratings come before rewards, since a policy may have been trained on the reward."""
    sound = {name: policy for name, policy in policies.items() if not policy.flaw}
    if not sound:
        return Choice(Reason.ALL_ARE_DEGENERATE, keep=None)
    if baseline not in sound:
        return Choice(Reason.BASELINE_IS_DEGENERATE, keep=None)
    if sound[baseline].verdict == "too few groups":
        return Choice(Reason.TOO_FEW_PROMPTS, keep=None)

    gold = {name: policy.gold.value or 0 for name, policy in sound.items() if policy.gold}
    rated_better = [name for name, policy in sound.items() if _gold_verdict(policy) == "better"]
    if rated_better:
        return Choice(Reason.RATED_BETTER, keep=max(rated_better, key=gold.__getitem__))
    winners = [
        name
        for name, policy in sound.items()
        if policy.verdict == "better" and _gold_verdict(policy) != "worse" and not policy.overoptimised
    ]
    if winners:
        best = max(winners, key=lambda name: (sound[name].win_rate.value, sound[name].reward.value))
        return Choice(Reason.WINS, keep=best)
    return Choice(Reason.NONE_IS_BETTER, keep=baseline)


def _gold_verdict(policy: Policy) -> str | None:
    if policy.gold_difference is None:
        return None
    return policy.gold_difference.verdict
