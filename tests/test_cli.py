"""Odd terminals and paths end in a message, or work."""

import contextlib
import io
import os
import subprocess
import sys

import pytest

from ordray.cli import main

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
