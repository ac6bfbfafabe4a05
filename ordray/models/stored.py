"""The folder of an exported model, in which ordray replaces and deletes only the files that it wrote."""

import re
from typing import Literal, TypedDict

from ordray import storage
from ordray.errors import UserError

METADATA = "ordray.json"
"""Written last, so that its presence says that the model is whole."""
CARD = "README.md"
TRAINED = "trained-pairs.parquet"
"""Hashes of the pairs that it was trained on, in this round and in earlier ones."""

_LISTING = ".ordray-files"
_FIRST_RELEASE = re.compile(
    r"(adapter/)?(README\.md|adapter_config\.json|adapter_model\.safetensors)|(1_Pooling/|2_Dense/)?config\.json"
    r"|(2_Dense/)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|(configuration|modeling|tokenization)_\w+\.py"
    r"|(ordray|modules|tokenizer|special_tokens_map|added_tokens|vocab)\.json|(vocab|merges)\.txt"
    r"|(generation|sentence_bert|tokenizer)_config\.json|(tokenizer|spiece|sentencepiece\.bpe)\.model"
    r"|(additional_chat_templates/\w+|chat_template)\.jinja"
)


class Metadata(TypedDict, total=False):
    """What transformers has no place for. Of a model that ordray did not export, little or nothing is known."""

    kind: Literal["reward", "dpo"]
    max_length: int
    calibration: float
    score_mean: float
    score_std: float
    """Of the held-out responses."""
    score_bias: float
    """Added to every score: that of another trainer's value head, for which a transformers classifier has no place."""
    pooling: Literal["mean"]
    beta: float
    length_normalize: bool
    length_weight: float
    """Of the log ratio of two responses' lengths, in a prediction. The scores leave it out."""
    reference: str
    reference_revision: str
    trial: str
    """The one that a sweep's model is from."""


def read_metadata(folder: str) -> Metadata:
    return storage.read_json(f"{folder}/{METADATA}") if storage.exists(f"{folder}/{METADATA}") else {}


def add_metadata(folder: str, more: Metadata) -> None:
    storage.write_json(f"{folder}/{METADATA}", read_metadata(folder) | more)


def install(source: str, target: str) -> None:
    """Copy a model in place of the one that ordray put there before."""
    names = sorted(set(storage.files(source)) - {_LISTING}, key=lambda name: name == METADATA)
    if foreign := {CARD, TRAINED, *names} & set(storage.files(target)) - _own_files(target):
        raise UserError(f"{target} holds a {min(foreign)} that ordray would write over. Move it, and run again.")
    remove(target)
    _list(target, {CARD, TRAINED, *names})
    for name in names:
        storage.copy(f"{source}/{name}", f"{target}/{name}")


def remove(folder: str) -> None:
    own = _own_files(folder)
    for names in (own & {METADATA}, own, {_LISTING}):  # so that no interruption leaves a part that looks whole
        storage.remove_files(folder, names.__contains__)


def adopt(folder: str) -> None:
    """Give a listing to what the first release exported, whole or in part. Its files are known by their names."""
    if (names := set(filter(_FIRST_RELEASE.fullmatch, storage.files(folder)))) and not _own_files(folder):
        _list(folder, names)


def _list(folder: str, names: set[str]) -> None:
    storage.write_bytes(f"{folder}/{_LISTING}", "\n".join(sorted(names)).encode())


def _own_files(folder: str) -> set[str]:
    listing = f"{folder}/{_LISTING}"
    return set(storage.read_bytes(listing).decode().splitlines()) if storage.exists(listing) else set()
