"""The settings that a next command takes over from the one that has just run, by dotted key."""

from ordray.config import Config, flatten, load_config, non_default
from ordray.config.command_line import backbone_settings, data_settings
from ordray.config.identity import same_value
from ordray.config.loading import shipped_names
from ordray.outputs.folder import File, Folder

Settings = dict[str, object]

_LABEL_ORIGIN = (
    "labels.source",
    "labels.aggregate",
    "labels.exclude_raters",
    "labels.judge",
    "oracle.temperature",
    "evaluate.against",
)
_TOKENS_AND_SPLIT = ("data.max_length", "data.validation", "data.test", "data.split_seed", "train.precision")


def same_data(config: Config) -> Settings:
    """Return the settings that read the same data, and take its labels from the same place."""
    return data_settings(config) | _changed(config, *_LABEL_ORIGIN)


def same_features(config: Config) -> Settings:
    """Return the settings with which a head is fitted to the features that this config has cached, if it has any."""
    settings = _changed(config, *_TOKENS_AND_SPLIT)
    if config.model.tuning == "head" or config.audit.suspects:
        return settings | backbone_settings(config)
    return settings | _changed(config, "model.name", "model.layers")


def same_scores(config: Config) -> Settings:
    """Return what `model.name` needs to score as it did in an evaluation or a check, such as a policy's reference."""
    return _changed(config, "model.layers", "model.reference", "loss.name", "loss.beta", "loss.length_normalize")


def changes_to_stored(folder: Folder, config: Config) -> Settings:
    """Return the settings that turn the folder's config.yaml into `config`, which has the same `data.sources`."""
    stored = flatten(load_config(folder / File.CONFIG))
    return {key: value for key, value in flatten(config).items() if not same_value(stored[key], value)}


def from_its_weights(config: Config) -> Settings:
    """Return what training needs, beside another `model.name`, to go on from the model that `config` trained."""
    if config.model.kind != "dpo":
        return {}
    # Or the policy would become its own reference, and its scores start from 0.
    return {"model.reference": config.model.reference or config.model.name}


def model_word(name: str) -> str:
    """Return a model's name as a command's first word, where a folder such as `dpo` would mean the shipped sweep."""
    if name in shipped_names():
        return f"./{name}"
    return name


def _changed(config: Config, *keys: str) -> Settings:
    """Return those of the keys that are not at their defaults."""
    return {key: value for key, value in non_default(config).items() if key in keys}
