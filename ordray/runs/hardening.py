"""The run that trains a checked model further, with the edits of `ordray check` as more data.

It keeps the settings and the split of the run that made the model, so that the two have the same test pairs.
"""

import itertools

from ordray import storage
from ordray.config import Config, flatten, non_default
from ordray.config.command_line import command
from ordray.config.data import Reading
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.schema.layouts.expansion import GENERATIONS
from ordray.errors import UserError
from ordray.labels.origins import has_labels
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.folder import File, Folder
from ordray.outputs.origin import config_of, exported_run
from ordray.outputs.ownership import data_among, read_record
from ordray.reporting.next_steps.carried import Settings, changes_to_stored, from_its_weights, model_word, same_data
from ordray.reporting.next_steps.commands import new_output, report
from ordray.runs.inputs import Inputs


def hardening_command(inputs: Inputs, model: ScoringModel, edits: str) -> str:
    """Return the command that trains the `model` that was checked on `inputs` further, with the file `edits`.

    With no run and no labelled pairs to test the result on, it is the command that shows the check's report.
    """
    source = model.source
    output = Folder(source.location.removesuffix("/adapter").removesuffix(f"/{File.MODEL}"))
    record = None if source.on_hub else read_record(output)
    if record and record["command"] in ("train", "sweep"):
        run = exported_run(output)
        if run:
            return command(["train", output.path, output / File.CONFIG], _as_its_run(output, run, edits))
    if not _has_labelled_pairs(inputs):
        return report(inputs.config.output)
    settings = _on_the_checked_data(inputs, model, edits) | new_output(inputs.config, "with-edits")
    return command(["train", model_word(inputs.config.model.name)], settings)


def _as_its_run(output: Folder, run: Folder, edits: str) -> Settings:
    """Return the changes to the config in `output` that go on from its model. `run` is that folder, or its trial."""
    config = config_of(run)
    settings = changes_to_stored(output, config) | from_its_weights(config)  # the changes are a trial's own
    settings.pop("model.name", None)

    # Validation has no edits, so left to choose, it would choose to learn as little from them as it can.
    if config.model.solves_head:
        settings["model.head_penalty"] = storage.read_json(run / File.METRICS)["learned"]["head_penalty"]
    if config.train.keep == "best" or config.train.patience:
        settings |= {"train.keep": "last", "train.patience": None}
    return settings | _with_edits(config, edits) | {"output": output.unused_beside("with-edits")}


def _on_the_checked_data(inputs: Inputs, model: ScoringModel, edits: str) -> Settings:
    """Return the settings that train a model of no known run on the checked data and the edits."""
    config = inputs.config
    settings = {key: value for key, value in non_default(config).items() if key.startswith(("model.", "labels."))}
    settings.pop("model.name", None)
    if model.output == "logprob":
        (beta, _), (_, reference) = model.terms
        settings |= {"model.kind": "dpo", "model.reference": reference.name, "loss.beta": beta}
        settings["loss.length_normalize"] = model.is_by_token
    settings |= same_data(config) | _with_edits(config, edits)
    defaults = flatten(Config())
    return {key: value for key, value in settings.items() if key not in defaults or value != defaults[key]}


def _has_labelled_pairs(inputs: Inputs) -> bool:
    config = inputs.config
    if inputs.pairs.layout != GENERATIONS:
        return has_labels(config, inputs.pairs)
    try:  # the check read each response by itself, and training would pair them
        return has_labels(config, read_pairs(config.data, options=ReadOptions(data_among=data_among)))
    except UserError:  # they have no ranks, or no prompt has two
        return False


def _with_edits(config: Config, edits: str) -> Settings:
    """Return the settings that add the edits to the config's data, as one of `data.sources`.

    A source inherits the `data` section's keys on how to read, which do not suit the edits. So those move into the
    other sources, and a lone `data.path` becomes the source `pairs`.
    """
    sources = config.data.sources
    defaults = flatten(Config())
    settings = {}
    for key, value in non_default(config).items():
        name = key.removeprefix("data.")
        is_limit_on_all_sources = name == "max_pairs" and bool(sources)
        if name == key or name not in Reading.model_fields or is_limit_on_all_sources:
            continue
        settings[key] = defaults[key]
        for source in sources or ["pairs"]:
            if source not in sources or name not in sources[source].model_fields_set:
                settings[f"data.sources.{source}.{name}"] = value
    if config.labels.exclude_raters and not sources:  # a source's raters have its name in front
        settings["labels.exclude_raters"] = [f"pairs/{rater}" for rater in config.labels.exclude_raters]
    names = itertools.chain(["edits"], (f"edits{number}" for number in itertools.count(2)))
    new_source = next(name for name in names if name not in sources)
    return settings | {f"data.sources.{new_source}": edits}
