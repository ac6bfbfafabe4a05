"""Layering a file and overrides into a config, and saying plainly what is wrong with one."""

import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ordray import storage
from ordray.config import yaml_text
from ordray.config.data import Source, as_source
from ordray.config.schema import Config
from ordray.config.section import Section
from ordray.errors import UserError, suggestion

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Overrides = Mapping[str, Any] | Iterable[str]
C = TypeVar("C", bound=Config)

_SHIPPED = Path(__file__).with_name("shipped")

# The keys of these mappings are the user's names or whole dotted keys, so a dot in them does not mean nesting.
_OPAQUE = re.compile(r"(data(\.sources\.[^.]+)?\.label_map|sweep\.space|sweep\.arms\.[^.]+)\.")


def load_config(source: ConfigLike = None, overrides: Overrides = ()) -> Config:
    """Load a config from a YAML file, a mapping or a config, and apply overrides: a mapping or `key=value` strings."""
    return load_as(Config, source, overrides)


def load_as(kind: type[C], base: ConfigLike, overrides: Overrides) -> C:
    """Load a config as `load_config` does, but validate it as the class `kind`. Raise UserError if it is invalid."""
    tree: dict[str, Any] = {}
    if isinstance(base, Config):
        tree = base.model_dump()
    elif base is not None:
        for key, value in (base if isinstance(base, Mapping) else _read(os.fspath(base))).items():
            _assign(tree, key, value)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        _assign(tree, key, value)
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error)) from None


def override(config: C, settings: Mapping[str, object]) -> C:
    """Return a validated copy of the config, of the same class, with these dotted keys changed."""
    return load_as(type(config), config, settings)


def flatten(section: Section, prefix: str = "") -> dict[str, object]:
    """Return each dotted key of the section with its value, as JSON would hold it."""
    flat: dict[str, object] = {}
    for name, plain in section.model_dump(mode="json").items():
        value = getattr(section, name)
        if isinstance(value, Section):
            flat |= flatten(value, f"{prefix}{name}.")
        elif prefix + name == "data.sources" and value:
            for source, keys in value.items():
                flat |= flatten(keys, f"data.sources.{source}.")
        else:
            flat[prefix + name] = plain
    return flat


def non_default(config: Config) -> dict[str, object]:
    """Return the dotted keys and values that differ from their defaults."""
    defaults = flatten(Config.model_validate({"data": {"sources": {name: {} for name in config.data.sources}}}))
    return {key: value for key, value in flatten(config).items() if value != defaults[key]}


def shipped_names() -> list[str]:
    """Return the names of the configs that come with the package."""
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def _read(path: str) -> Mapping[str, Any]:
    """Read the YAML file at `path` or, if there is none, the shipped config of that name."""
    if not storage.info(path).is_file:
        shipped = shipped_names()
        if path not in shipped:
            advice = (
                f"Give a YAML file, settings as key=value, or a shipped sweep. {suggestion(Path(path).stem, shipped)}"
            )
            raise UserError(f"There is no config file {path}. {advice}")
        path = str(_SHIPPED / f"{path}.yaml")
    with storage.explaining_failure(path):
        content = storage.read_bytes(path)
    document = yaml_text.parse(content, path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold keys and values, such as `seed: 0`.")
    if not (version := str(document.pop("format_version", 0))).isdecimal():
        raise UserError(f"{path}: format_version cannot be {version!r}. Remove that line.")
    storage.require_known_format(version, path)
    return document


def _parse_override(item: str) -> tuple[str, Any]:
    """Split `key=value`. The value is parsed as YAML only if it is a list, a mapping, quoted, empty or `null`."""
    key, equals, text = item.partition("=")
    if not equals:
        raise UserError(f"{item} is not a setting. Write key=value, as in train.lr=1e-5.")
    structured = text.startswith(("[", "{", '"', "'")) or text in ("", "null")
    return key.strip(), yaml_text.parse(text, item) if structured else text


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A mapping given for a section is merged into it; any other value replaces what was there."""
    if key in Config.model_fields and isinstance(Config.model_fields[key].default, Section):
        if isinstance(value, Section):
            value = value.model_dump()
        if value is None or isinstance(value, Mapping):
            for inner, item in (value or {}).items():
                _assign(tree, f"{key}.{inner}", item)
            return
    *steps, last = _split_key(key)
    for depth, step in enumerate(steps):
        if steps[:depth] == ["data", "sources"] and step in tree:  # a source may be written as just its path
            tree[step] = as_source(tree[step])
        tree[step] = dict(tree[step]) if isinstance(tree.get(step), Mapping) else {}
        tree = tree[step]
    tree[last] = os.fspath(value) if isinstance(value, os.PathLike) else value


def _split_key(key: str) -> list[str]:
    """Split a dotted key into its levels, keeping the dots within a key of a label map, a sweep's space or an arm."""
    opaque = _OPAQUE.match(key)
    return key.split(".", opaque[0].count(".") if opaque else -1)


def _explain(error: ValidationError) -> str:
    """Return the user's message for the first key that failed validation."""
    first, *rest = error.errors()
    key = ".".join(_key_steps(first["loc"]))
    if first["type"] == "extra_forbidden":
        value = first["input"]
        if isinstance(value, dict) and value and "." not in key:
            key = f"{key}.{next(iter(value))}"
        return f"Unknown key {key}. {suggestion(key, _similar_keys(key))}"
    # A union fails once for each of its members.
    reasons = [item["msg"] for item in (first, *rest) if ".".join(_key_steps(item["loc"])) == key]
    reasons = [reason.removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0] for reason in reasons]
    return f"{key} cannot be {first['input']!r}: {', or '.join(dict.fromkeys(reasons))}."


def _key_steps(location: tuple[int | str, ...]) -> Iterator[str]:
    """Yield the parts of an error's location that the user wrote, without pydantic's names for union members."""
    kind: Any = Config
    for step in location:
        if isinstance(kind, type) and issubclass(kind, Section):
            field = kind.model_fields.get(str(step))
            kind = field.annotation if field else None
        elif typing.get_origin(kind) is dict:
            kind = typing.get_args(kind)[1]
        else:
            return
        yield str(step)


def _similar_keys(key: str) -> list[str]:
    """Return the known keys that the user may have meant by an unknown one."""
    if within := re.match(r"data\.sources\.[^.]+\.", key):
        return list(flatten(Source(), within[0]))
    known = list(flatten(Config()))
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    same_section = [other for other in known if other.split(".")[0] == key.split(".")[0]]
    return same_name or same_section or known
