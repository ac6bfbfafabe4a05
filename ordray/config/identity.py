"""What makes two configs the same work, and the name of that work's folder."""

import re
from collections.abc import Mapping
from decimal import Decimal

from ordray import hashing
from ordray.config import keys
from ordray.config.loading import defaults_for, flatten
from ordray.config.schema import Config
from ordray.config.section import Trait
from ordray.errors import redact

_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_HIDDEN_IN_NAMES = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|\bhf_[A-Za-z0-9]{30,}"
    r"|(?<=[?&])([\w-]*(?:token|key|sig|secret|password|credential)[\w-]*=)[^&\s'\"]+",
    re.IGNORECASE,
)
"""The first release's pattern for secrets, which are left out of its stored configs and of folder names' hashes."""

_FIRST_RELEASE_KEYS = {
    "": "seed trust_remote_code",
    "data": "path hub_split hub_config sheet encoding columns rater_columns votes vote_columns vote_sheet label_map "
    "bad_rows max_pairs max_length validation test split_seed",
    "oracle": "model temperature",
    "labels": "source scale rounding draws resample aggregate prior exclude_raters drop_ties tied_ratio train_size",
    "model": "name kind tuning reference lora_rank lora_alpha lora_targets",
    "loss": "name margin beta tie_threshold",
    "train": "lr warmup_ratio weight_decay max_grad_norm batch_size epochs max_steps batching precision evaluations",
    "evaluate": "against sets",
    "sweep": "space search samples metric early_stopping",
}
"""The keys hashed into a folder's name even at their defaults. Never add to them: that renames every folder."""


def differences(stored: Config, current: Config) -> list[str]:
    """Return a line for each setting that affects the results and differs between the two configs."""
    before, now = (_result_settings(flatten(config)) for config in (stored, current))
    if stored.data.sources.keys() != current.data.sources.keys():
        return [f"data.sources: {list(stored.data.sources)} there, {list(current.data.sources)} here"]
    return [f"{key}: {before[key]} there, {now[key]} here" for key in now if not same_value(before[key], now[key])]


def same_value(one: object, other: object) -> bool:
    """Return whether two values are equal however spelt: a grid's `1e-3` is text in a file, and a number in Python."""
    return _canonical(one) == _canonical(other)


def folder_name(config: Config, command: str) -> str:
    """Return the default output folder's name, `COMMAND-HASH`, hashed from the data paths and result settings.

    The name is the same in every release, because a key added later is hashed only if it is not at its default.
    """
    defaults = defaults_for(config, type(config))

    def is_hashed(key: str, value: object) -> bool:
        section, _, name = key.rpartition(".")
        return name in _FIRST_RELEASE_KEYS.get(section, "").split() or value != defaults[key]

    settings = {key: value for key, value in flatten(config).items() if is_hashed(key, value)}
    settings["evaluate.sets"] = {
        name: {key: value for key, value in data.items() if is_hashed(f"data.{key}", value)}
        for name, data in config.evaluate.model_dump(mode="json")["sets"].items()
    }
    texts = {key: _without_secrets(str(value)) for key, value in _result_settings(settings).items()}
    paths = [path for data in (config.data, *config.data.sources.values()) for path in (data.path, data.votes)]
    return f"{command}-{hashing.digest(texts, *paths)[:8]}"


def _result_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """Return the settings that affect results: all but those that may differ on a resume."""
    return {key: value for key, value in settings.items() if not keys.has(key, Trait.MAY_DIFFER)}


def _canonical(value: object) -> object:
    """Return a form of the value for comparison: numbers as Decimals, other scalars as text with secrets redacted."""
    if isinstance(value, dict):
        return [(key, _canonical(inner)) for key, inner in value.items()]
    if isinstance(value, list | tuple):
        return [_canonical(inner) for inner in value]
    text = str(value).lower() if isinstance(value, bool) else _without_secrets(redact(str(value)))
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _without_secrets(text: str) -> str:
    return _HIDDEN_IN_NAMES.sub(lambda match: f"{match[1] or ''}REDACTED", text)
