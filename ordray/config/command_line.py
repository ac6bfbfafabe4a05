"""Writing settings as the command line that a user would type next."""

import json
import shlex

from ordray import storage
from ordray.config.loading import non_default
from ordray.config.schema import Config
from ordray.errors import redact

_TO_READ_DATA = ("data.", "oracle.model", "cache", "trust_remote_code", "cluster.address")
_OF_ONE_RUN = ("data.validation", "data.test", "data.split_seed", "data.max_length")


def setting(key: str, value: object) -> str:
    """Return `key=value`, written so that the command line reads the same value back."""
    is_plain = isinstance(value, str) and value.isprintable() and value not in ("", "null") and value[0] not in "[{\"'"
    if is_plain:
        return f"{key}={value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def data_settings(config: Config) -> dict[str, object]:
    """Return the settings with which another command reads the same data."""
    settings = {key: value for key, value in non_default(config).items() if key.startswith(_TO_READ_DATA)}
    for name, source in config.data.sources.items():  # a source's own value beats the section's, even a default one
        own = source.model_dump(mode="json", exclude_unset=True)
        settings |= {f"data.sources.{name}.{key}": value for key, value in own.items()}
    unneeded = set(_OF_ONE_RUN)
    if config.cache == str(storage.user_cache()):
        unneeded.add("cache")
    return {key: value for key, value in settings.items() if key not in unneeded}


def backbone_settings(config: Config) -> dict[str, object]:
    """Return the settings with which another command fits a head on the same features."""
    return {"model.name": config.model.name, "model.layers": config.model.layers}


def command(words: list[str], settings: dict[str, object]) -> str:
    """Return the shell command `ordray WORDS KEY=VALUE ...`, without secrets."""
    return redact(shlex.join(["ordray", *words, *(setting(*item) for item in settings.items())]))
