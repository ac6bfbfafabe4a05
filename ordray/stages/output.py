"""Where a command writes, and the record that stops it from writing over the results of other settings."""

import contextlib
import importlib.metadata
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ordray import storage
from ordray.config import Config, load_config, override
from ordray.config.identity import folder_name, identity
from ordray.errors import UserError, redact
from ordray.models.source import ModelSource
from ordray.stages.lock import locked
from ordray.stages.texts import Corpus
from ordray.stages.trials import ONLY_ARM

log = logging.getLogger("ordray")

RECORD = "run.json"

_RESULTS = ("metrics.json", "summary.json", "scores.parquet", "labels.parquet", "predictions.parquet", "model")
_WRITTEN = (*_RESULTS, "config.yaml", "details.json", "trials.csv", "raters.csv", "options.csv", "report.html")
_WRITTEN_FOLDERS = ("trials", "checkpoints", "tune")
_PACKAGES = ("ordray", "ray", "torch", "deepspeed", "transformers", "peft", "pyarrow", "numpy")


def placed(config: Config, command: str) -> Config:
    """The config with an `output` and a `cache` that mean the same in every process."""
    root = os.environ.get("ORDRAY_STORAGE")
    name = f"runs/{folder_name(config, command)}"
    output = _lasting(config.output or (f"{root}/{name}" if root else name))
    beside = f"{output}/cache" if output.count("/") == 2 else f"{output.rpartition('/')[0]}/cache"
    cache = f"{root}/cache" if root else beside if storage.is_remote(output) else str(storage.user_cache())
    return override(config, {"output": output, "cache": _lasting(config.cache or cache)})


def _lasting(path: str) -> str:
    """A job's uploaded working folder is deleted after it, so there a relative path starts at the home folder."""
    temporary = "/runtime_resources/working_dir_files/" in os.getcwd() and not storage.is_remote(path)
    return storage.absolute(os.path.join("~", path.removeprefix("~/")) if temporary else path)


@contextlib.contextmanager
def claimed(
    config: Config, command: str, corpora: Mapping[str, Corpus], models: Mapping[str, ModelSource]
) -> Iterator[None]:
    """Lock the output and record the settings, unless it holds the results of others."""
    folder = str(config.output)
    record: dict[str, Any] = {
        "command": command,
        "data": {name: corpus.pairs.fingerprint for name, corpus in corpora.items()},
        "models": {redact(name): source.revision for name, source in models.items()},
        "arms": (config.model_dump(mode="json")["sweep"]["arms"] or ONLY_ARM) if command == "sweep" else {},
    }
    _refuse_foreign(folder)
    with locked(folder):
        if _holds_results(folder):
            record = _continued(folder, config, storage.read_json(f"{folder}/{RECORD}"), record)
        versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
        storage.write_json(f"{folder}/{RECORD}", record | {"versions": versions})
        document = {"format_version": storage.FORMAT_VERSION} | config.model_dump(mode="json")
        storage.write_bytes(f"{folder}/config.yaml", redact(yaml.safe_dump(document, sort_keys=False)).encode())
        log.info("Writing to %s", folder)
        yield


def lasting_precision(folder: str, here: str) -> str:
    """What `train.precision=auto` means in a claimed output: what it first meant there, so that no sweep mixes two."""
    record = storage.read_json(f"{folder}/{RECORD}")
    if "precision" not in record:  # a sweep of the first release has it only in its finished trials
        finished = (name for name in storage.files(f"{folder}/trials") if name.endswith("/metrics.json"))
        used = {storage.read_json(f"{folder}/trials/{name}")["training"]["precision"] for name in finished}
        record["precision"] = used.pop() if len(used) == 1 else here
        storage.write_json(f"{folder}/{RECORD}", record)
    if record["precision"] != here:
        log.info(
            "Going on in %s, as this output began; on this hardware a new one would take %s", record["precision"], here
        )
    return record["precision"]


def _refuse_foreign(folder: str) -> None:
    if storage.info(folder).is_file:
        raise UserError(f"output is {folder}, which is a file. Give a folder.")
    if not storage.exists(f"{folder}/{RECORD}"):
        for name in (*_WRITTEN, *_WRITTEN_FOLDERS):
            if storage.exists(f"{folder}/{name}"):
                raise UserError(f"{folder} holds a {name} that ordray would write over. Choose another output.")


def _holds_results(folder: str) -> bool:
    """An attempt that failed before it made anything does not hold the folder against a mended config."""
    unfinished = [*storage.files(f"{folder}/trials"), *storage.files(f"{folder}/checkpoints")]
    return any(storage.exists(f"{folder}/{name}") for name in _RESULTS) or any(
        name.endswith(("metrics.json", "checkpoint.json")) for name in unfinished
    )


def _continued(folder: str, config: Config, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The record of both jobs together."""
    before, now = identity(load_config(f"{folder}/config.yaml")), identity(config)
    differences = [f"{key}: {before[key]} there, {now[key]} here" for key in now if before[key] != now[key]]
    main = {old["command"], new["command"]} - {"score", "label"}  # those two write files of their own
    if len(main) > 1:
        differences.append(f"the command: {old['command']} there, {new['command']} here")
    for part, what in (("data", "the content of"), ("models", "the weights of"), ("arms", "the arm")):
        differences += [
            f"{what} {name}: {old[part][name]} there, {value} here"
            for name, value in new[part].items()
            if old[part].get(name, value) != value
        ]
    if differences:
        raise UserError(
            f"{folder} holds the results of other settings ({'; '.join(differences)}). Choose another output."
        )
    merged = {part: old[part] | new[part] for part in ("data", "models", "arms")}
    return old | {"command": main.pop() if main else new["command"]} | merged
