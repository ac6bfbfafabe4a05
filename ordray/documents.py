"""Results as frozen dataclasses in the code, and as plain JSON in files and in the Python API.

A dataclass's fields are the JSON's keys, in their order. A field whose default is None is an optional key, which is
left out while it is None. Any other field is always written, as null if need be.
"""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

Value = TypeVar("Value")

_type_hints = functools.cache(typing.get_type_hints)


def flattened() -> Any:
    """Declare a field that holds a dataclass whose keys stand among its parent's in the JSON, not under a key."""
    return dataclasses.field(metadata={"flattened": True})


def to_json(value: Any) -> Any:
    """Return the value with every dataclass in it, however deep, turned into a dict."""
    if dataclasses.is_dataclass(value):
        return _dataclass_to_json(value)
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    return value


def _dataclass_to_json(value: Any) -> dict[str, Any]:
    document = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        is_optional_key = field.default is None
        if field.metadata.get("flattened"):
            document.update(to_json(item))
        elif item is not None or not is_optional_key:
            document[field.name] = to_json(item)
    return document


def from_json(kind: type[Value], document: Any) -> Value:
    """Build the dataclass `kind` from JSON, with the dataclasses that its type hints name.

    Keys that it has no field for are ignored. So to add to a stored file, merge keys into the JSON that was read.
    """
    values = {}
    for field in dataclasses.fields(typing.cast(Any, kind)):
        hint = _type_hints(kind)[field.name]  # type: ignore[arg-type]
        if field.metadata.get("flattened"):
            values[field.name] = from_json(hint, document)
        elif field.name in document:
            values[field.name] = _typed(hint, document[field.name])
        elif types.NoneType in typing.get_args(hint):
            values[field.name] = None
    return kind(**values)


def _typed(hint: Any, value: Any) -> Any:
    """Return a JSON value as the type `hint`: a dataclass, or a list, dict or `X | None` that may hold some."""
    container = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if value is None:
        return None
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_json(hint, value)
    if container is list:
        return [_typed(arguments[0], item) for item in value]
    if container is dict:
        return {key: _typed(arguments[1], item) for key, item in value.items()}
    if container in (types.UnionType, typing.Union):
        return _typed(arguments[0], value)
    return value
