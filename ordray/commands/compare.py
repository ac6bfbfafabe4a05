"""`ordray compare`. It writes nothing and starts no Ray."""

import pyarrow as pa
import pyarrow.compute as pc

from ordray import storage
from ordray.commands import Result
from ordray.config.command_line import Decision, command, data_settings
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.turns import plain, shortened
from ordray.errors import UserError, redact
from ordray.evaluation.comparison import Model, configured, read_compared
from ordray.outputs import migrate
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import data_among, read_record

_INTERVALS_NOTE = (
    "The intervals allow for the choice of test pairs, and leave out training luck: they compare these models, "
    "not the ways that they were trained. For that, run a sweep over seeds."
)


def compare(paths: list[str]) -> Result:
    """Compare finished runs or evaluations with the first, on the test pairs that all of them have."""
    if len(paths) < 2:
        raise UserError("Give the folders of two or more runs or evaluations, as in `ordray compare runs/a runs/b`.")
    folders = [Folder(storage.absolute(path).rstrip("/")) for path in paths]
    compared = read_compared(folders, list(map(redact, paths)))
    disagreements, warnings = compared.disagreements(), compared.warnings
    try:
        texts = _texts(folders[0], [str(pair["id"]) for pair in disagreements])
    except UserError as error:
        texts, warnings = {}, [*warnings, f"The pairs are shown without their texts. {error}"]
    models = compared.models()
    return {
        **_decide(models, folders),
        "pairs": len(compared.pairs),
        "models": models,
        "disagreements": [pair | texts.get(str(pair["id"]), {}) for pair in disagreements],
        "note": _INTERVALS_NOTE,
        "warnings": warnings,
    }


def _decide(models: list[Model], folders: list[Folder]) -> Decision:
    """Say which model predicts the shared pairs best by calibrated cross-entropy, as far as the tests show."""
    first, *others = (model["name"] for model in models)
    gaps = {model["name"]: model["difference"]["calibrated_cross_entropy"] for model in models[1:]}
    better, worse = ([name for name in others if gaps[name]["verdict"] == verdict] for verdict in ("better", "worse"))
    best = min(better, key=lambda name: gaps[name]["mean"] or 0, default=first)
    if better:
        sentence = f"Prefer {best} to {first}: it predicts the shared test pairs better."
    elif worse:
        sentence = f"Prefer {first} to {' and '.join(worse)}: it predicts the shared test pairs better."
    else:
        sentence = f"These pairs cannot tell {' or '.join(others)} from {first}."
    folder = folders[[first, *others].index(best)]
    config, model = configured(folder)
    if config and model:
        return Decision(decision=sentence, next=command(["check", model], data_settings(config)))
    return Decision(decision=sentence, next=command(["report", str(config.output) if config else folder.path], {}))


def _texts(folder: Folder, ids: list[str]) -> dict[str, dict[str, str]]:
    """Return these pairs' shortened texts by id, read from the data in the folder's config (a trial uses its sweep's).

    Raise UserError if the data cannot be read or is known to have changed.
    """
    by_id: dict[str, dict[str, str]] = {}

    def keep(texts: pa.Table) -> None:
        for row in texts.filter(pc.field("id").isin(ids)).to_pylist():
            by_id[row["id"]] = {part: shortened(plain(turns)) for part, turns in row.items() if part != "id"}

    folder = folder if folder.has(File.CONFIG) else Folder(folder.path.rsplit("/", 2)[0])
    if ids:
        data = migrate.data(folder)
        pairs = read_pairs(data, keep, ReadOptions(data_among))
        if (
            (record := read_record(folder))
            and data.bad_rows == "error"
            and record["data"]["data.path"] != pairs.fingerprint
        ):
            raise UserError(f"{data.name} has changed since, or is now read differently.")
    return by_id
