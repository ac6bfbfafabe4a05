"""From the words after a command's name to the arguments of its function.

The config is imported where it is used, so that `ordray --help` is quick.
"""

import os

from ordray.errors import UserError, suggestion

Arguments = tuple[object, ...]


def config_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    """Split a command's words into the config, or None, and the `key=value` settings."""
    from ordray.config.loading import shipped_names

    settings = [word for word in words if _is_setting(word)]
    files = [word for word in words if not _is_setting(word)]
    if not files:
        return None, settings
    if len(files) > 1:
        raise UserError(f"{files[1]} is not a setting. Give one config file at most, then settings as key=value.")

    config = files[0]
    if _is_config(config):
        return config, settings
    message = f"{config} is not a YAML config. If it is your data, write data.path={config}"
    if "." not in config:
        message += f" If it is a shipped sweep: {suggestion(config, shipped_names())}"
    raise UserError(message)


def with_model_as(key: str, words: list[str]) -> tuple[str | None, list[str]]:
    """Return the config and the settings of a command that takes a model first. That word becomes the setting `key`."""
    from ordray.config.command_line import setting

    model = next((word for word in words if _is_model(word)), None)
    if model is None:
        return config_and_overrides(words)
    if any(word.startswith(f"{key}=") for word in words):
        raise UserError(
            f"The model is given twice, as {model} and as {key}. If {model} is data, write data.path={model}"
        )
    config, settings = config_and_overrides([word for word in words if word != model])
    return config, [setting(key, model), *settings]


def model_and_config(words: list[str]) -> Arguments:
    """Return the model, the config and the settings of a command that has no default model."""
    from ordray.config.loading import load_config

    config, settings = with_model_as("model.name", words)
    loaded = load_config(config, settings)
    if "name" not in loaded.model.model_fields_set:
        raise UserError("Give the model first: a run such as runs/first, a folder or a hub name.")
    return loaded.model.name, config, settings


def one_folder(words: list[str]) -> Arguments:
    """Return the single folder that `ordray report` takes."""
    if len(words) != 1:
        raise UserError("Give the folder of one run or sweep, as in `ordray report runs/first`.")
    return (words[0].removeprefix("output="),)


def entries_and_settings(words: list[str]) -> Arguments:
    """Split the words of `ordray cache` into the entries to remove and the `key=value` settings."""
    entries = [word for word in words if "=" not in word]
    settings = [word for word in words if "=" in word]
    return entries, settings


def _is_setting(word: str) -> bool:
    """Return whether the word is `key=value`, and not a file, a folder or a URI whose name holds an `=`."""
    key, equals, _ = word.partition("=")
    return bool(equals) and "://" not in key and not os.path.exists(word)


def _is_config(word: str) -> bool:
    """Return whether the word names a config file, or a sweep that is shipped with the package."""
    from ordray.config.loading import shipped_names

    return word.lower().endswith((".yaml", ".yml", ".json")) or word in shipped_names()


def _is_model(word: str) -> bool:
    """Return whether the word can name a model. No model is a single file."""
    return not (_is_setting(word) or _is_config(word) or os.path.isfile(word))
