"""Odd terminals and paths end in a message, or work."""

import contextlib
import io
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from ordray import load_config
from ordray.cli import COMMANDS, main
from ordray.config import flatten
from ordray.config.reference import FOR_TRL_NAME

LONG = "x" * 300


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_closed_pipe_is_no_traceback(settings, tmp_path, flags):
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "ordray", "inspect", *flags, f"data.votes={tmp_path}/votes.csv"]
    (tmp_path / "votes.csv").write_text("id,rater,vote\n1,r,0.7\n")
    assert subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, text=True).stderr == ""


def test_a_latin_1_terminal_shows_what_it_can(settings, tmp_path):
    terminal = io.TextIOWrapper(io.BytesIO(), "latin-1")
    with contextlib.redirect_stdout(terminal):
        assert main(["label", f"data.path={settings['data.path']}", f"output={tmp_path}/é→"]) == 0
    terminal.seek(0)
    assert terminal.read().endswith("/é?\n")
    with contextlib.redirect_stdout(terminal), pytest.raises(SystemExit, match=r"^0$"):
        main(["sweep", "--help"])


@pytest.mark.parametrize("key", ["output", "cache", "model.name", "oracle.model", "data.path", "data.votes"])
def test_a_name_that_is_too_long_is_named(settings, tmp_path, capsys, key):
    given = settings | {"output": tmp_path, key: tmp_path / LONG}
    assert main(["train", *(f"{name}={value}" for name, value in given.items())]) == 2
    assert LONG in capsys.readouterr().err.splitlines()[-1]


@contextlib.contextmanager
def without_privileges():
    """root may read anything."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("words", [["report", "{}"], ["simulate", "output={}"], ["simulate", "{}/run.yaml"]])
def test_an_unreadable_folder_is_named(tmp_path, capsys, words):
    import ordray.commands.simulate
    import ordray.reporting.folder_contents
    import ordray.reporting.page
    import ordray.reporting.terminal  # noqa: F401

    (tmp_path / "locked").mkdir(mode=0)
    with without_privileges():
        status = main([word.format(tmp_path / "locked") for word in words])
    assert status == 2 and f"Cannot read {tmp_path}/locked" in capsys.readouterr().err


def printed_by(words, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(words)
    return " ".join(capsys.readouterr().out.split())


def test_the_version_is_the_packages(capsys):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert printed_by(["--version"], capsys) == f"ordray {project['version']}"


def test_help_gives_a_commands_main_settings_with_their_defaults(capsys):
    assert "train.epochs Passes over the training pairs. Default: 2." in printed_by(["train", "--help"], capsys)


@pytest.mark.parametrize(
    ("command", "key"),
    [("score", "oracle.model"), ("judge", "judge.model")]
    + [(command, "model.name") for command in ("train", "evaluate", "check", "serve")],
)
def test_a_model_is_named_first_or_by_its_key_or_in_the_config(command, key, tmp_path):
    (tmp_path / "named.yaml").write_text(f"{key}: org/model")
    (tmp_path / "other.yaml").write_text(f"{key}: org/other")
    named, other = str(tmp_path / "named.yaml"), str(tmp_path / "other.yaml")
    assert COMMANDS[command].arguments(["s3://bucket/lr=1"])[-1] == [f"{key}=s3://bucket/lr=1"]
    for words in (["org/model"], [f"{key}=org/model"], [named], ["org/model", other]):
        *model, config, overrides = COMMANDS[command].arguments([*words, "seed=3"])
        settings = flatten(load_config(config, overrides))
        assert (settings[key], settings["seed"]) == ("org/model", 3)
        assert model in ([], ["org/model"])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["score", "one", "oracle.model=two"], "given twice"),
        (["evaluate", __file__], f"write data.path={__file__}"),
        (["serve"], "Give the model first"),
        (["train", "learning_rate=1e-5"], "use train.lr."),
        (["train", "train.num_train_epochs=1"], "use train.epochs."),
        (["train", "weight_decay=0"], "train.weight_decay"),
    ],
)
def test_a_mistaken_word_is_answered_with_the_right_one(words, advice, capsys):
    assert main(words) == 2
    assert advice in capsys.readouterr().err


def test_trls_names_are_answered_with_keys_that_exist():
    named = set(re.findall(r"\w+\.\w+", " ".join(FOR_TRL_NAME.values())))
    assert len(named) > 15 and named <= set(flatten(load_config()))
