"""`ordray compare`. It writes no results and starts no Ray."""

import glob
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ordray import hashing, storage
from ordray.cache.corpus import read_corpus
from ordray.commands import Result
from ordray.config import Config, override
from ordray.config.command_line import command
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.turns import plain, shortened
from ordray.documents import to_json
from ordray.errors import UserError, redact
from ordray.evaluation.comparison import Comparison, compared, decide
from ordray.evaluation.shared_pairs import Obstacle, share, without_trained_pairs
from ordray.evaluation.trained_on import marked
from ordray.metrics.paired import FEWEST_GROUPS
from ordray.models.files.lookup import find_model
from ordray.models.files.stored import read_metadata
from ordray.outputs import finished, migrate
from ordray.outputs.folder import File, Folder, with_folders
from ordray.outputs.origin import Origin, origin, tested_run
from ordray.outputs.ownership import data_among, read_record
from ordray.reporting.next_steps import commands
from ordray.reporting.next_steps.carried import model_word, same_data, same_scores
from ordray.reporting.words import comparison as words
from ordray.runs import earlier_training


@dataclass(frozen=True)
class _Entry:
    """A folder that has test predictions."""

    name: str
    path: str
    run: Folder
    """The folder itself or, for a sweep, its exported trial."""
    test: pa.Table
    calibration: float
    """The model's factor on its margins."""
    origin: Origin

    @classmethod
    def read(cls, path: str) -> "_Entry":
        folder = Folder(storage.absolute(path).rstrip("/"))
        run = tested_run(folder)
        test = finished.read_test_predictions(run)
        return cls(redact(path), folder.path, run, test, finished.read_calibration(run), origin(run))

    @property
    def kind(self) -> str:
        output = finished.command_output(self.run)
        if output.has(File.SUMMARY):
            return "trial" if self.path == self.run.path else "sweep"
        record = read_record(output)
        return "evaluate" if record and record["command"] == "evaluate" else "train"

    @property
    def scoring_settings(self) -> dict[str, object]:
        """The settings that its model needs to score as it did here. A trained model has them in its folder."""
        if self.kind != "evaluate" or self.origin.config is None:
            return {}
        return same_scores(self.origin.config)

    @property
    def edit_sources(self) -> int:
        """The number of files of `ordray check`'s edits that its model has trained on; 0 if that is not at hand."""
        model = self.origin.model
        if not model:
            return 0
        metadata = read_metadata(Folder(model) / File.MODEL) or read_metadata(model)
        return metadata.get("edit_sources", 0)


def compare(paths: list[str]) -> Result:
    """Compare finished runs, sweeps or evaluations with the first, on the test pairs that all of them have."""
    entries, passed_over = _read_entries(paths)
    shared = share([entry.test for entry in entries])
    first = entries[shared.models[0]]
    can_compare = len(shared.models) > 1
    for index, obstacle in shared.passed_over.items():
        if can_compare or obstacle is not Obstacle.TOO_FEW_SHARED:  # the error below says as much
            passed_over.append(words.obstacle_text(obstacle, entries[index].name, first.name))
    if not can_compare:
        problem = f"{' and '.join(entry.name for entry in entries)} share no test pairs."
        advice = _how_to_share_more(entries, shared_now=0) or words.NEEDS_NEW_DATA
        raise UserError("\n".join([*passed_over, f"{problem} {advice}"]))

    entries = [entries[index] for index in shared.models]
    names = [entry.name for entry in entries]
    lined_up = compared(shared, names, [entry.test for entry in entries], [entry.calibration for entry in entries])
    warnings = [words.warning_text(warning) for warning in lined_up.warnings]
    if len(shared.pairs["group"].unique()) < FEWEST_GROUPS:  # too few for a verdict
        warnings.append(_how_to_share_more(entries, shared_now=len(shared.pairs)) or words.NEEDS_NEW_DATA)
    disagreements = lined_up.disagreements()  # the pairs on which the models differ most
    try:
        texts = _texts(first.run, [pair.id for pair in disagreements])
    except UserError as error:
        texts = {}
        warnings.append(f"The pairs are shown without their texts. {error}")

    models = [
        replace(model, about=words.about_text(entry.kind, entry.origin.config))
        for model, entry in zip(lined_up.models(), entries, strict=True)
    ]
    preference = decide(models, [entry.edit_sources for entry in entries])
    comparison = Comparison(
        decision=words.preference_text(preference, names),
        # To check the model that was hardened, and not the original, which would only ask to be hardened again.
        next=_next_command(entries[names.index(preference.hardened or preference.best)]),
        pairs=len(shared.pairs),
        models=models,
        passed_over=passed_over,
        disagreements=[replace(pair, **texts.get(pair.id, {})) for pair in disagreements],
        note=words.INTERVALS_NOTE,
        warnings=warnings,
    )
    return to_json(comparison)


