"""YAML whose scalars stay text, so that the config's types alone decide what `no`, `007` and `1e-5` mean."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any

import yaml

from ordray import charset
from ordray.errors import UserError, redact

MAX_CHARACTERS = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000
"""The limit on values in a document, counted with every alias expanded."""

_INDENT = re.compile(r"^[ \t\xa0]+", re.MULTILINE)
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float")}


def parse(text: str | bytes, name: str, typed: bool = False) -> Any:
    """Parse YAML into lists, dicts, strings and None, or raise a UserError that calls the text `name`.

    With `typed`, the numbers and booleans that `yaml.safe_dump` writes are converted too.
    """
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{redact(name)} is over 1 MiB, the limit for a config. Is it data? Then use data.path=FILE.")
    text, garbled = _decode(text) if isinstance(text, bytes) else (text, False)
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    text = text if _parses_as_written(text) else _repaired(text)
    try:
        documents = [node for node in _documents(text) if not _is_null(node)]
        if len(documents) > 1:
            raise _error_at("a second document starts here; keep one, with no --- in between", documents[1].start_mark)
        return _Expander(typed, garbled).expand(documents[0], 0) if documents else None
    except yaml.MarkedYAMLError as error:
        raise UserError(redact(_explain(error, text, name))) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UserError(f"{redact(name)}, line {line}: it holds a control character. Use plain text.") from None
    except (ValueError, OverflowError) as error:  # PyYAML does not check the number in an escape such as \U12345678
        raise UserError(f"{redact(name)} is not valid YAML ({error}). Put backslashes in single quotes.") from None


def _decode(raw: bytes) -> tuple[str, bool]:
    """Return the decoded text, and whether some bytes were undecodable. Such bytes do no harm in a comment."""
    encoding = charset.detect(io.BytesIO(raw)) or "utf-8"
    try:
        return raw.decode(encoding), False
    except UnicodeDecodeError:
        return raw.decode(encoding, "replace"), True


def _parses_as_written(text: str) -> bool:
    """Return whether the text parses, and not just because a no-break space made indentation part of a word."""
    try:
        unquoted = [
            event.value
            for event in _events(_inner_tabs_to_spaces(text))
            if isinstance(event, yaml.ScalarEvent) and not event.style
        ]
    except (yaml.YAMLError, ValueError, OverflowError):
        return False
    return not any(re.search(r"(^|[ :])\xa0", value) for value in unquoted)


def _events(text: str) -> Iterator[yaml.Event]:
    """Yield the parser's events, refusing nesting deeper than MAX_DEPTH, on which PyYAML is slow and overflows."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.NodeEvent) and depth > MAX_DEPTH:
            raise _error_at(f"values are nested over {MAX_DEPTH} deep, the limit; flatten them", event.start_mark)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        yield event


def _inner_tabs_to_spaces(text: str) -> str:
    """Replace each tab with a space, except in a line's indentation."""
    return re.sub(r"\S.*", lambda words: words[0].replace("\t", " "), text)


def _repaired(text: str) -> str:
    """Undo what editors and web pages add: a code fence, and tabs or no-break spaces as indentation."""
    text = re.sub(r"\A```\w*(\n.*\n)```\s*\Z", r"\1", text, flags=re.DOTALL)
    indents = {character for indent in re.findall(r"^([ \t]+)[^\s#]", text, re.MULTILINE) for character in indent}
    # With both tabs and spaces, the nesting depends on the editor's tab width, so those tabs stay, to be refused.
    tab = "\t" if len(indents) > 1 else "    "
    text = re.sub(r"^[ \t]+$", "", text, flags=re.MULTILINE)
    return _INDENT.sub(lambda indent: indent[0].replace("\t", tab).replace("\xa0", " "), text).replace(":\xa0", ": ")


def _documents(text: str) -> list[yaml.Node]:
    """Compose the text into one node for each YAML document.

    PyYAML refuses tabs between words, so they become spaces. Tabs within a value stay.
    """
    spaced = _inner_tabs_to_spaces(text)
    characters = list(spaced)
    for event in _events(spaced):
        if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
            value = slice(event.start_mark.index, event.end_mark.index)
            characters[value] = text[value]
    text = "".join(characters)
    try:
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.scanner.ScannerError:  # libyaml takes a tab in an unquoted value, but it refuses `{soft:, hard:}`
        return list(yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


class _Expander:
    """A converter from YAML nodes to Python values that expands aliases and merge keys, within the size limits.

    PyYAML's constructor has no limits, lets a key be set twice, and reorders merged keys, which would change a sweep's
    baseline.
    """

    def __init__(self, typed: bool, garbled: bool) -> None:
        self._typed, self._garbled, self._value_count = typed, garbled, 0

    def expand(self, node: yaml.Node, depth: int) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_DEPTH} levels" if depth > MAX_DEPTH else f"{MAX_VALUES:,} values"
            raise _error_at(f"with its aliases expanded, it is over the limit of {limit}; use fewer", node.start_mark)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.expand(item, depth + 1) for item in node.value]
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise _error_at(f"the tag {node.tag} means nothing here; write the value itself", node.start_mark)
        if self._typed and node.tag in _TYPED_TAGS:
            return _typed_value(node)
        return None if _is_null(node) else self._text(node)

    def _text(self, node: yaml.Node) -> str:
        if self._garbled and "\ufffd" in node.value:
            raise _error_at("the text is not valid UTF-8, UTF-16 or Windows-1252; save it as UTF-8", node.start_mark)
        return node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        """Return a mapping node as a dict. Explicit keys override those merged with `<<`, and may not repeat."""
        explicit: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at("a key must be plain text; put quotes round it", key.start_mark)
            if key.value in explicit:
                raise _error_at(f"{key.value} is set twice; keep one", key.start_mark)
            content = self.expand(value, depth)
            if not key.tag.endswith(":merge"):
                explicit[self._text(key)] = content
                continue
            for other in content if isinstance(content, list) else [content]:
                if not isinstance(other, dict):
                    raise _error_at("<< needs keys and values to merge, as in `<<: *name`", key.start_mark)
                merged |= {name: item for name, item in other.items() if name not in merged}
        return merged | explicit


def _typed_value(node: yaml.Node) -> Any:
    """Return a scalar as a bool or number if PyYAML would dump it with this spelling, else as text (`no`, `007`)."""
    with contextlib.suppress(ValueError, LookupError):
        value = yaml.constructor.SafeConstructor().construct_object(node)
        if yaml.representer.SafeRepresenter().represent_data(value).value == node.value:
            return value
    return node.value


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _error_at(problem: str, position: Any) -> yaml.MarkedYAMLError:
    """Build a YAML error at a position. Its note tells `_explain` that the message needs no further advice."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=position, note="complete")


def _explain(error: yaml.MarkedYAMLError, text: str, name: str) -> str:
    """Return the user's message for a YAML error, with its line number and advice."""
    spot = error.problem_mark or error.context_mark
    place = f"{name}, line {spot.line + 1}" if spot and "\n" in text else name
    if error.note:
        return f"{place}: {error.problem}."
    if "'\\t'" in str(error.problem):
        return f"{place}: some lines are indented with tabs and some with spaces. Use spaces throughout."
    opened = error.context_mark
    context = f", {error.context} from line {opened.line + 1}" if opened and spot and opened.line < spot.line else ""
    advice = "Check the indentation, and put single quotes round a value that holds punctuation or backslashes."
    return f"{place}: it is not valid YAML ({error.problem}{context}). {advice}"
