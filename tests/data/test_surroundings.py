"""Reading explains a path that it may not open, and leaves the rest of the process as it was."""

import csv
import logging
import os
import tempfile
import warnings
from pathlib import Path

import datasets
import openpyxl
import pytest
import yaml

from ordray.config import load_config
from ordray.errors import UserError

NOBODY = 65534
TABLE = "chosen,rejected\nx,y\n"
LONG = "n" * 300


@pytest.fixture
def barred(monkeypatch):
    """A working folder in which `shut.*` and `data/shut/` cannot be read, even if the tests run as root."""
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.chdir(folder)
        os.makedirs("data/shut")
        os.makedirs("data/open")
        for name in ("open.csv", "shut.csv", "shut.yaml", "data/shut/pairs.csv", "data/open/pairs.csv"):
            Path(name).write_text(TABLE)
        for name in ("shut.csv", "shut.yaml", "data/shut"):
            os.chmod(name, 0)
        os.seteuid(user or NOBODY)
        yield
        os.seteuid(user)


@pytest.mark.parametrize("key", ["path", "votes"])
@pytest.mark.parametrize(
    "path", ["shut.csv", "s*.csv", "data", "data/shut", "data/shut/pairs.csv", "data/shut/*.csv", "data/*/pairs.csv"]
)
def test_unreadable_data_is_named_with_the_fix(read_path, barred, key, path):
    with pytest.raises(UserError, match=r"Permission denied.*Check the path and your access") as error:
        read_path(**{"path": "open.csv", key: path})
    assert str(error.value).startswith(f"Cannot read {path}")


@pytest.mark.parametrize("path", ["shut.yaml", "data/shut/run.yaml"])
def test_an_unreadable_config_is_named_with_the_fix(barred, path):
    with pytest.raises(UserError, match=f"Cannot read {path}: .*Permission denied.*Check the path and your access"):
        load_config(path)


def test_a_folder_is_no_config(tmp_path):
    with pytest.raises(UserError, match=f"no config file {tmp_path}. Give a YAML file"):
        load_config(tmp_path)


@pytest.mark.parametrize("name", [LONG, f"{LONG}.yaml", f"{LONG}/pairs.csv", f"{LONG}/*.csv"], ids=len)
def test_too_long_a_name_is_explained(read_path, tmp_path, name):
    for read in (read_path, load_config):
        with pytest.raises(UserError, match=f"Cannot read .*{LONG}.*too long.*Check the path"):
            read(tmp_path / name)


def shared_settings():
    loggers = [logging.root, *map(logging.getLogger, ("datasets", "fsspec", "openpyxl", "huggingface_hub"))]
    tables = ("yaml_implicit_resolvers", "yaml_constructors", "yaml_representers")
    return {
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "warnings": list(warnings.filters),
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "progress": datasets.is_progress_bar_enabled(),
        "yaml": [repr(getattr(kind, table, None)) for kind in (yaml.SafeLoader, yaml.SafeDumper) for table in tables],
    }


def test_reading_changes_no_setting_of_another_library(read_path, write_file, tmp_path, request):
    book = openpyxl.Workbook()
    for row in (["chosen", "rejected"], ["v", "w"]):
        book.active.append(row)
    book.save(tmp_path / "pairs.xlsx")
    write_file("pairs.json", '[{"chosen": "x", "rejected": "y"}]')
    limit = csv.field_size_limit(3)
    request.addfinalizer(lambda: csv.field_size_limit(limit))
    write_file("pairs.csv", f"chosen,rejected\né{'x' * 200_000},y\n")

    before = shared_settings()
    load_config(write_file("run.yaml", "seed: 1\noutput: a\n"))
    assert len(read_path(tmp_path).pairs) == 3
    with pytest.raises(UserError, match="quote"):
        read_path(write_file("open.txt", 'chosen,rejected\n"y,z\nu,v\n'))
    assert shared_settings() == before
