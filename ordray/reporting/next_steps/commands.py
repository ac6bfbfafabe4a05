"""The commands that follow several kinds of decision. `config` is that of the work just done."""

from ordray.config import Config
from ordray.config.command_line import command
from ordray.outputs.folder import File, Folder
from ordray.reporting.next_steps.carried import Settings, changes_to_stored, model_word, same_data, same_features


def new_output(config: Config, suffix: str) -> Settings:
    """Return the setting of an unused output beside the config's own.

    A default output may hold an earlier model's results, and is on a local disk even if the work is in a bucket.
    """
    return {"output": Folder(str(config.output)).unused_beside(suffix)}


def check(model: str, config: Config, scoring: Settings) -> str:
    """Return the command that checks the model for exploits. `scoring` is what the model needs beside its name."""
    return command(["check", model_word(model)], scoring | same_data(config) | new_output(config, "check"))


def shipped_sweep(name: str, config: Config) -> str:
    """Return the command that runs a shipped sweep of linear heads on the same data and backbone."""
    return command(["sweep", name], same_data(config) | same_features(config) | new_output(config, name))


def retrain(config: Config, changes: Settings) -> str:
    """Return the command that trains one model with these changes to the config of a sweep's trial."""
    folder = Folder(str(config.output))
    settings = changes_to_stored(folder, config)
    removed = tuple(f"{key}." for key, value in changes.items() if value is None)  # a source's keys would bring it back
    kept = {key: value for key, value in settings.items() if not key.startswith(removed)}
    return command(["train", folder / File.CONFIG], kept | changes | new_output(config, "retrained"))


def report(output: str) -> str:
    """Return the command that writes the report, for where no other can make more of this data."""
    return command(["report", output], {})
