"""Reading the folder of a finished run, evaluation or trial: its test predictions and its calibration."""

import pyarrow as pa

from ordray import storage
from ordray.evaluation import held_out
from ordray.outputs.folder import File, Folder


def read_test_predictions(run: Folder) -> pa.Table:
    return held_out.part(storage.read_table(run / File.PREDICTIONS), "test")


def read_calibration(run: Folder) -> float:
    return storage.read_json(run / File.METRICS)["calibration"]


def command_output(run: Folder) -> Folder:
    """Return the folder that holds a run's config: its own or, for a trial, its sweep's."""
    if run.has(File.CONFIG):
        return run
    return Folder(run.path.rsplit("/", 2)[0])  # from SWEEP/trials/NAME
