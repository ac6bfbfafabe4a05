"""The commands as functions. Each imports its module when called, so that importing ordray is quick."""

import importlib
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from ordray import storage
from ordray.cache.tables import is_table, store_table
from ordray.commands import Result
from ordray.config.loading import ConfigLike, Overrides, load_config
from ordray.config.schema import Config
from ordray.errors import UserError

_EXAMPLE = os.path.join(os.path.dirname(__file__), "data", "example")


def inspect(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Return how the data is read: layout, counts, labels, lengths and raters."""
    from ordray.commands.inspect import inspect

    return inspect(_config_with_data(config, overrides, data, votes))


def audit(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Check the quality of the votes and raters.

    Returns audit.json's content, with `raters`, `options` and `output`.
    """
    return _run_command("audit", _config_with_data(config, overrides, data, votes))


def score(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Score every pair with `oracle.model`, into scores.parquet; generations into responses.parquet."""
    return _run_command("score", _config_with_data(config, overrides, data, votes))


def label(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Make a label for every pair, into labels.parquet, and check the raters."""
    return _run_command("label", _config_with_data(config, overrides, data, votes))


def judge(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, dry_run: bool = False) -> Result:
    """Have a language model vote on every pair, in both orders, into votes.parquet."""
    return _run_command("judge", _config_with_data(config, overrides, data), dry_run=dry_run)


def train(
    config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None, dry_run: bool = False
) -> Result:
    """Train one reward model or DPO policy. Returns metrics.json's content, and `output`."""
    settings = _config_with_data(config, overrides, data, votes)
    from ordray.commands import train

    if dry_run:
        return train.dry_run(settings)
    with _cache_in_use(settings):
        return train.run_training(settings)


def evaluate(config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None) -> Result:
    """Evaluate `model.name` on all of the data. Returns metrics.json's content, and `output`."""
    return _run_command("evaluate", _config_with_data(config, overrides, data, votes))


def sweep(
    config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None, votes: Any = None, dry_run: bool = False
) -> Result:
    """Compare arms over seeds. Returns summary.json's content, with any `failures`, and `output`.

    With neither a config nor data, it runs a small sweep on the built-in example.
    """
    if not hasattr(overrides, "items"):
        overrides = list(overrides)  # they are read twice, and may be an iterator
    if config is None and data is None and not load_config(None, overrides).data.name:
        config = f"{_EXAMPLE}/sweep.yaml"
    return _run_command("sweep", _config_with_data(config, overrides, data, votes), dry_run=dry_run)


def check(
    model: str | os.PathLike[str], config: ConfigLike = None, overrides: Overrides = (), *, data: Any = None
) -> Result:
    """Check whether a policy could exploit a model's rewards. Returns check.json's content, and `output`."""
    settings = load_config(load_config(config, overrides), {"model.name": os.fspath(model)})
    return _run_command("check", _config_with_data(settings, overrides=(), data=data))


def compare(*folders: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> Result:
    """Compare finished runs, sweeps or evaluations, each against the first, on the test pairs that they share."""
    from ordray.commands.compare import compare

    paths: list[str] = []
    for item in folders:
        if isinstance(item, str | os.PathLike):
            paths.append(os.fspath(item))
        else:
            paths.extend(os.fspath(folder) for folder in item)
    return compare(paths)


def serve(model: str | os.PathLike[str], config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Serve a model's rewards over HTTP, until Ctrl-C."""
    settings = load_config(load_config(config, overrides), {"model.name": os.fspath(model)})
    return importlib.import_module("ordray.commands.serve").serve(settings)


def demo(config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Sweep the four scales on built-in data, then fine-tune the winner. A config replaces the demo's own."""
    return _run_command("demo", load_config(config or f"{_EXAMPLE}/demo.yaml", overrides))


def report(folder: str | os.PathLike[str]) -> str:
    """Write report.html again from the folder of a run, a sweep or an audit. Returns its path."""
    from ordray.reporting.page import write_report

    return write_report(storage.absolute(os.fspath(folder)))


def cache(entries: Sequence[str], overrides: Overrides) -> Result:
    """List what the cache holds, after removing these entries. Only the command line offers it."""
    from ordray.commands.cache import cache

    return cache(load_config(None, overrides), list(entries))


def simulate(config: ConfigLike = None, overrides: Overrides = ()) -> Result:
    """Check the theory on simulated data, into simulation.json and simulation.png."""
    from ordray.commands.simulate import simulate

    return simulate(load_config(config, overrides))


def _cache_in_use(config: Config) -> AbstractContextManager[None]:
    """Keep `ordray cache` from removing anything from the config's cache while the block lasts."""
    from ordray.cache.contents import in_use
    from ordray.outputs.folder import with_folders

    return in_use(with_folders(config, "any").cache)


def _run_command(name: str, config: Config, *, dry_run: bool = False) -> Result:
    """Import the command's module and call its function of the same name, or its `dry_run`."""
    module = importlib.import_module(f"ordray.commands.{name}")
    if dry_run:
        return module.dry_run(config)
    with _cache_in_use(config):
        return getattr(module, name)(config)


def _config_with_data(config_like: ConfigLike, overrides: Overrides, data: Any, votes: Any = None) -> Config:
    """Load the config, and point it at `data` and `votes` if they are given. Raise UserError if it has no data."""
    config = load_config(config_like, overrides)
    tables = {"data.path": data, "data.votes": votes}
    paths = {key: _as_path(table, config) for key, table in tables.items() if table is not None}
    config = load_config(config, paths)
    if not config.data.name:
        raise UserError("Set data.path to your pairs, or to `example` for the built-in ones.")
    return config


def _as_path(data: Any, config: Config) -> str | list[str]:
    """Return the path or paths of the data. If it is in memory, write it to the config's cache."""
    from ordray.outputs.folder import with_folders

    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, Iterable) and not is_table(data):
        data = list(data)
        if data and all(isinstance(item, str | os.PathLike) for item in data):
            return list(map(os.fspath, data))
    return store_table(data, with_folders(config, "any").cache)