def _read_entries(paths: list[str]) -> tuple[list[_Entry], list[str]]:
    """Return the folders that have test predictions, and a line on each other. Raise UserError unless there are two."""
    entries = []
    passed_over = []
    for pattern in paths:
        is_unexpanded = glob.has_magic(pattern) and not storage.exists(pattern)  # as from Python, with no shell
        matches = sorted(glob.glob(pattern)) if is_unexpanded else []
        for path in matches or [pattern]:
            try:
                entries.append(_Entry.read(path))
            except UserError as error:
                passed_over.append(str(error))
    if len(entries) < 2:
        advice = "Give two or more runs, sweeps or evaluations, as in `ordray compare runs/a runs/b`."
        raise UserError("\n".join([*passed_over, advice]))
    return entries, passed_over


def _next_command(entry: _Entry) -> str:
    """Return the command that checks the entry's model or, if that was not kept, writes its report."""
    config, model = entry.origin
    output = finished.command_output(entry.run).path
    if config is None or not model:
        return commands.report(output)
    return commands.check(model, override(config, {"output": output}), entry.scoring_settings)  # it may have moved


def _how_to_share_more(entries: list[_Entry], shared_now: int) -> str | None:
    """Return the commands that evaluate the others on one entry's data, but only if they would share more pairs."""
    for host in reversed(entries):
        config = host.origin.config
        others = [entry for entry in entries if entry is not host]
        models = [entry.origin.model for entry in others if entry.origin.model]
        if config is None or len(models) < len(others):
            continue
        if _test_pairs_new_to(models, host, config) <= shared_now:
            continue
        beside = finished.command_output(host.run).unused_beside
        outputs = {entry.path: beside(f"by-{hashing.digest(entry.path)[:6]}") for entry in others}
        lines = [f"To compare them on the test pairs of {host.name}, run:"]
        for model, entry in zip(models, others, strict=True):
            settings = entry.scoring_settings | same_data(config) | {"output": outputs[entry.path]}
            lines.append(command(["evaluate", model_word(model)], settings))
        lines.append(command(["compare", *(outputs.get(entry.path, entry.path) for entry in entries)], {}))
        return "\n".join(lines)
    return None


def _test_pairs_new_to(models: list[str], host: _Entry, config: Config) -> int:
    """Count the host's test pairs that its data still has, and that none of the `models` trained on."""
    cache = with_folders(config, "compare").cache
    try:
        corpus = read_corpus(config.data, cache, options=ReadOptions(data_among=data_among))
        sources = {name: find_model(name, "model.name", config.trust_remote_code) for name in models}
        pairs = marked(corpus, earlier_training.trained_on(sources, cache)).pairs
    except UserError:  # the data or a model is gone, so `evaluate` would fail too
        return 0
    tested = set(without_trained_pairs(host.test)["id"].to_pylist())
    return len(tested.intersection(pairs.id[~pairs.trained_on]))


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
