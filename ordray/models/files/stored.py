"""The folder of an exported model, in which ordray replaces and deletes only the files that it wrote."""

from typing import Literal, TypedDict

from ordray import storage
from ordray.errors import UserError

METADATA = "ordray.json"
"""Name of the metadata file. It is written last, so its presence shows that the model is complete."""
CARD = "README.md"
TRAINED = "trained-pairs.parquet"
"""Name of the file with hashes of the pairs and prompts that the model was trained on, in all rounds."""
CHECKPOINT = "checkpoint.json"
"""Name of the file that makes a folder a training checkpoint, and lists its tensor files."""

NO_SIGNAL = "Its calibration is 0: on its validation pairs it did no better than a coin."
"""The warning on a model whose scores predict nothing."""

_LISTING = ".ordray-files"
"""Name of the file that lists the files that ordray wrote."""


class Metadata(TypedDict, total=False):
    """Facts about a model that transformers has no place for. A model that ordray did not export has few or none."""

    kind: Literal["reward", "dpo"]
    max_length: int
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
    reference_revision: str
    reference_layers: int
    """Number of the reference's layers that were kept, under `model.layers`."""
    warnings: list[str]
    """Reasons not to use the model, which are repeated wherever it scores."""
    edit_sources: int
    """Number of sources of edits from `ordray check` that the model was trained on, in all rounds."""
    trial: str
    """Name of the trial that a sweep's model comes from."""


def read_metadata(folder: str) -> Metadata:
    path = f"{folder}/{METADATA}"
    if not storage.exists(path):
        return {}
    return storage.read_json(path)


def add_metadata(folder: str, more: Metadata) -> None:
    storage.write_json(f"{folder}/{METADATA}", read_metadata(folder) | more)


def install(source: str, target: str) -> None:
    """Copy a model in place of the one that ordray put at `target`.

    Raises UserError rather than overwrite others' files.
    """
    names = set(storage.files(source)) - {_LISTING}
    ours = {CARD, TRAINED, *names}  # the card and the hashes are written later
    foreign = set(storage.files(target)) - listed_files(target)
    in_the_way = ours & foreign
    if in_the_way:
        raise UserError(f"{target} holds a {min(in_the_way)} that ordray would write over. Move it, and run again.")
    remove(target)
    write_listing(target, ours)
    for name in sorted(names, key=lambda name: name == METADATA):  # the metadata last, as it marks a whole model
        storage.copy(f"{source}/{name}", f"{target}/{name}")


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
