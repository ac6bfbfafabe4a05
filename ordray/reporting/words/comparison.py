"""The decision and warnings of `ordray compare` in words."""

from ordray.evaluation.comparison import (
    ComparisonWarning,
    FewerShared,
    OtherTargets,
    Preference,
    TrainedOnAll,
    TrainedPairsLeftOut,
)

INTERVALS_NOTE = (
    "The intervals allow for the choice of test pairs, and leave out training luck: they compare these models, "
    "not the ways that they were trained. For that, run a sweep over seeds."
)


def preference_text(preference: Preference, names: list[str]) -> str:
    """Say which of the models to use. The first of `names` is the one that the others were compared with."""
    if preference.over:
        return f"Prefer {preference.best} to {' and '.join(preference.over)}: it predicts the shared test pairs better."
    first, *others = names
    return f"These pairs cannot tell {' or '.join(others)} from {first}."


def warning_text(warning: ComparisonWarning) -> str:
    match warning:
        case TrainedPairsLeftOut(model, pairs):
            return f"{pairs:,} pairs whose prompts {model} was trained on are left out."
        case TrainedOnAll(model):
            return f"{model} was trained on the prompts of all these pairs, which flatters it."
        case OtherTargets(model, first, pairs):
            return f"{model} had other targets for {pairs:,} pairs; those of {first} are used for all."
        case FewerShared(shared, most):
            return f"Only the {shared:,} test pairs that all share are compared, of up to {most:,}."
