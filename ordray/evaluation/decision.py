"""What to do with a model: one plain sentence, the command to run next, and the warnings that travel with it."""

from ordray.config import Config
from ordray.config.command_line import Decision, backbone_settings, command, data_settings
from ordray.evaluation.results import Generations, Metrics
from ordray.metrics.length import COIN
from ordray.models.files.stored import NO_SIGNAL

_FOLLOWS_LENGTH = 0.3
"""By how much the scores' correlation with length must exceed the targets' to be the main finding."""


def model_warnings(metrics: Metrics) -> list[str]:
    """Return the reasons not to use a model, from its test results."""
    if metrics["calibration"] == 0:
        return [NO_SIGNAL]
    own = metrics["test"]["calibrated_cross_entropy"] or 0
    return [
        f"It lost to {_rival(name)} on its {metrics['test']['pairs']:,} test pairs: a calibrated cross-entropy of "
        f"{own:.4f} against {own - gap:.4f}."
        for name, difference in metrics["differences"].items()
        if (gap := difference["mean"] or 0) > 0
    ]


def decide(metrics: Metrics, config: Config, model: str) -> Decision:
    """Decide on the model at the path `model`, from its own test results. The gravest finding is the one named."""
    if "votes" in metrics["against"] and not metrics.get("model_labelled"):
        truth = "your raters"
    else:
        truth = "the oracle" if metrics["against"] == "oracle" else "your labels"
    differences, length = metrics["differences"], metrics["length"]
    losses = [_rival(name) for name, difference in differences.items() if difference["verdict"] == "worse"]
    deficits = [_rival(name) for name, difference in differences.items() if (difference["mean"] or 0) >= 0]
    verdicts = {difference["verdict"] for difference in differences.values()}
    model_length, target_length = length["correlation"] or 0, length["target_correlation"] or 0
    check = command(["check", model], data_settings(config))
    more = command(["sweep", "quickstart"], data_settings(config))
    if config.model.solves_head:
        more = command(["sweep", "more_labels"], data_settings(config) | backbone_settings(config))

    if losses:
        return Decision(decision=f"Do not use this model: {losses[0]} predicts {truth} better.", next=more)
    if metrics["calibration"] == 0:
        sentence = f"Do not use this model: on the validation pairs it predicts {truth} no better than a coin."
        return Decision(decision=sentence, next=more)
    if generations := metrics.get("generations"):
        return Decision(decision=_about_win_rate(generations), next=check)
    if deficits:
        sentence = f"Do not rely on this model: on the test pairs it predicts {truth} no better than {deficits[0]}."
        return Decision(decision=sentence, next=more)
    if "too few groups" in verdicts:
        sentence = (
            f"There are too few test prompts to tell whether this model predicts {truth} better than length alone"
        )
    elif verdicts == {"better"}:
        sentence = f"This model predicts {truth} better than length alone"
    else:
        sentence = f"This model may predict {truth} better than length alone, though its lead could be chance"
    if "without_length" in metrics:
        sentence += "; that counts its length term, which its scores leave out"
    if abs(model_length) > abs(target_length) + _FOLLOWS_LENGTH:
        figures = f"a correlation of {model_length:.2f} against {target_length:.2f}"
        sentence += f"; its scores follow length far more than the labels do ({figures})"
    return Decision(decision=f"{sentence}.", next=check)


def _rival(baseline: str) -> str:
    return "a coin" if baseline == COIN else "length alone"


def _about_win_rate(generations: Generations) -> str:
    rate = generations["win_rate"]
    if (rate["low"] or 0) > 0.5:
        finding = "This policy answers better than its reference"
    elif rate["high"] is not None and rate["high"] < 0.5:
        finding = "Do not use this policy, which answers worse than its reference"
    else:
        finding = "This policy's answers cannot be told from its reference's"
    return f"{finding}: by {generations['oracle']}, its win rate is {rate['value']:.0%}."
