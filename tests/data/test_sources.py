"""What `data.path` may name."""

import functools
import http.server
import json
import subprocess
import sys
import threading

import pyarrow.fs as pafs
import pytest

from ordray import load_config, storage
from ordray.config.data import Data
from ordray.data.reading import read_pairs
from ordray.errors import UserError


def rows(*answers):
    return [{"prompt": "Q", "chosen": answer, "rejected": "bad"} for answer in answers]


def answers(found):
    return [a for _, a, _ in found.texts]


def test_a_folder_gives_its_data_files_in_order(read_path, write_file, tmp_path):
    for name in ("train.jsonl", "more/extra.jsonl", "test.jsonl", ".hidden/copy.jsonl", "README.md"):
        write_file(name, rows(name))
    found = read_path(tmp_path)
    assert answers(found) == ["more/extra.jsonl", "test.jsonl", "train.jsonl"]
    assert found.pairs.split.tolist() == [0, 2, 0]
    assert answers(read_path(tmp_path, hub_split="test")) == ["test.jsonl"]
    assert answers(read_path(tmp_path / "t*.jsonl")) == ["test.jsonl", "train.jsonl"]
    assert answers(read_path(tmp_path / "**/e*.jsonl")) == ["more/extra.jsonl"]


def test_a_folder_may_hold_the_votes(read_path, write_file, tmp_path):
    write_file("pairs.csv", "id,response_a,response_b\n1,x,y\n")
    write_file("votes.csv", "id,rater,vote\n1,ann,B\n")
    assert read_path(tmp_path).votes == [(0, "ann", 0)]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.jsonl", ["pretrain.jsonl", "train.jsonl"]),
        ("*/t?ain.jsonl", ["a/train.jsonl"]),
        ("**/train.jsonl", ["a/b/train.jsonl", "a/train.jsonl", "train.jsonl"]),
        ("a/**/*.jsonl", ["a/b/train.jsonl", "a/train.jsonl"]),
        ("[!p]*", ["train.jsonl"]),
    ],
)
@pytest.mark.parametrize("root", ["", "s3://bucket/"])
def test_a_glob_matches_alike_on_a_disk_and_in_a_bucket(
    read_path, write_file, tmp_path, monkeypatch, root, pattern, names
):
    for name in ("train.jsonl", "pretrain.jsonl", "a/train.jsonl", "a/b/train.jsonl", ".old/train.jsonl"):
        write_file(f"round [2]/bucket/{name}", rows(name))
    store = pafs.SubTreeFileSystem(str(tmp_path / "round [2]"), pafs.LocalFileSystem())
    monkeypatch.setattr(storage, "_bucket_filesystem", lambda uri: store)
    monkeypatch.chdir(tmp_path / "round [2]/bucket")
    assert answers(read_path(root + pattern)) == names


