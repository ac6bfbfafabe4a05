"""A folder's record, run.json: what its results were made from, so that those of other settings are not mixed in."""

from typing import Any, NotRequired, TypedDict

from ordray.config.resolved import Precision


class Record(TypedDict):
    """The content of run.json."""

    command: str
    """The command whose results the report shows."""
    commands: list[str]
    """All commands that have written to this folder."""
    data: dict[str, str]
    """The fingerprint of each data set, by config key."""
    models: dict[str, str]
    """The revision of each model, by name."""
    arms: dict[str, dict[str, object]]
    versions: dict[str, str]
    precision: NotRequired[Precision]
    """The precision that `train.precision=auto` first resolved to in this folder."""
    defaults: dict[str, Any]
    """The `TextDefaults` that the folder began with."""
    templates: dict[str, str | None]
    """The chat template of each model that was trained or made labels, by name; None for an encoder."""
    tokens: dict[str, str]
    """The fingerprint of each data set's tokens for each of those models."""
    splits: str | None
    """The fingerprint of the groups and of one seed's split; None before any training."""
