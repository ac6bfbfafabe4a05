"""What makes two configs the same work, and the name of that work's folder."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from ordray import hashing
from ordray.config import keys
from ordray.config.data import Reading
from ordray.config.loading import flatten
from ordray.config.schema import Config
from ordray.config.section import Trait
from ordray.errors import redact

_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)

_SEEN_IN_THE_PAIRS = Reading.model_fields.keys() - {"model_raters", "max_pairs"}
"""The keys of a `data` section that count only through the pairs that they give, which have a fingerprint."""


def differences(stored: Config, current: Config) -> list[str]:
    """Return a line for each setting that affects the results and differs between the two configs.

    Keys that only say how to read the data are left out: compare the fingerprints of the pairs instead.
    """
    other_names = [
        *_name_differences("data.sources", stored.data.sources, current.data.sources),
        *_name_differences("evaluate.sets", stored.evaluate.sets, current.evaluate.sets),
    ]
    if other_names:  # then the configs have different keys, which cannot be compared one by one
        return other_names
    before = _result_settings(stored)
    now = _result_settings(current)
    return [f"{key}: {before[key]} there, {now[key]} here" for key in now if not same_value(before[key], now[key])]


def _name_differences(key: str, before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """Return a line if the two values of `key` name different data sets, else none."""
    if before.keys() == now.keys():
        return []
    return [f"{key}: {list(before)} there, {list(now)} here"]


def same_value(stored: object, current: object) -> bool:
    """Return whether two values are equal however spelt: a grid's `1e-3` is text in a file, and a number in Python.

    A secret that was stored as `REDACTED` equals any other.
    """
    if isinstance(stored, dict) and isinstance(current, dict):
        return same_value(list(stored.items()), list(current.items()))
    if isinstance(stored, list | tuple) and isinstance(current, list | tuple):
        return len(stored) == len(current) and all(map(same_value, stored, current))
    pattern = re.escape(_spelling(stored)).replace("REDACTED", r"[^&\s]+")
    return re.fullmatch(pattern, _spelling(current)) is not None


def folder_name(config: Config, command: str) -> str:
    """Return the default output folder's name, `COMMAND-HASH`.

    The hash covers the data's paths and the result settings that are not at their defaults, so a new key leaves it be.
    """
    changed = _leaves("", config.model_dump(mode="json", exclude_defaults=True))
    settings = {key: _spelling(value) for key, value in changed if not keys.has(key, Trait.MAY_DIFFER)}
    paths = []
    for data in (config.data, *config.data.sources.values()):
        paths += [data.path, data.votes]
    return f"{command}-{hashing.digest(settings, *paths)[:8]}"


def _result_settings(config: Config) -> dict[str, object]:
    """Return the settings that must stay the same for a folder's work to go on, by dotted key."""
    settings = flatten(config)
    del settings["evaluate.sets"]
    for name, data in config.evaluate.sets.items():
        settings |= flatten(data, f"evaluate.sets.{name}.")
    return {
        key: value for key, value in settings.items() if not keys.has(key, Trait.MAY_DIFFER) and not _is_reading(key)
    }


def _is_reading(key: str) -> bool:
    return key.startswith(("data.", "evaluate.sets.")) and key.rpartition(".")[2] in _SEEN_IN_THE_PAIRS


def _leaves(key: str, value: object) -> Iterator[tuple[str, object]]:
    """Yield each scalar within nested mappings and lists, with its dotted key."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield key, value
        return
    prefix = f"{key}." if key else ""
    for name, inner in value.items():
        yield from _leaves(f"{prefix}{name}", inner)


def _spelling(value: object) -> str:
    """Return one spelling for all that a scalar may have, as a number or as text, and without secrets."""
    if isinstance(value, bool):
        return str(value).lower()
    text = redact(str(value))
    if _NUMBER.fullmatch(text):
        return str(Decimal(text).as_integer_ratio())
    return text
