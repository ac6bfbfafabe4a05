"""What a dotted key may do, as its field says."""

import functools
import typing
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from ordray.config.data import Source
from ordray.config.schema import Config
from ordray.config.section import Section, Trait

_SOURCES = object()


def has(key: str, trait: Trait) -> bool:
    """Whether the key, or the section that it is in, has the trait."""
    return any(trait in field.metadata for field in _fields(key))


def is_setting(key: str) -> bool:
    fields = _fields(key)
    return len(fields) == key.count(".") + 1 and not isinstance(fields[-1].default, Section)


def is_count(key: str) -> bool:
    """It takes whole numbers, and no others."""
    kinds = set(_kinds(_fields(key)[-1].annotation)) if is_setting(key) else set()
    return int in kinds and float not in kinds


@functools.cache
def _fields(key: str) -> list[FieldInfo]:
    """One for each step of the key, as far as the config has them."""
    fields: list[FieldInfo] = []
    section: object = Config()
    for name in key.split("."):
        if section is _SOURCES:  # the step is a source's name
            fields.append(fields[-1])
            section = Source()
            continue
        if not isinstance(section, Section) or name not in type(section).model_fields:
            break
        fields.append(type(section).model_fields[name])
        section = _SOURCES if key.startswith("data.sources.") and len(fields) == 2 else getattr(section, name)
    return fields


def _kinds(annotation: object) -> Iterator[object]:
    yield annotation
    for inner in typing.get_args(annotation):
        yield from _kinds(inner)
