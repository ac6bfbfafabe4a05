"""Reading the folder of a finished run, evaluation or trial: its test predictions, its config and its model."""

from typing import NamedTuple

import pyarrow as pa

from ordray import storage
from ordray.config import Config, load_config
from ordray.errors import UserError
from ordray.evaluation import held_out
from ordray.evaluation.sweep_results import is_finished
from ordray.models.files.stored import is_of_trial, read_metadata
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record


def require_finished_run(folder: Folder) -> None:
    """Raise UserError unless the folder is that of a finished run, evaluation or trial."""
    if folder.has(File.METRICS) and folder.has(File.PREDICTIONS):
        return
    if not folder.has(File.SUMMARY):
        raise UserError(f"{folder} holds no finished run or evaluation. Give the output of ordray train or evaluate.")
    if not is_finished(storage.read_json(folder / File.SUMMARY)):
        raise UserError(f"{folder} is a sweep that has not finished. Wait for it, or run its command again.")
    message = f"{folder} is a sweep. Give folders under its {File.TRIALS}/, or evaluate its model first."
    metadata = read_metadata(folder / File.MODEL)
    for name in folder.trials_with(File.METRICS):
        if is_of_trial(metadata, name):
            message += f" That of its exported model is {folder.trial(name)}."
    raise UserError(message)


def read_test_predictions(run: Folder) -> pa.Table:
    return held_out.part(storage.read_table(run / File.PREDICTIONS), "test")


def read_calibration(run: Folder) -> float:
    return storage.read_json(run / File.METRICS)["calibration"]


def command_output(run: Folder) -> Folder:
    """Return the folder that holds a run's config: its own or, for a trial, its sweep's."""
    if run.has(File.CONFIG):
        return run
    return Folder(run.path.rsplit("/", 2)[0])  # from SWEEP/trials/NAME


class Origin(NamedTuple):
    """The config behind a run, and the name or path of its model. Each is None if it is not kept."""

    config: Config | None
    model: str | None


def origin(run: Folder) -> Origin:
    """Return the config behind a run, an evaluation or a trial, and where its model is. Each is None if not kept."""
    output = command_output(run)  # the folder itself or, for a trial, that of its sweep
    config = None
    if output.has(File.CONFIG):
        config = load_config(output / File.CONFIG)

    metadata = read_metadata(output / File.MODEL)
    if metadata:
        if run == output or is_of_trial(metadata, run.path):  # a sweep keeps only one trial's model
            return Origin(config, model=output.path)
        return Origin(config, model=None)

    record = read_record(output)
    if config and record and record["command"] == "evaluate":  # it exports no model, but its config names one
        return Origin(config, model=config.model.name)
    return Origin(config, model=None)
