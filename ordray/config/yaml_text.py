"""YAML whose scalars stay text, so that the config's types alone decide what `no`, `007` and `1e-5` mean."""

from typing import Any

import yaml

from ordray.errors import UserError


def parse(text: str | bytes, source: str) -> Any:
    """Lists, dicts, strings and None."""
    try:
        return _plain(yaml.compose(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None


def _plain(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key.value: _plain(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    return None if node is None or node.tag.endswith(":null") else node.value
