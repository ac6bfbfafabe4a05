import json
import os
import shutil
from pathlib import Path

import pytest

import ordray
from ordray.cache.contents import in_use
from ordray.cli import main

STORED = Path(__file__).parents[1] / "stored/format-1"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))  # other tests fill the mirror, which is listed too
    folder = shutil.copytree(STORED / "cache", tmp_path / "cache")
    (folder / "texts/mine.txt").write_text("not ordray's")
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return folder


@pytest.fixture
def listed(cache, capsys):
    def run(*names):
        assert main(["cache", f"cache={cache}", *names, "--json"]) == 0
        return {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["entries"]}

    return run


def test_entries_have_their_sizes_and_only_the_named_ones_are_removed(cache, listed):
    before = listed()
    assert sum(entry["bytes"] for entry in before.values()) == sum(path.stat().st_size for path in cache.rglob("*.*a*"))
    assert before.keys() - listed("texts", "tokens/13fbda447c88dc8f").keys() == {"texts", "tokens/13fbda447c88dc8f"}
    assert [path.name for path in (cache / "texts").iterdir()] == ["mine.txt"] and main(
        ["cache", f"cache={cache}"]
    ) == 0


def test_a_job_leaves_the_time_of_its_use(cache, listed, tmp_path):
    ordray.label({"data.path": STORED / "pairs.jsonl", "cache": cache, "output": tmp_path / "out"})
    assert [name for name, entry in listed().items() if not entry["last_used"].startswith("2001")] == ["texts"]


def test_nothing_is_removed_beside_a_job_or_after_a_wrong_name(cache, listed, capsys):
    before = listed()
    with in_use(str(cache)):
        assert main(["cache", f"cache={cache}", "texts"]) == 2 and "A job may be using" in capsys.readouterr().err
    assert main(["cache", f"cache={cache}", "texts", "../cache"]) == 2
    assert listed() == before
