"""Print docs/config.md from the config's own types: `python scripts/config_reference.py > docs/config.md`."""

from collections.abc import Iterator

from ordray.config import Config, flatten
from ordray.config.reference import describe
from ordray.config.section import Section, Trait

_INTRODUCTION = """# Config reference

Settings are given as `[CONFIG.yaml] [key=value ...]`: the defaults, then the file, then the overrides. A key may be
written nested or dotted. A value that starts with `[` or `{` is YAML, and `key=null` unsets a key.
`scripts/config_reference.py` generates this page.

```bash
ordray sweep scales data.path=pairs.csv 'sweep.space.train.lr=[1e-3, 1e-2]'
```

`ORDRAY_STORAGE`, if set, is the folder or URI under which `output` and `cache` have their defaults."""

_RESUMING = """## Keys that may differ on a resume

When a command [resumes](cluster.md#resuming) in its `output`, these keys may differ: {keys}. So may those that
only say how to read the data. The pairs that are read must be the same, and so must an arm that keeps its name."""


def page() -> str:
    sections = {name: type(value) for name, value in Config() if isinstance(value, Section)}
    parts = [_INTRODUCTION]
    for prefix, section in ({"": Config} | sections).items():
        parts += [f"## {prefix or 'Top level'}", "\n".join(_table(section, f"{prefix}." if prefix else ""))]
    parts.append(_RESUMING.format(keys=", ".join(f"`{key}`" for key in _may_differ(Config()))))
    return "\n\n".join(parts) + "\n"


def _may_differ(section: Section, prefix: str = "") -> Iterator[str]:
    for name, value in section:
        if Trait.MAY_DIFFER in type(section).model_fields[name].metadata:
            yield prefix + name + (".*" if isinstance(value, Section) else "")
        elif isinstance(value, Section):
            yield from _may_differ(value, f"{prefix}{name}.")


def _table(section: type[Section], prefix: str) -> Iterator[str]:
    yield "| key | default | meaning |\n|---|---|---|"
    settings = flatten(Config())
    for name in section.model_fields:
        if prefix + name in settings:
            default, meaning = describe(prefix + name)
            shown = f"`{default}`" if default else ""
            yield f"| `{prefix}{name}` | {shown} | {meaning} |"


if __name__ == "__main__":
    print(page(), end="")
