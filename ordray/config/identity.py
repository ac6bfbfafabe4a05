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
"""What the first release took for secrets. Its stored configs lack these, and folders' names are made without them."""

_FIRST_RELEASE = {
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
"""The keys that are in a folder's name even at their defaults. Never add to them: that renames every folder."""


def differences(stored: Config, given: Config) -> list[str]:
    """In the settings that decide the results."""
    before, now = (_deciding(flatten(config)) for config in (stored, given))
    if stored.data.sources.keys() != given.data.sources.keys():
        return [f"data.sources: {list(stored.data.sources)} there, {list(given.data.sources)} here"]
    return [f"{key}: {before[key]} there, {now[key]} here" for key in now if not same_value(before[key], now[key])]


def same_value(one: object, other: object) -> bool:
    """However they were spelt: a grid's `1e-3` is text in a file, and a number in Python."""
    return _canonical(one) == _canonical(other)


def folder_name(config: Config, command: str) -> str:
    """The same in every release, since a later key counts only where it is set."""
    defaults = defaults_for(config, type(config))

    def counts(key: str, value: object) -> bool:
        section, _, name = key.rpartition(".")
        return name in _FIRST_RELEASE.get(section, "").split() or value != defaults[key]

    settings = {key: value for key, value in flatten(config).items() if counts(key, value)}
    settings["evaluate.sets"] = {
        name: {key: value for key, value in data.items() if counts(f"data.{key}", value)}
        for name, data in config.evaluate.model_dump(mode="json")["sets"].items()
    }
    texts = {key: _without_secrets(str(value)) for key, value in _deciding(settings).items()}
    paths = [path for each in (config.data, *config.data.sources.values()) for path in (each.path, each.votes)]
    return f"{command}-{hashing.digest(texts, *paths)[:8]}"


def _deciding(settings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if not keys.has(key, Trait.MAY_DIFFER)}


def _canonical(value: object) -> object:
    if isinstance(value, dict):
        return [(key, _canonical(inner)) for key, inner in value.items()]
    if isinstance(value, list | tuple):
        return [_canonical(inner) for inner in value]
    text = str(value).lower() if isinstance(value, bool) else _without_secrets(redact(str(value)))
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _without_secrets(text: str) -> str:
    return _HIDDEN_IN_NAMES.sub(lambda match: f"{match[1] or ''}REDACTED", text)
