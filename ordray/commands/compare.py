"""`ordray compare`. It writes nothing and starts no Ray."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing, storage
from ordray.commands import Result
from ordray.config.command_line import command, data_settings
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.turns import plain, shortened
from ordray.documents import to_json
from ordray.errors import UserError, redact
from ordray.evaluation.comparison import Comparison, align, decide
from ordray.outputs import finished, migrate
from ordray.outputs.folder import Folder
from ordray.outputs.ownership import data_among, read_record
from ordray.reporting.words.comparison import INTERVALS_NOTE, preference_text, warning_text


def compare(paths: list[str]) -> Result:
    """Compare finished runs or evaluations with the first, on the test pairs that all of them have."""
    if len(paths) < 2:
        raise UserError("Give the folders of two or more runs or evaluations, as in `ordray compare runs/a runs/b`.")
    folders = [Folder(storage.absolute(path).rstrip("/")) for path in paths]
    names = [redact(path) for path in paths]
    for folder in folders:
        finished.require_finished_run(folder)
    tests = [finished.read_test_predictions(folder) for folder in folders]
    calibrations = [finished.read_calibration(folder) for folder in folders]  # each model's factor on its margins
    compared = align(names, tests, calibrations)
    if compared is None:
        raise UserError(f"{' and '.join(names)} share no test pairs. {_how_to_share_pairs(folders)}")

    warnings = [warning_text(warning) for warning in compared.warnings]
    disagreements = compared.disagreements()  # the pairs on which the models differ most
    try:
        texts = _texts(folders[0], [pair.id for pair in disagreements])
    except UserError as error:
        texts = {}
        warnings.append(f"The pairs are shown without their texts. {error}")

    model_metrics = compared.models()
    preference = decide(model_metrics)
    comparison = Comparison(
        decision=preference_text(preference, names),
        next=_next_command(folders[names.index(preference.best)]),
        pairs=len(compared.pairs),
        models=model_metrics,
        disagreements=[replace(pair, **texts.get(pair.id, {})) for pair in disagreements],
        note=INTERVALS_NOTE,
        warnings=warnings,
    )
    return to_json(comparison)


def _next_command(preferred: Folder) -> str:
    """Return the command that checks the preferred model or, if that was not kept, writes its report."""
    config, model = finished.origin(preferred)
    if config is None:
        return command(["report", preferred.path], {})
    if not model:
        return command(["report", str(config.output)], {})
    return command(["check", model], data_settings(config))


def _how_to_share_pairs(folders: list[Folder]) -> str:
    """Return the commands that evaluate the other models on the last one's data, and compare them on its test pairs."""
    *others, last = folders
    models = [finished.origin(folder).model for folder in others]
    config = finished.origin(last).config
    if config is None or not all(models):
        return "Evaluate each on the same data, or train with one data.split_seed."

    outputs = [f"{config.output}-by-{hashing.digest(folder.path)[:6]}" for folder in others]
    commands = [
        command(["evaluate"], {"model.name": model} | data_settings(config) | {"output": output})
        for model, output in zip(models, outputs, strict=True)
    ]
    commands.append(command(["compare", *outputs, last.path], {}))
    return "To compare them on the test pairs of the last, run:\n" + "\n".join(commands)


def _texts(folder: Folder, ids: list[str]) -> dict[str, dict[str, Any]]:
    """Read the data of the run in `folder` again, and return these pairs' shortened prompts and responses by id.

    Raise UserError if the data cannot be read or is known to have changed.
    """
    if not ids:
        return {}
    by_id = {}

    def keep(texts: pa.Table) -> None:
        """Keep the wanted pairs of a batch that `read_pairs` has read."""
        for row in texts.filter(pc.field("id").isin(ids)).to_pylist():
            by_id[row["id"]] = {part: shortened(plain(turns)) for part, turns in row.items() if part != "id"}

    output = finished.command_output(folder)  # the folder itself or, for a trial, its sweep's
    data = migrate.data(output)  # the `data` section of the config that is stored there
    without_own_outputs = ReadOptions(data_among=data_among)  # ordray's files in a data folder are not read as data
    pairs = read_pairs(data, keep, without_own_outputs)
    record = read_record(output)
    # A run that skips bad rows may have skipped some that this reading keeps, so its fingerprint can differ anyway.
    skips_no_rows = data.bad_rows == "error"
    if record and skips_no_rows and record["data"]["data.path"] != pairs.fingerprint:
        raise UserError(f"{data.name} has changed since, or is now read differently.")
    return by_id
