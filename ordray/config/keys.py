"""Look-ups of a dotted key's traits and type in the config's fields."""

import functools
import typing
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from ordray.config.data import Source
from ordray.config.schema import Config
from ordray.config.section import Section, Trait


def has(key: str, trait: Trait) -> bool:
    """Return whether the key, or a section that contains it, has the trait."""
    return any(trait in field.metadata for field in _fields(key))


def is_setting(key: str) -> bool:
    """Return whether the key names exactly one config value: not a section, an unknown key or a part of a value."""
    fields = _fields(key)
    return len(fields) == key.count(".") + 1 and not isinstance(fields[-1].default, Section)


def is_free_text(key: str) -> bool:
    """Return whether the key or its value may hold words of the user's own, such as a path or a rater's id."""
    return any(str in _nested_types(field.annotation) for field in _fields(key))


def is_count(key: str) -> bool:
    """Return whether the key accepts integers but not floats."""
    if not is_setting(key):
        return False
    types = set(_nested_types(_fields(key)[-1].annotation))
    return int in types and float not in types


@functools.cache
def _fields(key: str) -> list[FieldInfo]:
    """Return the pydantic field for each part of a dotted key, stopping at the first part that is not a field."""
    names = key.split(".")
    if not key.startswith("data.sources."):
        return _fields_within(Config(), names)
    # The third part is the name of a source. It has no field of its own, so that of `sources` stands for it.
    data, sources = _fields_within(Config(), names[:2])
    return [data, sources, sources, *_fields_within(Source(), names[3:])]


def _fields_within(section: object, names: list[str]) -> list[FieldInfo]:
    """Follow the names down from a section, and return the field of each, up to the first that is not a field."""
    fields = []
    for name in names:
        if not isinstance(section, Section) or name not in type(section).model_fields:
            break
        fields.append(type(section).model_fields[name])
        section = getattr(section, name)
    return fields


def _nested_types(annotation: object) -> Iterator[object]:
    """Yield an annotation and, recursively, its type arguments."""
    yield annotation
    for inner in typing.get_args(annotation):
        yield from _nested_types(inner)
