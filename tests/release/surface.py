"""What a program may rely on, as flat facts. At a release, store what this prints as COMMIT.json beside it."""

import contextlib
import inspect
import io
import json
import re
import typing

import ordray
from ordray.cli import main
from ordray.config import flatten


def surface():
    return dict(sorted({**_python(), **_commands(), **_config()}.items()))


def _python():
    facts = {}
    for name in ordray.__all__:
        thing = getattr(ordray, name)
        if inspect.isclass(thing):
            facts |= {f"class {name} is a {base.__name__}": True for base in thing.__mro__ if _is_public(base)}
        else:
            facts |= _function(name, thing)
    model = typing.get_type_hints(ordray.load_reward_model)["return"]
    for name, method in vars(model).items():
        if inspect.isfunction(method) and (name == "__call__" or not name.startswith("_")):
            facts |= _function(f"load_reward_model().{name}", method)
    return facts


def _is_public(kind):
    return not kind.__module__.startswith("ordray") or kind.__name__ in ordray.__all__


def _function(name, function):
    arguments = inspect.signature(function).parameters.values()
    named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    facts = {f"function {name} requires": [each.name for each in named if each.default is each.empty]}
    for place, each in enumerate(arguments):
        place = place if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.description
        facts[f"function {name} takes {each.name}"] = [
            place,
            None if each.default is each.empty else repr(each.default),
        ]
    return facts


def _commands():
    facts = {}
    for command in re.findall(r"^    (\w+)  ", _help(), re.MULTILINE):
        facts |= {f"command {command} takes {flag}": True for flag in re.findall(r"--[\w-]+", _help(command))}
    return facts


def _help(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    return text.getvalue()


def _config():
    facts = {f"key {key} defaults to": value for key, value in flatten(ordray.Config()).items()}
    schema = ordray.Config.model_json_schema()
    return facts | dict.fromkeys(_accepted(schema, "", schema["$defs"]), True)


def _accepted(schema, key, sections):
    """A line for each type or word that each key takes."""
    schema = sections[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for member in schema.get("anyOf", ()):
        yield from _accepted(member, key, sections)
    for name, inner in schema.get("properties", {}).items():
        yield from _accepted(inner, f"{key}.{name}".lstrip("."), sections)
    for inner in (schema.get("additionalProperties"), schema.get("items")):
        if isinstance(inner, dict) and inner:
            yield from _accepted(inner, f"{key}.*", sections)
    words = [schema["const"]] if "const" in schema else schema.get("enum", [schema.get("type")])
    yield from (f"key {key} takes {word}" for word in words if word and key)


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(fact)}: {json.dumps(value)}" for fact, value in surface().items()) + "\n}")
