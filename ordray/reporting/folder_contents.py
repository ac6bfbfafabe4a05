"""Reading the results in the output folder of a run, evaluation, sweep, audit or check."""

from dataclasses import dataclass, field
from typing import Any

from ordray import storage
from ordray.config import Config, load_config
from ordray.documents import from_json
from ordray.errors import UserError
from ordray.evaluation.results import Details, Metrics, metrics_from_json
from ordray.evaluation.sweep_results import Summary, Unfinished, is_finished
from ordray.outputs import migrate
from ordray.outputs.details import read_csv
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record
from ordray.outputs.record import Record
from ordray.reporting.words.sweep import headline

_RESULT_FILES = {
    "train": [File.METRICS, File.DETAILS],
    "evaluate": [File.METRICS, File.DETAILS],
    "sweep": [File.SUMMARY, File.TRIALS_TABLE, File.DETAILS],
    "audit": [File.AUDIT, File.DETAILS],
    "check": [File.CHECK],
    "policies": [File.POLICIES],
}


@dataclass(frozen=True)
class Results:
    folder: Folder
    record: Record
    config: Config
    details: Details
    runs: dict[str, list[Metrics]]
    """The metrics of each arm's chosen trials. A lone run or evaluation is the arm `model`."""
    summary: Summary | None = None
    trials: list[dict[str, str]] = field(default_factory=list)
    """The rows of a sweep's table of trials."""

    @property
    def best(self) -> str:
        """Return the name of a sweep's best arm, or `model` for a lone run."""
        return self.summary.best if self.summary else "model"

    @property
    def shown(self) -> Metrics | None:
        """Return the metrics of the best arm's first run, which the page shows, or None if the trials were deleted."""
        return next(iter(self.runs[self.best]), None)


@dataclass(frozen=True)
class UnfinishedResults:
    """What a sweep that is running, or was killed, last wrote."""

    folder: Folder
    record: Record
    config: Config
    standing: Unfinished
    trials: list[dict[str, str]]
    """The rows of its table of trials."""


@dataclass(frozen=True)
class AuditResults:
    folder: Folder
    record: Record
    config: Config
    details: Details
    """The details of the data and the raters, without the keys that describe a model."""
    audit: dict[str, Any]
    """The content of audit.json."""


@dataclass(frozen=True)
class CheckResults:
    folder: Folder
    record: Record
    config: Config
    check: dict[str, Any]
    """The content of check.json."""


@dataclass(frozen=True)
class PoliciesResults:
    folder: Folder
    record: Record
    config: Config
    policies: dict[str, Any]
    """The content of policies.json."""


AnyResults = Results | UnfinishedResults | AuditResults | CheckResults | PoliciesResults


def read_results(path: str) -> AnyResults:
    """Read the results in an output folder. Raise UserError if it has none yet."""
    folder = Folder(path.rstrip("/"))
    record = read_record(folder)
    if record is None or record["command"] not in _RESULT_FILES:
        raise UserError(
            f"{folder} holds no results. Give the output folder of ordray train, evaluate, sweep, audit or check, "
            "or that of ordray score on several policies' answers."
        )
    command = record["command"]
    if command == "sweep" and folder.has(File.SUMMARY):
        document = storage.read_json(folder / File.SUMMARY)
        if not is_finished(document):
            return _unfinished(folder, record, from_json(Unfinished, document))
    for file in (*_RESULT_FILES[command], File.CONFIG):
        if not folder.has(file):
            raise UserError(f"{folder} has no {file}. Run the same ordray {command} command again to finish it.")
    config = load_config(folder / File.CONFIG)
    if command == "policies":
        return PoliciesResults(folder, record, config, storage.read_json(folder / File.POLICIES))
    if command == "check":
        return CheckResults(folder, record, config, storage.read_json(folder / File.CHECK))
    details = from_json(Details, storage.read_json(folder / File.DETAILS))
    if command == "audit":
        return AuditResults(folder, record, config, details, storage.read_json(folder / File.AUDIT))
    if command in ("train", "evaluate"):
        return Results(folder, record, config, details, runs={"model": _read_metrics([folder])})

    # What remains is a sweep. Each of its configurations, or arms, has several trials in folders of their own.
    summary = migrate.summary(folder, config, headline)  # reads summary.json; `headline` words an old one's verdict
    runs = {}
    for arm in summary.arms:
        runs[arm.name] = _read_metrics([folder.trial(name) for name in arm.trials])
    return Results(folder, record, config, details, runs, summary, read_csv(folder / File.TRIALS_TABLE))


def _unfinished(folder: Folder, record: Record, standing: Unfinished) -> UnfinishedResults:
    trials = []
    if folder.has(File.TRIALS_TABLE):  # it is written just after the first summary
        trials = read_csv(folder / File.TRIALS_TABLE)
    return UnfinishedResults(folder, record, load_config(folder / File.CONFIG), standing, trials)


def _read_metrics(runs: list[Folder]) -> list[Metrics]:
    """Read the metrics of each run folder, skipping those that have none."""
    return [metrics_from_json(storage.read_json(run / File.METRICS)) for run in runs if run.has(File.METRICS)]
