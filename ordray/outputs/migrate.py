"""Turning what earlier releases stored into today's forms. No other module knows an earlier format.

The releases are 4bacae4, "the first", then 2c94a5c and ce63cbb. `tests/stored` has folders that each of them wrote.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ordray import storage
from ordray.cache.tokens import TokenizedCorpora
from ordray.config import Config, load_config
from ordray.config.data import Data
from ordray.config.resolved import Precision
from ordray.data.splits import Splitter
from ordray.data.types import SPLITS, Pairs
from ordray.documents import from_json, to_json
from ordray.evaluation import held_out
from ordray.evaluation.sweep_results import Summary
from ordray.labels.rivals import overruled_files
from ordray.models.files import stored
from ordray.models.files.source import ModelSource
from ordray.outputs.folder import WRITTEN_BY, File, Folder
from ordray.outputs.record import Record

_DEFAULTS = {
    "max_length": 1024,
    "chat_template": (
        "{% for message in messages %}{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
        "{{ message['role'] | capitalize }}: {{ message['content'] }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% else %}{{ eos_token or '' }}{% endif %}"
    ),
    "adapts_template": False,
    "keeps_closing_tokens": False,
}
"""How all three releases read texts where neither the model nor the config said. They did not record it."""

_MODEL_FILE = re.compile(
    r"(adapter/)?(README\.md|adapter_config\.json|adapter_model\.safetensors)|(1_Pooling/|2_Dense/)?config\.json"
    r"|(2_Dense/)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|(configuration|modeling|tokenization)_\w+\.py"
    r"|(ordray|modules|tokenizer|special_tokens_map|added_tokens|vocab)\.json|(vocab|merges)\.txt"
    r"|(generation|sentence_bert|tokenizer)_config\.json|(tokenizer|spiece|sentencepiece\.bpe)\.model"
    r"|(additional_chat_templates/\w+|chat_template)\.jinja"
)
"""The names of the files that the first release may have written in a model's folder."""

_NARROW_INTERVALS = (
    "An earlier ordray worked out these intervals, and made them too narrow with few seeds or groups. "
    "`ordray sweep` with this folder's config.yaml works them out again, and repeats no trial."
)


def record(document: Any) -> Record:
    """Return the content of a run.json as today's record."""
    if "defaults" in document:
        return document
    # The first release recorded one command, and let `score` and `label` write beside it. It had no `text_rules`.
    first_release = {"commands": [document["command"], "score", "label"], "text_rules": 1}
    return first_release | document | {"defaults": _DEFAULTS, "templates": {}, "tokens": {}, "splits": None}


def data(folder: Folder) -> Data:
    """Read the `data` section of a folder's config, with what its release guessed or ignored stated as settings."""
    section = load_config(folder / File.CONFIG).data
    if not folder.has(File.DETAILS):
        return section
    reading = storage.read_json(folder / File.DETAILS)["reading"]
    stated: dict[str, Any] = {}
    if section.encoding is None and any("was read as Windows-1252" in note for note in reading.get("notes", [])):
        stated["encoding"] = "cp1252"
    if reading.get("zero_one") and not section.label_range and not section.label_map:
        stated["label_range"] = [1, 0]
    read = reading.get("columns", {})
    columns: dict[str, str | None] = {}
    if "context" not in read:
        columns["context"] = None
    had_no_prompt = read.get("prompt", "context").lower() == "context"  # or a context in its place
    if had_no_prompt and len(reading["files"]) == 1:  # of several files, only the first's columns are stored
        columns["prompt"] = read.get("prompt")
    stated["columns"] = columns | section.columns
    return section.model_copy(update=stated)


def metrics(run: Folder) -> dict[str, Any]:
    """Read a run's metrics.json. The figures that its release did not store are computed from its predictions.

    It stays JSON, so that it can be written again with every key that it has.
    """
    document = storage.read_json(run / File.METRICS)
    if "differences" in document:
        return document
    todays = held_out.evaluate(storage.read_table(run / File.PREDICTIONS), document["calibration"])
    return to_json(todays) | document


def summary(sweep: Folder, config: Config, headline: Callable[[Summary, str], str]) -> Summary:
    """Read a sweep's summary.json. The first release's has no verdict, so `headline(summary, first arm)` words one."""
    document = storage.read_json(sweep / File.SUMMARY)
    if "verdict" in document:
        return from_json(Summary, document)

    warnings = [_NARROW_INTERVALS]
    for arm in document["arms"]:
        warnings += [f"{arm['name']}: {warning}" for warning in arm["warnings"]]
    without_verdict = from_json(Summary, document | {"warnings": warnings})
    first_arm = next(iter(config.sweep.arms), without_verdict.baseline)
    return replace(without_verdict, verdict=headline(without_verdict, first_arm))


def precision(folder: Folder) -> Precision | None:
    """Return the one precision of the folder's finished runs, if any. The first release stored it only with them."""
    if folder.has(File.METRICS):
        runs = [folder]
    else:
        runs = [folder.trial(name) for name in folder.trials_with(File.METRICS)]
    finished = (storage.read_json(run / File.METRICS) for run in runs)
    used = {document["training"]["precision"] for document in finished if "training" in document}
    return used.pop() if len(used) == 1 else None


def list_model_files(folder: Folder) -> None:
    """Give the first release's models, whole or partial, the list of files by which ordray knows what it may delete."""
    document = storage.read_json(folder / File.RECORD)
    if "commands" in document or File.MODEL not in WRITTEN_BY[document["command"]]:
        return
    for run in (folder, *map(folder.trial, folder.trials_with(File.MODEL))):
        names = set(filter(_MODEL_FILE.fullmatch, storage.files(run / File.MODEL)))
        if names and not stored.listed_files(run / File.MODEL):
            stored.write_listing(run / File.MODEL, names)


