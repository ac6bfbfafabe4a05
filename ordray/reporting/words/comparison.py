"""The decision and warnings of `ordray compare` in words."""

from ordray.config import Config
from ordray.errors import redact
from ordray.evaluation.comparison import (
    ComparisonWarning,
    FewerShared,
    Finding,
    OtherTargets,
    Preference,
    TrainedPairsLeftOut,
)
from ordray.evaluation.shared_pairs import Obstacle
from ordray.reporting.words.numbers import METRIC_NAMES

_KINDS = {"train": "a run", "evaluate": "an evaluation", "sweep": "a sweep's exported trial", "trial": "a trial"}
NEEDS_NEW_DATA = "For a verdict, evaluate each model on one file that none has trained on, and compare the evaluations."
INTERVALS_NOTE = (
    "The intervals allow for the choice of test pairs, and leave out training luck: they compare these models, "
    "not the ways that they were trained. For that, run a sweep over seeds."
)


def preference_text(preference: Preference, names: list[str]) -> str:
    """Say which of the models to use. The first of `names` is the one that the others were compared with."""
    first, *others = names
    rivals = " and ".join(preference.over)
    exceptions = _exceptions(preference.despite)
    if preference.hardened and preference.over:
        return (
            f"{preference.best} predicts the shared test pairs better than {rivals}{exceptions}; weigh that against "
            f"what {preference.hardened} learned from its edits, which only a check shows."
        )
    if preference.over:
        return f"Prefer {preference.best} to {rivals}: it predicts the shared test pairs better{exceptions}."
    sentence = f"These pairs cannot tell {' or '.join(others)} from {first}"
    if exceptions:
        sentence += f" by calibrated cross-entropy{exceptions}"
    if preference.hardened:
        sentence += f"; only a check shows what {preference.hardened} learned from its edits"
    return f"{sentence}."


def _exceptions(findings: list[Finding]) -> str:
    """Return a clause on the differences that go against the decision; empty if there are none."""
    if not findings:
        return ""
    found, *more = findings
    clause = f", though the {METRIC_NAMES[found.metric].lower()} of {found.model} is {found.verdict}"
    if found.subset:
        clause += f" on the subset {found.subset}"
    if more:
        clause += f" (the table has {len(more):,} more such)"
    return clause


def about_text(kind: str, config: Config | None) -> str:
    """Say what a folder is. `kind` is `train`, `evaluate`, `sweep` or `trial`, and `config` its run's, if kept."""
    if config is None:
        return _KINDS[kind]
    return redact(f"{_KINDS[kind]} of {config.model.name} on {config.data.name}, with seed {config.seed}")


def obstacle_text(obstacle: Obstacle, name: str, first: str) -> str:
    """Say why the model `name` is not compared with the `first`."""
    match obstacle:
        case Obstacle.TRAINED_ON_ALL:
            return f"{name} was trained on the prompts of all its test pairs."
        case Obstacle.OTHER_TEXTS:
            return f"{name} has other texts than {first} under the same ids."
        case Obstacle.TOO_FEW_SHARED:
            return f"{name} shares too few test pairs with the others."


def warning_text(warning: ComparisonWarning) -> str:
    match warning:
        case TrainedPairsLeftOut(model, pairs):
            return f"{pairs:,} pairs whose prompts {model} was trained on are left out."
        case OtherTargets(model, first, pairs):
            return f"{model} had other targets for {pairs:,} pairs; those of {first} are used for all."
        case FewerShared(shared, most):
            return f"Only the {shared:,} test pairs that all share are compared, of up to {most:,}."
