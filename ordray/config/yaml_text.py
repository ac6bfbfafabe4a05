"""YAML whose scalars stay text, so that the config's types alone decide what `no`, `007` and `1e-5` mean."""

import re
from typing import Any

import yaml

from ordray import storage
from ordray.errors import UserError, redact

MAX_CHARACTERS = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000
"""The limit on values in a document, counted with every alias expanded."""

_NO_BREAK_SPACE = re.compile(r"(^|: ?)\xa0", re.MULTILINE)
"""A no-break space where YAML needs a space, as in text that was copied from a web page."""


class _Refused(Exception):
    """YAML that parses, but that is no config."""

    def __init__(self, problem: str, node: Any) -> None:
        super().__init__(problem)
        self.line = node.start_mark.line


class _ShallowLoader(yaml.SafeLoader):
    """A loader that stops at deep nesting, on which PyYAML spends minutes and then overflows the stack."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth > MAX_DEPTH:
            raise _Refused(f"values are nested over {MAX_DEPTH} deep, the limit; flatten them", self.peek_event())
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def parse(content: str | bytes, name: str) -> Any:
    """Parse YAML into lists, dicts, strings and None, or raise a UserError that calls the content `name`."""
    name = redact(name)
    if len(content) > MAX_CHARACTERS:
        raise UserError(f"{name} is over 1 MiB, the limit for a config. Is it data? Then use data.path=FILE.")
    text = _decode(content, name)
    try:
        document = yaml.compose(text, _ShallowLoader)
        if document is None:
            return None
        return _Expander().expand(document, depth=0)
    except _Refused as error:
        raise UserError(redact(f"{_place(name, text, error.line)}: {error}.")) from None
    except yaml.MarkedYAMLError as error:
        raise UserError(_explain(error, text, name)) from None
    except yaml.reader.ReaderError as error:
        place = _place(name, text, line=text.count("\n", 0, error.position))
        raise UserError(f"{place}: it holds a control character. Save it as plain text in UTF-8.") from None
    except (ValueError, OverflowError) as error:  # PyYAML does not check the number in an escape such as \U12345678
        raise UserError(f"{name} is not valid YAML ({error}). Put backslashes in single quotes.") from None


def _decode(content: str | bytes, name: str) -> str:
    if isinstance(content, str):
        return content
    try:
        return content.decode(storage.encoding_from_bom(content) or "utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {line}: the text is not valid {error.encoding}. Save it as UTF-8.") from None


class _Expander:
    """A converter from YAML nodes to Python values that expands aliases and merge keys, within the size limits.

    PyYAML's constructor has no limits, lets a key be set twice, and reorders merged keys, which would change a sweep's
    baseline.
    """

    def __init__(self) -> None:
        self._value_count = 0

    def expand(self, node: yaml.Node, depth: int) -> Any:
        """Return a YAML node as a dict, a list, a string or None.

        Values and depth are counted on the way, since a few aliases can expand to billions of values.
        """
        self._value_count += 1
        if depth > MAX_DEPTH:
            raise _Refused(f"with its aliases expanded, it is over the limit of {MAX_DEPTH} levels; use fewer", node)
        if self._value_count > MAX_VALUES:
            raise _Refused(f"with its aliases expanded, it is over the limit of {MAX_VALUES:,} values; use fewer", node)

        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.expand(item, depth + 1) for item in node.value]
        has_custom_tag = not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag  # such as `!env`
        if has_custom_tag:
            raise _Refused(f"the tag {node.tag} means nothing here; write the value itself", node)
        if node.tag.endswith(":null"):
            return None
        return _text(node)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        """Return a mapping node as a dict. Explicit keys override those merged with `<<`, and may not repeat."""
        explicit: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            name = _text(key)
            if name in explicit:
                raise _Refused(f"{name} is set twice; keep one", key)
            content = self.expand(value, depth)
            if key.tag.endswith(":merge"):
                _merge_into(merged, content, key)
            else:
                explicit[name] = content
        return merged | explicit


def _merge_into(merged: dict[str, object], content: object, key: yaml.Node) -> None:
    """Add the mapping, or list of mappings, that follows a `<<` key. Of equal keys, the first one counts."""
    mappings = content if isinstance(content, list) else [content]
    for mapping in mappings:
        if not isinstance(mapping, dict):
            raise _Refused("<< needs keys and values to merge, as in `<<: *name`", key)
        for name, value in mapping.items():
            merged.setdefault(name, value)


def _text(node: yaml.Node) -> str:
    """Return a key or a value as it was written."""
    if not isinstance(node, yaml.ScalarNode):
        raise _Refused("a key must be plain text; put quotes round it", node)
    if not node.style and _NO_BREAK_SPACE.search(node.value):
        raise _Refused(f"{node.value!r} has a no-break space; type a plain one, or put quotes round the text", node)
    return node.value


def _place(name: str, text: str, line: int) -> str:
    """Return where a fault is, given its line counted from 0. A value on the command line has no line number."""
    if "\n" not in text:
        return name
    return f"{name}, line {line + 1}"


def _explain(error: yaml.MarkedYAMLError, text: str, name: str) -> str:
    """Return the parser's complaint, with advice and the line at which it stopped."""
    line = error.problem_mark.line if error.problem_mark else 0
    complaint = ", ".join(part for part in (error.context, error.problem) if part)
    if error.context_mark and error.context_mark.line < line:
        complaint += f"; it began on line {error.context_mark.line + 1}"
    advice = "Use spaces, not tabs, and put single quotes round a value that holds punctuation or backslashes."
    if _NO_BREAK_SPACE.search(text):
        advice = "Replace its no-break spaces with plain ones."
    source = "".join(redact(text).splitlines()[line : line + 1])
    return f"{_place(name, text, line)}: it is not valid YAML ({redact(complaint)}) at {source[:120]!r}. {advice}"
