"""Taking an output for a command, with the record that stops it from mixing the results of different settings."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Iterator, Mapping

import yaml

from ordray import storage
from ordray.config import Config, load_config
from ordray.config.identity import differences, same_value
from ordray.config.resolved import LocatedConfig, Precision, resolve
from ordray.errors import UserError, redact
from ordray.models import stored
from ordray.pairs.schema import TEXT_RULES
from ordray.runs.folder import WRITTEN_BY, File, Folder
from ordray.runs.inputs import Inputs
from ordray.runs.lock import locked
from ordray.runs.ownership import commands_of, holds_results, read_record, refuse_foreign
from ordray.runs.results import Record

log = logging.getLogger("ordray")

_PACKAGES = ("ordray", "ray", "torch", "deepspeed", "transformers", "peft", "pyarrow", "numpy")


@contextlib.contextmanager
def writing_output(inputs: Inputs, command: str, stated: Config | None = None) -> Iterator[Folder]:
    """Lock the output and record the settings, unless it holds others' files or the results of other settings.

    `stated` is the config as the user gave it, where the inputs' own is derived from that.
    """
    config, folder = stated or inputs.config, Folder(inputs.config.output)
    for name, source in inputs.models.items():
        if source.is_changed_by(folder.path):
            raise UserError(f"output is {folder}, which holds the files of the model {name}. Choose another output.")
    has_win_rate = config.evaluate.generations and command in ("train", "sweep", "evaluate")
    commands = [command, "generations"] if has_win_rate else [command]
    for each in commands:
        refuse_foreign(folder, each)
    document = config.model_dump(mode="json")
    record = Record(
        command=command,
        commands=commands,
        data={name: corpus.pairs.fingerprint for name, corpus in inputs.corpora.items()},
        models={redact(name): source.revision for name, source in inputs.models.items()},
        arms=(document["sweep"]["arms"] or config.sweep.named_arms) if command == "sweep" else {},
        versions={package: importlib.metadata.version(package) for package in _PACKAGES},
        text_rules=TEXT_RULES,
    )
    with locked(folder):
        if old := read_record(folder):
            record = _continued(folder, config, old, record) if holds_results(folder) else record
            record["commands"] = sorted({*commands, *commands_of(old)})
            if "commands" not in old and File.MODEL in WRITTEN_BY[old["command"]]:
                for exported in (folder, *map(folder.trial, folder.trials_with(File.MODEL))):
                    stored.adopt(exported / File.MODEL)
        storage.write_json(folder / File.RECORD, record)
        text = yaml.safe_dump({"format_version": storage.FORMAT_VERSION} | document, sort_keys=False)
        storage.write_bytes(folder / File.CONFIG, redact(text).encode())
        log.info("Writing to %s", folder)
        yield folder


def lasting_precision(config: LocatedConfig, has_gpus: bool) -> Precision | None:
    """What `train.precision=auto` first meant in the config's output, so that nothing there mixes two precisions.

    None if the config names its precision.
    """
    if config.train.precision != "auto":
        return None
    folder, here = Folder(config.output), resolve(config, has_gpus).train.precision
    record: Record = storage.read_json(folder / File.RECORD)
    if "precision" not in record:  # the first release has it only in its finished runs and trials
        runs = [folder] if folder.has(File.METRICS) else map(folder.trial, folder.trials_with(File.METRICS))
        finished = (storage.read_json(run / File.METRICS) for run in runs)
        used = {metrics["training"]["precision"] for metrics in finished if "training" in metrics}
        record["precision"] = used.pop() if len(used) == 1 else here
        storage.write_json(folder / File.RECORD, record)
    if (precision := record["precision"]) != here:
        log.info("Going on in %s, as this output began; on this hardware a new one would take %s", precision, here)
    return precision


def _continued(folder: Folder, config: Config, old: Record, new: Record) -> Record:
    """The record of both jobs together."""
    main = {old["command"], new["command"]} - {"score", "responses", "label", "judge"}  # which write files of their own
    changes = [
        *differences(load_config(folder / File.CONFIG), config),
        *[f"the command: {old['command']} there, {new['command']} here"] * (len(main) > 1),
        *_changes("the content of", old["data"], new["data"]),
        *_changes("the weights of", old["models"], new["models"]),
        *_changes("the arm", old["arms"], new["arms"]),
    ]
    if changes:
        misread = old.get("text_rules", 1) < TEXT_RULES and _changes("", old["data"], new["data"])
        raise UserError(
            f"{folder} holds the results of other settings ({'; '.join(changes)}). Choose another output."
            + " If the data is as it was, an earlier ordray misread its labels: see `ordray inspect`." * bool(misread)
        )
    return old | {
        "command": main.pop() if main else new["command"],
        "data": old["data"] | new["data"],
        "models": old["models"] | new["models"],
        "arms": old["arms"] | new["arms"],
        "versions": new["versions"],
    }


def _changes(what: str, old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [
        f"{what} {name}: {old[name]} there, {value} here"
        for name, value in new.items()
        if name in old and old[name] != value and not same_value(old[name], value)
    ]
