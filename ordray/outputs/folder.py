"""Where a command writes, and the name of every file that it writes there."""

import enum
import itertools
import os
from dataclasses import dataclass

from ordray import storage
from ordray.config import Config
from ordray.config.identity import folder_name
from ordray.config.loading import load_as
from ordray.config.resolved import LocatedConfig


class File(enum.StrEnum):
    RECORD = "run.json"
    CONFIG = "config.yaml"
    LOCK = ".lock"
    SCORES = "scores.parquet"
    RESPONSES = "responses.parquet"
    POLICIES = "policies.json"
    GENERATIONS = "generations.parquet"
    VOTES = "votes.parquet"
    LABELS = "labels.parquet"
    RATERS = "raters.csv"
    OPTIONS = "options.csv"
    METRICS = "metrics.json"
    PREDICTIONS = "predictions.parquet"
    SET_PREDICTIONS = "set-predictions.parquet"
    SELECTION = "selection.parquet"
    DETAILS = "details.json"
    REPORT = "report.html"
    MODEL = "model"
    CHECKPOINTS = "checkpoints"
    AUDIT = "audit.json"
    SUSPECTS = "suspects.csv"
    CHECK = "check.json"
    EDITS = "edits.parquet"
    SUMMARY = "summary.json"
    TRIALS_TABLE = "trials.csv"
    TRIALS = "trials"
    OPTUNA = "optuna.log"
    SEARCH = "trials/search.json"
    STOPPED = "stopped.json"
    TENSORBOARD = "tensorboard"  # its files have names of their own, so the folder may be shared
    TUNE = "tune"
    FINE_TUNED = "fine-tuned"
    SIMULATION = "simulation.json"
    SIMULATION_PLOT = "simulation.png"


_COMMON_FILES = {File.RECORD, File.CONFIG}
_REPORT_FILES = {File.RATERS, File.OPTIONS, File.DETAILS, File.REPORT}
_RUN_FILES = {File.METRICS, File.PREDICTIONS, File.SET_PREDICTIONS, File.SELECTION}
_SWEEP_FILES = {File.SUMMARY, File.TRIALS_TABLE, File.TRIALS, File.TUNE, File.OPTUNA}
WRITTEN_BY = {
    "score": _COMMON_FILES | {File.SCORES},
    "responses": _COMMON_FILES | {File.RESPONSES},
    "policies": _COMMON_FILES | {File.RESPONSES, File.POLICIES, File.REPORT},
    "generations": {File.GENERATIONS},
    "judge": _COMMON_FILES | {File.VOTES},
    "label": _COMMON_FILES | {File.LABELS, File.RATERS, File.OPTIONS},
    "audit": _COMMON_FILES | _REPORT_FILES | {File.AUDIT},
    "suspects": {File.SUSPECTS},
    "check": _COMMON_FILES | {File.CHECK, File.EDITS, File.REPORT},
    "evaluate": _COMMON_FILES | _REPORT_FILES | _RUN_FILES,
    "train": _COMMON_FILES | _REPORT_FILES | _RUN_FILES | {File.MODEL, File.CHECKPOINTS},
    "sweep": _COMMON_FILES | _REPORT_FILES | _SWEEP_FILES | {File.MODEL},
}
"""The files that each command may write.

Four keys are not commands: `responses` is `score` on generations, `policies` is that on several policies' answers,
`generations` is the optional win rate, and `suspects` is the optional list of an audit.
"""


@dataclass(frozen=True)
class Folder:
    """The output folder of a command or of a trial, on a disk or in an object store."""

    path: str

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, file: File) -> str:
        return f"{self.path}/{file}"

    def has(self, file: File) -> bool:
        return storage.exists(self / file)

    def trial(self, name: str) -> "Folder":
        return Folder(f"{self / File.TRIALS}/{name}")

    def unused_beside(self, suffix: str) -> str:
        """Return the path `FOLDER-SUFFIX`, with a number if that exists; inside the folder if nothing can be beside."""
        stem = f"{self.path}-{suffix}"
        if not _has_room_beside(self.path):
            stem = f"{self.path}/{suffix}"
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        return next(path for path in itertools.chain([stem], numbered) if not storage.exists(path))

    def trials_with(self, file: File) -> set[str]:
        """Return the names of the trials that have this file or folder, using a single listing."""
        trials = set()
        for path in storage.files(self / File.TRIALS):
            parts = path.split("/")  # TRIAL/FILE, or TRIAL/FOLDER/...
            if len(parts) > 1 and parts[1] == file:
                trials.add(parts[0])
        return trials


def with_folders(config: Config, command: str) -> LocatedConfig:
    """Return the config with `output` and `cache` set to absolute paths.

    Where unset, both go under $ORDRAY_STORAGE. Without that, the output goes under runs/, and the cache is the user's
    own, or lies beside a remote output (inside it, if the output is a bucket's root).
    """
    root = os.environ.get("ORDRAY_STORAGE")
    runs = f"{root}/runs" if root else "runs"
    output = _durable_path(config.output or f"{runs}/{folder_name(config, command)}")
    cache = _durable_path(config.cache or _default_cache(output, root))
    return load_as(LocatedConfig, config, {"output": output, "cache": cache})


def _default_cache(output: str, storage_root: str | None) -> str:
    if storage_root:
        return f"{storage_root}/cache"
    if not storage.is_remote(output):
        return str(storage.user_cache())
    if not _has_room_beside(output):
        return f"{output}/cache"
    parent = output.rpartition("/")[0]
    return f"{parent}/cache"


def _has_room_beside(path: str) -> bool:
    """Return whether a folder can be made beside this one, on the same storage."""
    if storage.is_remote(path):
        return path.count("/") > 2  # unlike s3://BUCKET
    return os.access(os.path.dirname(os.path.abspath(path)), os.W_OK) and not os.path.ismount(path)


def _durable_path(path: str) -> str:
    """Return an absolute path that outlives the job.

    A Ray job's uploaded working folder is deleted afterwards, so in one a relative path starts at the home folder.
    """
    in_ray_job = "/runtime_resources/working_dir_files/" in os.getcwd()
    if in_ray_job and not storage.is_remote(path):
        path = os.path.join("~", path.removeprefix("~/"))  # `join` leaves an absolute path as it is
    return storage.absolute(path)
