"""The one config of every command: defaults, then a YAML file, then overrides."""

from ordray.config.loading import flatten, load_config, override
from ordray.config.schema import Config

__all__ = ["Config", "flatten", "load_config", "override"]
