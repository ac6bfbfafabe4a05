"""The one config of every command: defaults, then a YAML file, then overrides."""

from ordray.config.loading import flatten, load_config, non_default, override
from ordray.config.schema import Config

__all__ = ["Config", "flatten", "load_config", "non_default", "override"]
