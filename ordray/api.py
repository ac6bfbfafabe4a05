"""The commands as functions. Each imports its module when called, so that importing ordray is quick."""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from ordray import storage
from ordray.commands import Result
from ordray.config.loading import ConfigLike, Overrides, load_config
from ordray.config.schema import Config
from ordray.errors import UserError

_EXAMPLE = os.path.join(os.path.dirname(__file__), "example")


def inspect(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """How the data is read: layout, counts, labels, lengths and raters."""
    from ordray.commands.inspect import inspect

    return inspect(_config(config, overrides, data, votes))


def audit(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Whether the votes are any good. Returns audit.json's content, with `raters`, `options` and `output`."""
    from ordray.commands.audit import audit

    return _using_cache(audit, _config(config, overrides, data, votes))


def score(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Score every pair with `oracle.model`, into scores.parquet; generations into responses.parquet."""
    settings = _config(config, overrides, data, votes)
    from ordray.commands.score import score

    return _using_cache(score, settings)


def label(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Make a label for every pair, into labels.parquet, and check the raters."""
    settings = _config(config, overrides, data, votes)
    from ordray.commands.label import label

    return _using_cache(label, settings)


def judge(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, dry_run: bool = False) -> Result:
    """Have a language model vote on every pair, in both orders, into votes.parquet."""
    settings = _config(config, overrides, data, None)
    from ordray.commands import judge

    return judge.dry_run(settings) if dry_run else _using_cache(judge.judge, settings)


def train(
    config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None, dry_run: bool = False
) -> Result:
    """Train one reward model or DPO policy. Returns metrics.json's content, and `output`."""
    settings = _config(config, overrides, data, votes)
    from ordray.commands import train

    return train.dry_run(settings) if dry_run else _using_cache(train.train, settings)


def evaluate(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Evaluate `model.name` on all of the data. Returns metrics.json's content, and `output`."""
    settings = _config(config, overrides, data, votes)
    from ordray.commands.evaluate import evaluate

    return _using_cache(evaluate, settings)


def sweep(
    config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None, dry_run: bool = False
) -> Result:
    """Compare arms over seeds. Returns summary.json's content, with any `failures`, and `output`.

    With neither a config nor data, it runs a small sweep on the built-in example.
    """
    overrides = overrides if hasattr(overrides, "items") else list(overrides)
    if config is None and data is None and not load_config(None, overrides).data.name:
        config = f"{_EXAMPLE}/sweep.yaml"
    settings = _config(config, overrides, data, votes)
    from ordray.commands import sweep

    return sweep.dry_run(settings) if dry_run else _using_cache(sweep.sweep, settings)


def compare(*folders: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> Result:
    """Finished runs or evaluations, each against the first, on the test pairs that they share."""
    from ordray.commands.compare import compare

    lists = ([each] if isinstance(each, str | os.PathLike) else each for each in folders)
    return compare([os.fspath(folder) for each in lists for folder in each])


def serve(model: str | os.PathLike[str], config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Serve a model's rewards over HTTP, until Ctrl-C."""
    settings = load_config(load_config(config, overrides), {"model.name": os.fspath(model)})
    from ordray.commands.serve import serve

    return serve(settings)


def demo(config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Sweep the four scales on built-in data, then fine-tune the winner. A config replaces the demo's own."""
    settings = load_config(config or f"{_EXAMPLE}/demo.yaml", overrides)
    from ordray.commands.demo import demo

    return _using_cache(demo, settings)


def report(folder: str | os.PathLike[str]) -> str:
    """Write report.html again from the folder of a run, a sweep or an audit. Returns its path."""
    from ordray.reporting.page import write_report

    return write_report(storage.absolute(os.fspath(folder)))


def simulate(config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Check the theory on simulated data, into simulation.json and simulation.png."""
    from ordray.commands.simulate import simulate

    return simulate(load_config(config, overrides))


def _using_cache(command: Callable[[Config], Result], config: Config) -> Result:
    from ordray.cache.contents import in_use
    from ordray.runs.folder import with_folders

    with in_use(with_folders(config, "any").cache):
        return command(config)


def _config(source: ConfigLike, overrides: Overrides, data: Any, votes: Any) -> Config:
    config = load_config(source, overrides)
    given = {"data.path": data, "data.votes": votes}
    config = load_config(config, {key: _as_path(table, config) for key, table in given.items() if table is not None})
    if not config.data.name:
        raise UserError("Set data.path to your pairs, or to `example` for the built-in ones.")
    return config


def _as_path(table: Any, config: Config) -> str | list[str]:
    """A table in memory is written to the cache, so that the run's config.yaml can repeat it."""
    if isinstance(table, str | os.PathLike):
        return os.fspath(table)
    if isinstance(table, list) and table and all(isinstance(path, str | os.PathLike) for path in table):
        return list(map(os.fspath, table))
    try:
        if hasattr(table, "with_format") and not isinstance(table, dict):  # a datasets.Dataset
            table = table.with_format("arrow")[:]
        table = pa.Table.from_pylist(table) if isinstance(table, list) else pa.table(table)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"Cannot read a {type(table).__name__} as a table ({error}). "
            "Give a path, one split of a Dataset, or a DataFrame with one type in each column."
        ) from None
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table)
    path = (
        f"{config.cache or storage.user_cache()}/tables/{hashlib.sha256(content.getvalue()).hexdigest()[:24]}.parquet"
    )
    storage.write_table(path, table)
    return path
