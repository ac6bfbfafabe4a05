"""Claiming an output folder for a command. Its record, run.json, keeps results of different settings from mixing."""

import contextlib
import importlib.metadata
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import yaml

from ordray import storage
from ordray.config import Config, load_config
from ordray.config.identity import differences, same_value
from ordray.config.resolved import LocatedConfig, Precision
from ordray.errors import UserError, redact
from ordray.logs import log
from ordray.outputs import migrate
from ordray.outputs.folder import File, Folder
from ordray.outputs.lock import locked
from ordray.outputs.ownership import holds_results, read_record, refuse_foreign
from ordray.outputs.record import Record
from ordray.runs.continuing import TRAINING_COMMANDS, how_to_start_anew
from ordray.runs.inputs import Inputs

_PACKAGES = ("ordray", "ray", "torch", "deepspeed", "transformers", "peft", "pyarrow", "numpy")
_SIDE_COMMANDS = {"score", "responses", "label", "judge"}
"""The commands that write files of their own, and so may share a folder with any other."""


@contextlib.contextmanager
def writing_output(inputs: Inputs, command: str, stated: Config | None = None) -> Iterator[Folder]:
    """Lock the output, record the settings in it, and yield its folder.

    Raise UserError if it holds someone else's files or the results of other settings. `stated` is the config as the
    user gave it, for when `inputs.config` is derived from that. The record, run.json, notes the commands, data and
    models that the folder's results come from.
    """
    config = stated or inputs.config
    folder = Folder(inputs.config.output)
    for name, source in inputs.models.items():
        if source.is_changed_by(folder.path):
            raise UserError(f"output is {folder}, which holds the files of the model {name}. Choose another output.")
    writers = _writers(command, config)  # the command, and any optional part of it that writes files of its own
    for writer in writers:
        refuse_foreign(folder, writer)  # raises if it would overwrite a file that ordray did not write

    record = _new_record(inputs, config, command, writers)
    with locked(folder):
        old = read_record(folder)
        if old is not None:
            if holds_results(folder):  # only then must this job's settings match the earlier job's
                record = _merge_records(folder, config, old, record)
            record["commands"] = sorted({*writers, *old["commands"]})
            migrate.list_model_files(folder)  # the first release's models lack a list of their files
        storage.write_json(folder / File.RECORD, record)
        settings = {"format_version": storage.FORMAT_VERSION} | config.model_dump(mode="json")
        storage.write_bytes(folder / File.CONFIG, redact(yaml.safe_dump(settings, sort_keys=False)).encode())
        log.info("Writing to %s", folder)
        yield folder


def _writers(command: str, config: Config) -> list[str]:
    """Return the keys of `WRITTEN_BY` for this job: its command, and the optional parts that the config turns on."""
    writers = [command]
    if config.evaluate.generations and command in ("train", "sweep", "evaluate"):
        writers.append("generations")
    if config.audit.suspects and command == "audit":
        writers.append("suspects")
    return writers


def _new_record(inputs: Inputs, config: Config, command: str, writers: list[str]) -> Record:
    """Return run.json's contents for this job alone. Templates, tokens and splits are added after tokenising."""
    arms: dict[str, dict[str, object]] = {}
    if command == "sweep":
        stated_arms = config.model_dump(mode="json")["sweep"]["arms"]
        arms = stated_arms or config.sweep.named_arms  # if none is stated, the one default arm
    return Record(
        command=command,
        commands=writers,
        data={name: corpus.pairs.fingerprint for name, corpus in inputs.corpora.items()},
        models={redact(name): source.revision for name, source in inputs.models.items()},
        arms=arms,
        versions={package: importlib.metadata.version(package) for package in _PACKAGES},
        defaults=asdict(inputs.defaults),
        templates={},
        tokens={},
        splits=None,
    )


def recorded_precision(config: LocatedConfig, native: Precision) -> Precision | None:
    """Return what `train.precision=auto` first meant in the config's output, or None if the precision is not `auto`.

    The first call stores this hardware's choice, `native`, in run.json, so that an output never mixes two precisions.
    """
    if config.train.precision != "auto":
        return None
    folder = Folder(config.output)
    record = read_record(folder)
    if record is None:
        return native
    if "precision" not in record:
        record["precision"] = migrate.precision(folder) or native  # an earlier release may have trained here
        storage.write_json(folder / File.RECORD, record)
    precision = record["precision"]
    if precision != native:
        log.info("Continuing in %s, as this output began; a new one would use %s on this hardware", precision, native)
    return precision


def _merge_records(folder: Folder, config: Config, old: Record, new: Record) -> Record:
    """Merge the records of an earlier job and this one. Raise UserError if their settings, data or models differ.

    A folder has one main command, such as `train`, whose results its report shows. Side commands may write beside it.
    """
    main_commands = {old["command"], new["command"]} - _SIDE_COMMANDS
    other_settings = list(differences(load_config(folder / File.CONFIG), config))
    if len(main_commands) > 1:
        other_settings.append(f"the command: {old['command']} there, {new['command']} here")
    other_settings += _changes("the weights of", old["models"], new["models"])
    other_settings += _changes("the arm", old["arms"], new["arms"])
    other_pairs = _changes("the content of", old["data"], new["data"])
    if other_settings:
        raise UserError(
            f"{folder} holds the results of other settings ({'; '.join([*other_settings, *other_pairs])}). "
            f"Choose another output, or give {folder / File.CONFIG} as the config to go on with its own."
        )
    if other_pairs:
        advice = "Choose another output."
        if old["command"] == new["command"] and old["command"] in TRAINING_COMMANDS:
            advice = how_to_start_anew(folder, config, old["command"])
        raise UserError(
            f"{folder} holds the results of other pairs ({'; '.join(other_pairs)}): the data has changed, or is read "
            f"differently. `ordray inspect` shows how it is read. {advice}"
        )
    return old | {
        "command": main_commands.pop() if main_commands else new["command"],
        "data": old["data"] | new["data"],
        "models": old["models"] | new["models"],
        "arms": old["arms"] | new["arms"],
        "versions": new["versions"],
    }


def _changes(what: str, old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """Describe each key that both mappings have with different values, in a phrase that begins with `what`."""
    return [
        f"{what} {name}: {old[name]} there, {value} here"
        for name, value in new.items()
        if name in old and old[name] != value and not same_value(old[name], value)
    ]
