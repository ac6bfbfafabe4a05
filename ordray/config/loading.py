"""Layering a file and overrides into a config, and saying plainly what is wrong with one."""

import os
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from ordray import storage
from ordray.config import yaml_text
from ordray.config.schema import Config, Sweep
from ordray.config.section import Section
from ordray.errors import UserError, redact, suggestion

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Overrides = Mapping[str, Any] | Iterable[str]

# The keys of these mappings are names or dotted keys of their own, so a dot in them is no step down.
_OPAQUE = ("data.label_map", "sweep.space")


def load_config(source: ConfigLike = None, overrides: Overrides = ()) -> Config:
    """A config from a YAML file, a mapping or another config, then overrides: a mapping or `key=value` strings."""
    tree: dict[str, Any] = {}
    if isinstance(source, Config):
        tree = source.model_dump()
    elif source is not None:
        for key, value in (source if isinstance(source, Mapping) else _read(os.fspath(source))).items():
            _assign(tree, key, value)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides):
        _assign(tree, key, value)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error)) from None


def override(config: Config, settings: Mapping[str, Any]) -> Config:
    return load_config(config, settings)


def flatten(section: Section, prefix: str = "") -> dict[str, Any]:
    """Each dotted key with its value, as JSON would hold it."""
    flat: dict[str, Any] = {}
    for name, plain in section.model_dump(mode="json").items():
        value = getattr(section, name)
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Section) else {prefix + name: plain}
    return flat


def non_default(config: Config) -> dict[str, Any]:
    """The dotted keys whose values are not their defaults."""
    defaults = flatten(Config())
    return {key: value for key, value in flatten(config).items() if value != defaults[key]}


def _read(path: str) -> Mapping[str, Any]:
    try:
        if not storage.info(path).is_file:
            raise UserError(f"There is no config file {path}. Give a YAML file, or settings as key=value.")
        content = storage.read_bytes(path)
    except OSError as error:
        raise UserError(redact(f"Cannot read {path}: {error}. Check the path and your access to it.")) from None
    document = yaml_text.parse(content, path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold keys and values, such as `seed: 0`.")
    if _is_dumped_sweep(document):
        typed = yaml_text.parse(content, path, typed=True)["sweep"]
        document["sweep"] |= {key: typed[key] for key in ("arms", "space") if key in typed}
    if not (version := str(document.pop("format_version", 0))).isdecimal():
        raise UserError(f"{path}: format_version cannot be {version!r}. Remove that line.")
    storage.require_known_format(version, path)
    return document


def _is_dumped_sweep(document: Mapping[str, Any]) -> bool:
    """Whether a program wrote the file, and so quoted each string that looks like a number.

    Arms and grids have no type to convert their values to, so a dump must give back the types that it had. In a file
    that a person wrote they stay text, since the name of the default output folder depends on that.
    """
    sweep = document.get("sweep")
    return isinstance(sweep, dict) and ("format_version" in document or sweep.keys() >= Sweep.model_fields.keys())


def _split(item: str) -> tuple[str, Any]:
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
    *steps, last = _steps(key)
    for step in steps:
        tree[step] = dict(tree[step]) if isinstance(tree.get(step), Mapping) else {}
        tree = tree[step]
    tree[last] = os.fspath(value) if isinstance(value, os.PathLike) else value


def _steps(key: str) -> list[str]:
    if key.startswith("sweep.arms."):
        return key.split(".", 3)
    return key.split(".", 2 if key.startswith(tuple(f"{prefix}." for prefix in _OPAQUE)) else -1)


def _explain(error: ValidationError) -> str:
    first, *rest = error.errors()
    key = ".".join(_key_steps(first["loc"]))
    if first["type"] == "extra_forbidden":
        given = first["input"]
        if isinstance(given, dict) and given and "." not in key:
            key = f"{key}.{next(iter(given))}"
        return f"Unknown key {key}. {suggestion(key, _neighbours(key))}"
    # A union fails once for each of its members.
    reasons = [item["msg"] for item in (first, *rest) if ".".join(_key_steps(item["loc"])) == key]
    reasons = [reason.removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0] for reason in reasons]
    return f"{key} cannot be {first['input']!r}: {', or '.join(dict.fromkeys(reasons))}."


def _key_steps(location: tuple[int | str, ...]) -> Iterator[str]:
    """The steps of an error's location that the user wrote, without pydantic's names for union members."""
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


def _neighbours(key: str) -> list[str]:
    """The known keys that the user may have meant."""
    known = list(flatten(Config()))
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    same_section = [other for other in known if other.split(".")[0] == key.split(".")[0]]
    return same_name or same_section or known
