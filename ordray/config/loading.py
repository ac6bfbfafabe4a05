"""Layering a file and overrides into a config, and saying plainly what is wrong with one."""

import os
import re
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ordray import storage
from ordray.config import yaml_text
from ordray.config.data import Source, as_source, path_as_string
from ordray.config.reference import FOR_TRL_NAME
from ordray.config.schema import Config
from ordray.config.section import Section
from ordray.errors import UserError, redact, suggestion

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
    """Apply `overrides` to `base` (a config, a mapping, a YAML file or nothing), and validate the result as `kind`.

    Overrides are a mapping of dotted keys, or `key=value` strings. Raise UserError if the result is invalid.
    """
    tree: dict[str, Any] = {}
    if isinstance(base, Config):
        tree = base.model_dump()
    elif isinstance(base, Mapping):
        _assign_all(tree, base.items())
    elif base is not None:
        _assign_all(tree, _read(os.fspath(base)).items())

    if isinstance(overrides, Mapping):
        _assign_all(tree, overrides.items())
    else:
        _assign_all(tree, map(_parse_override, overrides))

    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise UserError(redact(_explain(error))) from None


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


def flatten_arm(arm: Mapping[str, object]) -> dict[str, object]:
    """Return an arm's overrides by dotted key, whether they were written nested or dotted."""
    dotted: dict[str, object] = {}
    for key, value in arm.items():
        holds_settings = "." not in key or key.startswith("data.sources")  # any other mapping is one setting's value
        if isinstance(value, dict) and holds_settings:
            dotted |= flatten_arm({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            dotted[key] = value
    return dotted


def non_default(config: Config) -> dict[str, object]:
    """Return the dotted keys and values that differ from their defaults."""
    default_sources: dict[str, object] = {name: {} for name in config.data.sources}  # so that both have the same keys
    defaults = flatten(Config.model_validate({"data": {"sources": default_sources}}))
    return {key: value for key, value in flatten(config).items() if value != defaults[key]}


def shipped_names() -> list[str]:
    """Return the names of the configs that come with the package."""
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def _read(path: str) -> Mapping[str, Any]:
    """Read the YAML file at `path` or, if there is none, the shipped config of that name."""
    if not storage.info(path).is_file:
        path = _shipped_path(path)
    with storage.explaining_failure(path):
        content = storage.read_bytes(path)
    document = yaml_text.parse(content, path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold keys and values, such as `seed: 0`.")

    version = str(document.pop("format_version", 0))
    if not version.isdecimal():
        raise UserError(f"{path}: format_version cannot be {version!r}. Remove that line.")
    storage.require_known_format(version, path)
    return document


def _shipped_path(name: str) -> str:
    """Return the file of the shipped config `name`. Raise UserError if there is none."""
    shipped = shipped_names()
    if name not in shipped:
        advice = f"Give a YAML file, settings as key=value, or a shipped sweep. {suggestion(Path(name).stem, shipped)}"
        raise UserError(f"There is no config file {name}. {advice}")
    return str(_SHIPPED / f"{name}.yaml")


def _parse_override(item: str) -> tuple[str, Any]:
    """Split `key=value`. The value is parsed as YAML only if it is a list, a mapping, quoted, empty or `null`."""
    key, equals, text = item.partition("=")
    if not equals:
        raise UserError(f"{item} is not a setting. Write key=value, as in train.lr=1e-5.")
    if text.startswith(("[", "{", '"', "'")) or text in ("", "null"):
        return key.strip(), yaml_text.parse(text, item)
    return key.strip(), text


def _assign_all(tree: dict[str, Any], settings: Iterable[tuple[str, Any]]) -> None:
    """Set dotted keys in nested dicts. A mapping for a section is merged into it; any other value replaces the old."""
    for key, value in settings:
        is_section = key in Config.model_fields and isinstance(Config.model_fields[key].default, Section)
        if is_section and value is None:  # an empty section in a YAML file
            continue
        if is_section and isinstance(value, Section):
            value = value.model_dump()
        if is_section and isinstance(value, Mapping):
            for inner, item in value.items():
                _assign(tree, f"{key}.{inner}", item)
        else:
            _assign(tree, key, value)


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set one dotted key in nested dicts, making the levels that are missing."""
    *steps, last = _split_key(key)
    for depth, step in enumerate(steps):
        inner = tree.get(step)
        if steps[:depth] == ["data", "sources"]:  # a source may be written as just its path
            inner = as_source(inner)
        if isinstance(inner, Mapping):
            tree[step] = dict(inner)  # a copy, since the mapping may be the caller's
        else:
            tree[step] = {}
        tree = tree[step]
    tree[last] = path_as_string(value)


def _split_key(key: str) -> list[str]:
    """Split a dotted key into its levels, keeping the dots within a key of a label map, a sweep's space or an arm."""
    opaque = _OPAQUE.match(key)
    if opaque:
        return key.split(".", maxsplit=opaque[0].count("."))
    return key.split(".")


def _explain(error: ValidationError) -> str:
    """Return the user's message for the first key that failed validation."""
    faults = error.errors()
    first = faults[0]
    key = _key_of(first["loc"])
    value = first["input"]

    if first["type"] == "extra_forbidden":
        name = key.rpartition(".")[2]
        if name in FOR_TRL_NAME:
            return f"Unknown key {key}. For TRL's {name}, use {FOR_TRL_NAME[name]}."
        is_unknown_section = isinstance(value, dict) and bool(value) and "." not in key
        if is_unknown_section:  # name its first key too, as in `trian.lr`
            key = f"{key}.{next(iter(value))}"
        return f"Unknown key {key}. {suggestion(key, _similar_keys(key))}"

    # A union fails once for each of its members, and several may give the same reason.
    reasons = [_reason(fault["msg"]) for fault in faults if _key_of(fault["loc"]) == key]
    distinct_reasons = dict.fromkeys(reasons)  # unlike a set, it keeps their order
    return f"{key} cannot be {value!r}: {', or '.join(distinct_reasons)}."


def _reason(message: str) -> str:
    """Shorten pydantic's message to a clause such as `should be a valid integer`."""
    return message.removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0]


def _key_of(location: tuple[int | str, ...]) -> str:
    """Return an error's location as the dotted key that the user wrote, without pydantic's names for union members."""
    steps = []
    kind: Any = Config  # the type of the value that the steps so far lead to
    for step in map(str, location):
        if isinstance(kind, type) and issubclass(kind, Section):
            field = kind.model_fields.get(step)
            kind = field.annotation if field else None
        elif typing.get_origin(kind) is dict:
            _, kind = typing.get_args(kind)
        else:
            break
        steps.append(step)
    return ".".join(steps)


def _similar_keys(key: str) -> list[str]:
    """Return the known keys that the user may have meant by an unknown one."""
    source_prefix = re.match(r"data\.sources\.[^.]+\.", key)
    if source_prefix:
        return list(flatten(Source(), source_prefix[0]))
    known = list(flatten(Config()))
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    same_section = [other for other in known if other.split(".")[0] == key.split(".")[0]]
    return same_name or same_section or known
