"""The command that would settle what a sweep has left open."""

from ordray.config import Config
from ordray.config.command_line import command
from ordray.data.types import Pairs
from ordray.evaluation.sweep_decision import (
    AgainstArm,
    LabelsDecision,
    MoreLabels,
    SourceAdvice,
    SourceDecision,
    against_arms,
    against_baselines,
    decide_on_labels,
)
from ordray.evaluation.sweep_results import Summary
from ordray.metrics.paired import Difference
from ordray.outputs.folder import File
from ordray.reporting.next_steps.after_audit import audit_with_a_head

_USUAL_SEEDS = 5


def to_settle(summary: Summary, config: Config, pairs: Pairs) -> str | None:
    """Return the command that adds seeds in the same folder, or audits labels that did not help; None if neither would.

    `config` is that of the winning trial.
    """
    match decide_on_labels(summary):
        case SourceDecision(SourceAdvice.CANNOT_TELL, effect) if _lacks_seeds(effect.others):
            return _more_seeds(config)
        case LabelsDecision(MoreLabels.CANNOT_TELL, curve) if _lacks_seeds(curve.last_step):
            return _more_seeds(config)
        case LabelsDecision(MoreLabels.HARM | MoreLabels.CANNOT_TELL) if pairs.votes or pairs.given:
            return audit_with_a_head(config)
        case None if _winner_needs_seeds(summary):
            return _more_seeds(config)
        case _:
            return None


def _winner_needs_seeds(summary: Summary) -> bool:
    """Return whether more seeds could tell the best arm or setting from its rival, and that is worth knowing."""
    has_rival = len(summary.arms) > 1 or summary.runner_up is not None
    if len(summary.best_arm.seeds) == 1:
        return has_rival
    standing = against_baselines(summary)
    if standing is None or standing.to_coin != "better" or standing.to_length != "better":
        return False
    among_arms = against_arms(summary)
    if isinstance(among_arms, AgainstArm):
        return _lacks_seeds(among_arms.difference)
    return among_arms is None and summary.runner_up is not None and _lacks_seeds(summary.runner_up.lead)


def _lacks_seeds(difference: Difference) -> bool:
    if difference.verdict == "no detectable difference":
        return difference.limited_by == "seeds"
    return difference.verdict == "too few seeds"


def _more_seeds(config: Config) -> str:
    """Return the command that at least doubles the sweep's seeds. It repeats no trial."""
    stored = f"{config.output}/{File.CONFIG}"
    seeds = config.sweep.seeds
    if isinstance(seeds, int):
        return command(["sweep", stored], {"sweep.seeds": max(2 * seeds, _USUAL_SEEDS)})
    added = max(len(seeds), _USUAL_SEEDS - len(seeds))
    first_new = max(seeds) + 1
    return command(["sweep", stored], {"sweep.seeds": [*seeds, *range(first_new, first_new + added)]})
