"""The folder of an exported model, in which ordray replaces and deletes only the files that it wrote."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypedDict

from ordray import storage
from ordray.errors import UserError
from ordray.models.files.links import relinked

METADATA = "ordray.json"
"""Name of the metadata file. It is written last, so its presence shows that the model is complete."""
MARK = "ordray_metadata"
"""Key of an export's config.json that names the metadata file, which a download by transformers leaves behind."""
CARD = "README.md"
TRAINED = "trained-pairs.parquet"
"""Name of the file with hashes of the pairs and prompts that the model was trained on, in all rounds."""
ADAPTER = "adapter"
"""Subfolder for the LoRA adapter that was merged into the model."""
ADAPTER_CONFIG = "adapter_config.json"
CHECKPOINT = "checkpoint.json"
"""Name of the file that makes a folder a training checkpoint, and lists its tensor files."""

NO_SIGNAL = "Its calibration is 0: on its validation pairs it did no better than a coin."
"""The warning on a model whose scores predict nothing."""

_LISTING = ".ordray-files"
"""Name of the file that lists the files that ordray wrote."""
_LINKS = {METADATA: ("reference", ""), f"{ADAPTER}/{ADAPTER_CONFIG}": ("base_model_name_or_path", f"/{ADAPTER}")}
"""For each file that names another model, the key that does, and the subfolder from which a relative path starts."""


class Metadata(TypedDict, total=False):
    """Facts about a model that transformers has no place for. A model that ordray did not export has few or none."""

    kind: Literal["reward", "dpo"]
    max_length: int
    """The most tokens of a text that it was trained on."""
    calibration: float
    score_mean: float
    """Mean of the scores of the held-out responses."""
    score_std: float
    """Standard deviation of the scores of the held-out responses."""
    score_bias: float
    """Bias of another trainer's value head, added to every score. A transformers classifier has no place for it."""
    pooling: Literal["mean"]
    beta: float
    length_normalize: bool
    length_weight: float
    """Weight of the log ratio of two responses' lengths in a predicted preference. The scores leave it out."""
    reference: str
    """A hub name, a URI or a relative path, which `lookup.find_model` makes absolute."""
    reference_revision: str
    reference_layers: int
    """Number of the reference's layers that were kept, under `model.layers`."""
    warnings: list[str]
    """Reasons not to use the model, which are repeated wherever it scores."""
    edit_sources: int
    """Number of sources of edits from `ordray check` that the model was trained on, in all rounds."""
    trial: str
    """The `trial_mark` of the trial that a sweep's model comes from."""


def trial_mark(name: str) -> str:
    """Return the seed and hash that end a trial's name. The rest is its settings, which may be paths or raters."""
    return name[name.rindex("seed=") :]


def is_of_trial(metadata: Metadata, name: str) -> bool:
    return "trial" in metadata and name.endswith(metadata["trial"])


def read_metadata(folder: str) -> Metadata:
    path = f"{folder}/{METADATA}"
    if not storage.exists(path):
        return {}
    return storage.read_json(path)


def add_metadata(folder: str, more: Metadata) -> None:
    storage.write_json(f"{folder}/{METADATA}", read_metadata(folder) | more)


@contextlib.contextmanager
def editing_json(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the object in another library's JSON file, and write it back afterwards."""
    document = json.loads(path.read_bytes())
    yield document
    path.write_bytes(_as_json(document))


def _as_json(document: object) -> bytes:
    return f"{json.dumps(document, indent=2)}\n".encode()


def copy_training_record(record: str | None, folder: str) -> None:
    """Put a file of the hashes that were trained on, if there is one, in a model's folder and its adapter's."""
    if record is None or not storage.exists(record):
        return
    storage.copy(record, f"{folder}/{TRAINED}")
    if storage.exists(f"{folder}/{ADAPTER}"):
        storage.copy(record, f"{folder}/{ADAPTER}/{TRAINED}")


def install(source: str, target: str, written_for: str | None = None) -> None:
    """Copy a model in place of the one that ordray put at `target`. Its links to other models still lead to them.

    `written_for` is the folder that those links start from, if it is not `source`. Raises UserError rather than
    overwrite others' files.
    """
    names = set(storage.files(source)) - {_LISTING}
    ours = {CARD, TRAINED, *names}  # the card is written later
    foreign = set(storage.files(target)) - listed_files(target)
    in_the_way = ours & foreign
    if in_the_way:
        raise UserError(f"{target} holds a {min(in_the_way)} that ordray would write over. Move it, and run again.")
    remove(target)
    write_listing(target, ours)
    for name in sorted(names, key=lambda name: name == METADATA):  # the metadata last, as it marks a whole model
        if name not in _LINKS:
            storage.copy(f"{source}/{name}", f"{target}/{name}")
            continue
        key, subfolder = _LINKS[name]
        document = json.loads(storage.read_bytes(f"{source}/{name}"))
        if key in document:
            document[key] = relinked(document[key], (written_for or source) + subfolder, target + subfolder)
        storage.write_bytes(f"{target}/{name}", _as_json(document))


def remove(folder: str) -> None:
    """Delete the files that ordray wrote in `folder`, the metadata first and the listing last."""
    listed = listed_files(folder)
    for names in (listed & {METADATA}, listed, {_LISTING}):  # so that no interruption leaves a part that looks whole
        storage.remove_files(folder, names.__contains__)


def write_listing(folder: str, names: set[str]) -> None:
    """Record that ordray wrote these files of the folder, and so may replace them."""
    storage.write_bytes(f"{folder}/{_LISTING}", "\n".join(sorted(names)).encode())


def listed_files(folder: str) -> set[str]:
    """Return the names of the files that ordray wrote in the folder."""
    listing = f"{folder}/{_LISTING}"
    if not storage.exists(listing):
        return set()
    return set(storage.read_bytes(listing).decode().splitlines())