def test_a_glob_follows_links(read_path, write_file, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/file.jsonl").symlink_to(write_file("blobs/one", rows("one")))
    (tmp_path / "links/folder").symlink_to(tmp_path / "more")
    write_file("more/two.jsonl", rows("two"))
    assert answers(read_path(tmp_path / "links/**/*.jsonl")) == ["one", "two"]


def test_brackets_in_a_name_are_not_a_glob(read_file):
    assert answers(read_file(rows("good"), "round [2]/pairs.jsonl")) == ["good"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data/pair.jsonl", "no such file or folder. Did you mean data/pairs.jsonl"),
        ("data/pairs", "no such file"),
        ("dta/pairs.jsonl", "no such file"),
        ("pairs", "no such file"),
        ("data/*.csv", "has no JSONL"),
        ("data/**.jsonl", r"\*\* must stand alone"),
        (None, "Set data.path"),
    ],
)
def test_a_mistyped_path_is_not_taken_to_the_hub(read_path, write_file, tmp_path, monkeypatch, path, message):
    write_file("data/pairs.jsonl", rows("good"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match=message):
        read_path(path)


def test_a_url_is_downloaded_and_its_token_never_shown(read_path, write_file, tmp_path, monkeypatch):
    write_file("pairs.jsonl", rows("good"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            found = read_path(f"http://127.0.0.1:{server.server_port}/pairs.jsonl?token=hunter2")
            with pytest.raises(UserError, match="404") as error:
                read_path(f"http://127.0.0.1:{server.server_port}/gone.jsonl?token=hunter2")
        finally:
            server.shutdown()
    assert answers(found) == ["good"]
    assert "hunter2" not in f"{found.pairs.reading} {error.value}"


@pytest.fixture
def hub(monkeypatch):
    """Sets the splits of `owner/name`, the one data set on a stand-in for the hub."""
    import datasets

    def publish(*splits):
        content = datasets.DatasetDict({split: datasets.Dataset.from_list(rows(split)) for split in splits})

        def load_dataset(name, config, data_dir, revision):
            data_dir = data_dir or revision
            if name != "owner/name":
                raise FileNotFoundError(f"{name} does not exist")
            return content if data_dir is None else datasets.DatasetDict(train=content[data_dir])

        monkeypatch.setattr(datasets, "load_dataset", load_dataset)
        return content

    return publish


@pytest.mark.parametrize(
    ("splits", "taken"),
    [
        (["test", "train"], "train"),
        (["train_sft", "train_prefs", "test_prefs"], "train_prefs"),
        (["raw", "filtered"], "filtered"),
        (["test"], "test"),
    ],
)
def test_the_usual_split_is_the_default(read_path, hub, splits, taken):
    hub(*splits)
    assert answers(read_path("owner/name")) == [taken]


def test_a_third_part_of_a_hub_name_is_a_folder_and_an_at_sign_gives_a_revision(read_path, hub):
    hub("train", "preference")
    assert answers(read_path("owner/name/preference")) == ["preference"] == answers(read_path("owner/name@preference"))


def test_lists_of_paths_are_read_together(read_path, write_file):
    pairs = [write_file(f"{name}.jsonl", [rows(name)[0] | {"id": name}]) for name in ("train", "test")]
    votes = [
        write_file(f"{rater}.csv", f"id,rater,vote\ntrain,{rater},A\ntest,{rater},B\n") for rater in ("ann", "bob")
    ]
    found = read_pairs(load_config(None, [f"data.path={json.dumps(pairs)}", f"data.votes={json.dumps(votes)}"]).data)
    assert (found.split.tolist(), found.votes.value.tolist(), found.votes.raters) == (
        [0, 2],
        [1, 0] * 2,
        ("ann", "bob"),
    )
    with pytest.raises(UserError, match=r"ann\.csv is listed twice"):
        read_pairs(Data(path=pairs, votes=[votes[0], votes[0]]))


def test_an_unclear_split_or_name_is_explained(read_path, hub):
    hub("easy", "hard")
    assert answers(read_path("owner/name", hub_split="hard")) == ["hard"]
    with pytest.raises(UserError, match=r"several splits \(easy, hard\)"):
        read_path("owner/name")
    with pytest.raises(UserError, match="Did you mean hard"):
        read_path("owner/name", hub_split="herd")
    with pytest.raises(UserError, match="no such file as owner/other, and it cannot be loaded from the hub"):
        read_path("owner/other")


def test_a_data_set_saved_to_disk(read_path, hub, tmp_path):
    hub("train", "test").save_to_disk(tmp_path)
    assert answers(read_path(tmp_path)) == ["train"]
    assert answers(read_path(tmp_path, hub_split="test")) == answers(read_path(tmp_path / "test")) == ["test"]


def test_importing_the_reader_loads_no_heavy_library():
    heavy = {"torch", "ray", "transformers", "datasets", "pandas", "openpyxl", "fsspec"}
    code = f"import sys, ordray.data.reading; sys.exit(sorted({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
