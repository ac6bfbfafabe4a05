"""What is behind a folder's results: the run that was tested, its config and its model."""

from typing import NamedTuple

from ordray import storage
from ordray.config import Config, load_config, override
from ordray.config.loading import flatten_arm
from ordray.errors import UserError
from ordray.evaluation.sweep_results import is_finished
from ordray.models.files.stored import is_of_trial, read_metadata
from ordray.outputs.details import read_csv
from ordray.outputs.finished import command_output
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record


def tested_run(folder: Folder) -> Folder:
    """Return the run, evaluation or trial with a folder's test predictions. Raise UserError saying what else it is."""
    if folder.has(File.METRICS) and folder.has(File.PREDICTIONS):
        return folder
    if folder.has(File.SUMMARY) and is_finished(storage.read_json(folder / File.SUMMARY)):
        trial = exported_run(folder)
        if trial is None:
            raise UserError(f"{folder} is a sweep without its exported trial. Give folders under its {File.TRIALS}/.")
        return trial
    parent, _, name = folder.path.rpartition("/")
    if name == File.MODEL and read_record(Folder(parent)):
        return tested_run(Folder(parent))
    raise UserError(f"{folder} {_what_else(folder)}")


def _what_else(folder: Folder) -> str:
    """Return the rest of a sentence on a path that has no test predictions."""
    if not storage.exists(folder.path):
        return "does not exist here. To compare a model from the hub, give the output of `ordray evaluate` on it."
    if storage.info(folder.path).is_file:
        return "is a file."
    record = read_record(folder)
    if record and record["command"] in ("train", "sweep", "evaluate"):
        return f"is from an `ordray {record['command']}` that has not finished. Wait for it, or run it again."
    if record:
        return f"is from `ordray {record['command']}`, which tests no model on pairs."
    if storage.exists(f"{folder}/config.json"):
        return "is a model with no test results. Give the output of `ordray evaluate` on it."
    return "holds no finished run, sweep or evaluation."


def exported_run(output: Folder) -> Folder | None:
    """Return the finished run that made the model in a command's output: that folder, or a sweep's trial."""
    if output.has(File.METRICS):
        return output
    metadata = read_metadata(output / File.MODEL)
    for name in output.trials_with(File.METRICS):
        if is_of_trial(metadata, name):
            return output.trial(name)
    return None


def config_of(run: Folder) -> Config:
    """Return the config of a run or an evaluation, or that of a trial's sweep with the trial's own settings."""
    output = command_output(run)
    config = load_config(output / File.CONFIG)
    if run == output or not output.has(File.TRIALS_TABLE):
        return config
    if config.sweep.search in ("race", "optuna") and config.data.split_seed is None:  # their seeds share one split
        config = override(config, {"data.split_seed": config.seed})
    for row in read_csv(output / File.TRIALS_TABLE):
        if run == output.trial(row["trial"]):
            config = override(config, flatten_arm(config.sweep.named_arms.get(row["arm"], {})))
            return load_config(config, [f"{key}={row[key]}" for key in ("seed", *config.sweep.space)])
    return config


class Origin(NamedTuple):
    """The config behind a run, and the name or path of its model. Each is None if it is not kept."""

    config: Config | None
    model: str | None


def origin(run: Folder) -> Origin:
    """Return the config behind a run, an evaluation or a trial, and where its model is. Each is None if not kept."""
    output = command_output(run)  # the folder itself or, for a trial, that of its sweep
    config = None
    if output.has(File.CONFIG):
        config = config_of(run)

    metadata = read_metadata(output / File.MODEL)
    if metadata:
        if run == output or is_of_trial(metadata, run.path):  # a sweep keeps only one trial's model
            return Origin(config, model=output.path)
        return Origin(config, model=None)

    record = read_record(output)
    if config and record and record["command"] == "evaluate":  # it exports no model, but its config names one
        return Origin(config, model=config.model.name)
    return Origin(config, model=None)
