"""What the folder of a finished run, evaluation or sweep holds."""

from dataclasses import dataclass, field
from typing import Any

from ordray import storage
from ordray.config import Config, load_config
from ordray.errors import UserError
from ordray.reporting.spreadsheet import read_csv

Document = dict[str, Any]

_RESULTS = {"train": ["metrics.json"], "evaluate": ["metrics.json"], "sweep": ["summary.json", "trials.csv"]}


@dataclass(frozen=True)
class Results:
    folder: str
    record: Document
    config: Config
    details: Document
    runs: dict[str, list[Document]]
    """The metrics of each arm's chosen trials. A lone run is an arm named `model`."""
    summary: Document | None = None
    trials: list[dict[str, str]] = field(default_factory=list)

    @property
    def best(self) -> str:
        return self.summary["best"] if self.summary else "model"

    @property
    def shown(self) -> Document | None:
        """The metrics of the run that stands for all: the best arm's first. None if the trials were deleted."""
        return next(iter(self.runs[self.best]), None)


def read_results(folder: str) -> Results:
    folder = folder.rstrip("/")
    record = storage.read_json(f"{folder}/run.json") if storage.exists(f"{folder}/run.json") else {}
    if (command := record.get("command")) not in _RESULTS:
        raise UserError(f"{folder} holds no results. Give the output folder of ordray train, evaluate or sweep.")
    for name in (*_RESULTS[command], "details.json", "config.yaml"):
        if not storage.exists(f"{folder}/{name}"):
            raise UserError(f"{folder} has no {name}. Run the same ordray {command} command again to finish it.")
    config, details = load_config(f"{folder}/config.yaml"), storage.read_json(f"{folder}/details.json")
    if command != "sweep":
        return Results(folder, record, config, details, {"model": [storage.read_json(f"{folder}/metrics.json")]})
    summary = storage.read_json(f"{folder}/summary.json")
    runs = {arm["name"]: _runs(folder, arm["trials"]) for arm in summary["arms"]}
    return Results(folder, record, config, details, runs, summary, read_csv(f"{folder}/trials.csv"))


def _runs(folder: str, trials: list[str]) -> list[Document]:
    paths = (f"{folder}/trials/{trial}/metrics.json" for trial in trials)
    return [storage.read_json(path) for path in paths if storage.exists(path)]
