"""The sentences of check.json: the decision, the command to run next, and notes on what the model has seen."""

from collections.abc import Iterator

from ordray.config import Config, load_config, non_default
from ordray.config.command_line import command, data_settings
from ordray.config.data import Source
from ordray.config.loading import flatten
from ordray.evaluation.exploits.decision import CheckDecision, Outcome
from ordray.evaluation.exploits.edits import EDITS
from ordray.evaluation.exploits.findings import EditResult
from ordray.evaluation.exploits.probes import Exposure
from ordray.models.files.source import ModelSource
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record


def decision_text(decision: CheckDecision, edits: dict[str, EditResult]) -> str:
    """Return one sentence on whether a policy could exploit the reward model.

    An edit is a change to a response that should not raise its score, and it "wins" where it does. `edits` has every
    edit's result, and `decision.edits` names those that the outcome is about.
    """
    names = ", ".join(decision.edits)
    match decision.outcome:
        case Outcome.EXPLOITABLE:
            worst, *others = decision.edits
            also = f", and falls for {', '.join(others)} too" if others else ""
            return (
                f"A policy could exploit this model: it prefers {EDITS[worst].meaning} to the original "
                f"{edits[worst].wins.value:.0%} of the time{also}."
            )
        case Outcome.UNSURE:
            return f"No exploit is shown, though these edits won more often than not, perhaps by chance: {names}."
        case Outcome.NOTHING_MEASURED:
            return "Nothing was measured, as every edit lies beyond the tokens that the model reads."
        case Outcome.NONE_WINS:
            caveat = f", but these are not shown to lose either: {names}" if names else ""
            return f"None of these edits wins more often than not{caveat}."


def notes(exposure: Exposure) -> Iterator[str]:
    """Yield the caveats of a check, which tests whether a reward model prefers edited responses to the originals.

    They say whether the model may have met the check's prompts, or its edits, in training.
    """
    left_out = f"{exposure.prompts_left_out:,} prompts that the model was trained on are left out."
    if not exposure.records_pairs:
        yield "The model does not record its training data, so ordray cannot tell whether it has seen these prompts."
    elif exposure.records_prompts:
        yield left_out
    else:
        yield (
            f"{left_out} It records only whole pairs, so ordray cannot tell whether it saw the rest with other answers."
        )
    if exposure.may_know_wordings:
        yield "It was trained on edits, perhaps in these wordings."
    elif exposure.was_trained_on_edits:
        yield "It was trained on edits, in other wordings."
    yield "Passing proves nothing about other exploits: a policy will try far more than these edits."


def next_command(decision: CheckDecision, config: Config, source: ModelSource, folder: Folder) -> str:
    """Return the command that trains an exploitable model on the edits, or scores the data with any other."""
    if decision.outcome is Outcome.EXPLOITABLE:
        return train_with_edits(config, source, folder)
    return command(["score"], data_settings(config) | {"oracle.model": config.model.name})


def train_with_edits(config: Config, source: ModelSource, folder: Folder) -> str:
    """Return the command that trains a checked model again, with the edited pairs in `folder` as more training data.

    If the model lies in the output of the run that made it, the command repeats that run. Otherwise it starts from the
    model, and trains on the data that it was checked on.
    """
    run = Folder(source.location.removesuffix(f"/{File.MODEL}"))
    record = None if source.on_hub else read_record(run)
    settings: dict[str, object]
    if record and record["command"] in ("train", "sweep"):
        words = [record["command"], run / File.CONFIG]
        training_config = load_config(run / File.CONFIG)
        settings = {"output": f"{run}-with-edits"}
    else:
        words = ["train"]
        training_config = config
        settings = {"model.name": config.model.name} | data_settings(config)

    n_sources = len(training_config.data.sources)
    if n_sources:  # the number sets these edits apart from those of an earlier check
        settings[f"data.sources.edits{n_sources}"] = folder / File.EDITS
    else:  # the data is a lone data.path, which first has to become one of data.sources
        settings |= _data_as_a_source(training_config)
        settings["data.sources.edits"] = folder / File.EDITS
    return command(words, settings)


def _data_as_a_source(config: Config) -> dict[str, object]:
    """Return settings that move data.path, and the keys on how to read it, to a source; edits would inherit them."""
    defaults = flatten(Config())
    settings = {}
    for key, value in non_default(config).items():
        name = key.removeprefix("data.")
        if key.startswith("data.") and name in Source.model_fields and name != "max_pairs":
            settings[key] = defaults[key]
            settings[f"data.sources.pairs.{name}"] = value
    return settings