@dataclass(frozen=True)
class TodaysWork:
    """What today's code is about to train on, in a folder that an earlier release may have begun."""

    config: Config
    runs: Sequence[Config]
    models: Mapping[str, ModelSource]
    """The models that the runs start from, by name."""
    has_oracle: bool
    pairs: Pairs
    splitter: Splitter
    has_joined_groups: bool
    sets: Sequence[Pairs]
    tokens: Sequence[TokenizedCorpora]
    policy_tokens: Sequence[TokenizedCorpora]
    """Those of `tokens` that a policy reads."""


def unrecorded_changes(folder: Folder, begun: Record, today: TodaysWork) -> list[str]:
    """List what would change if today's code continued the work that an earlier release began in `folder`.

    `begun` is the folder's run.json. Earlier releases recorded neither tokens nor splits there, so the changes must be
    inferred. Any change to tokenizing that `_DEFAULTS` does not undo needs a case here.
    """
    changes = []
    recorded_its_splits = begun["splits"] is not None
    if not recorded_its_splits and not _holds_out_the_same(folder, today.pairs, today.splitter, today.config.seed):
        changes.append("other pairs are held out")
    text_rules = dict(begun).get("text_rules")  # the version of the rules for tokenizing, which today's record lacks
    if text_rules is not None:
        changes += _changes_since_ce63cbb(begun, today)
    if text_rules == 1:
        changes += _changes_since_first_release(begun, today)
    return changes


def _changes_since_ce63cbb(begun: Record, today: TodaysWork) -> list[str]:
    changes = []
    if today.has_joined_groups:
        changes.append("groups that share text now share a split")
    if _earlier_training_moves_the_split(today):
        changes.append("prompts that the starting model trained on now go to the train split")
    sets_lose_pairs = today.config.evaluate.trained_on == "leave-out" and any(
        each.trained_on.any() for each in today.sets
    )
    if begun["command"] == "sweep" and sets_lose_pairs:
        changes.append("evaluate.sets now leave out the prompts of the sweep's data")
    if any(map(_sides_start_apart, today.policy_tokens)):
        changes.append("where a policy's response starts no longer depends on the other response")
    oracles = [run.oracle for run in (today.config, *today.runs) if run.oracle.model in today.models]
    fitted = [today.models[str(oracle.model)] for oracle in oracles if oracle.temperature == "auto"]
    if today.has_oracle and any("calibration" in model.metadata for model in fitted):
        changes.append("the oracle's calibration now sets its temperature")
    relabels = any(run.oracle.model or run.labels.source in ("oracle", "votes") for run in today.runs)
    if today.pairs.by_rule.any() and relabels:
        changes.append("edits now keep their own labels")
    if today.config.labels.source == "given" and overruled_files(today.pairs):
        changes.append("held-out pairs are now measured against their labels, not their scores")
    return changes


def _changes_since_first_release(begun: Record, today: TodaysWork) -> list[str]:
    changes = []
    if any(tokenized.changes.typed_marks.any() for tokenized in today.tokens):
        changes.append("special tokens that are typed in a text are now read as text")
    splitter_merged_groups = len(set(today.splitter.group)) < len(set(today.pairs.group))
    if splitter_merged_groups:
        changes.append("prompts with the same tokens now share a split")
    distinct_starts = dict.fromkeys((run.model.name, run.model.tuning) for run in today.runs)  # an ordered set
    for name, tuning in distinct_starts:
        model = today.models[name]
        first_release_made_a_new_head = tuning == "head" or model.is_pooled
        if model.is_own_reward_model and first_release_made_a_new_head:
            changes.append(f"training now starts from the head of {name}")
    if today.has_oracle and begun.get("precision", today.config.train.precision) == "bf16":
        changes.append("the oracle's scores are no longer rounded to bf16")
    return changes


def _earlier_training_moves_the_split(today: TodaysWork) -> bool:
    """Return whether the split differs from that of earlier releases, which ignored what a model had trained on."""
    unaware = replace(today.pairs, trained_on=np.zeros(len(today.pairs), bool))
    split_now = Splitter(today.pairs, today.config.data).split(today.config.seed)
    split_then = Splitter(unaware, today.config.data).split(today.config.seed)
    return bool((split_now != split_then).any())


def _sides_start_apart(tokens: TokenizedCorpora) -> bool:
    """Return whether the responses of some pair start at different tokens. Earlier releases took the first for both."""
    starts = tokens.sequences.start[np.concatenate(tokens.sides)]
    return bool((starts[:, 0] != starts[:, 1]).any())


def _holds_out_the_same(folder: Folder, pairs: Pairs, splitter: Splitter, seed: int) -> bool:
    """Return whether each pair that was held out, by the finished run of this `seed` or by trials, keeps its split."""
    by_seed = {}
    if folder.has(File.PREDICTIONS):
        by_seed[seed] = folder
    for name in folder.trials_with(File.PREDICTIONS):
        in_name = re.search(r"_seed=(-?\d+)_[0-9a-f]{6}$", name)
        if in_name:
            by_seed[int(in_name[1])] = folder.trial(name)
    for run_seed, run in by_seed.items():
        held_out = storage.read_table(run / File.PREDICTIONS, ["id", "split"]).to_pylist()
        today = dict(zip(pairs.id, splitter.split(run_seed), strict=True))
        if any(today.get(row["id"]) != SPLITS.index(row["split"]) for row in held_out):
            return False
    return True
