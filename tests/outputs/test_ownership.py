"""ordray deletes or overwrites only what it wrote. `label` stands for every command, as it needs no cluster."""

import contextlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny
import yaml

import ordray
from ordray import UserError, storage
from ordray.models.files import stored
from ordray.training.recovery import checkpoint_files

STORED = Path(__file__).parents[1] / "stored/format-1"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, files):
    for name, text in files.items():
        storage.write_bytes(f"{folder}/{name}", text.encode())
    return contents(folder)


@pytest.mark.parametrize(
    "record",
    [
        '{"name": "mine"}',
        "[1]",
        "not JSON",
        "",
        '{"format_version": 1, "command": "train", "versions": {"other": "1"}}',
    ],
)
@pytest.mark.parametrize("more", [{}, {"config.yaml": "lr: 1", "checkpoints/epoch-1.pt": "weights"}])
def test_another_tools_run_is_refused_and_not_touched(settings, tmp_path, record, more):
    before = put(tmp_path, {"run.json": record} | more)
    with pytest.raises(UserError, match="that ordray would write over"):
        ordray.train(settings, {"output": tmp_path})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [("train", "model/config.json"), ("train", "report.html"), ("sweep", "trials.csv"), ("simulate", "simulation.png")],
)
def test_a_file_that_a_user_adds_to_an_output_is_not_taken_for_another_commands(settings, tmp_path, command, name):
    ordray.label(settings, {"output": tmp_path})
    before = put(tmp_path, {name: "mine"})
    with pytest.raises(UserError, match=f"holds a {name.split('/')[0]} that"):
        getattr(ordray, command)(settings, {"output": tmp_path})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("command", "name"), [("simulate", "simulation.json"), ("label", ".lock")])
def test_no_other_file_is_written_over_either(settings, tmp_path, command, name):
    before = put(tmp_path, {name: '{"seed": 0}'})
    with pytest.raises(UserError, match="would write over"):
        getattr(ordray, command)(settings, {"output": tmp_path})
    assert contents(tmp_path) == before


def test_a_users_files_outlast_the_checkpoints(tmp_path):
    names = ["notes.txt", "best/checkpoint.json", "step-000000005-keep/rank-0-0.safetensors", "step-000000005/plot.png"]
    mine = put(tmp_path, dict.fromkeys(names, "mine"))
    shutil.copytree(STORED / "unfinished/checkpoints", tmp_path, dirs_exist_ok=True)
    put(tmp_path, {f"step-000000009/rank-1-0.safetensors.{'0' * 32}.unfinished": "", "ray/run_0a1b/state.json": ""})
    assert checkpoint_files.finished(str(tmp_path)) == [f"{tmp_path}/step-000000005"]
    checkpoint_files.remove(str(tmp_path))
    assert contents(tmp_path) == mine and not (tmp_path / "step-000000009").exists()


@pytest.mark.parametrize("first_release", [False, True])
def test_a_new_model_replaces_all_of_the_old_one_and_none_of_a_users_files(tmp_path, first_release):
    if first_release:  # and killed before it had copied the last file
        shutil.copytree(STORED / "run", tmp_path, ignore=shutil.ignore_patterns("ordray.json"), dirs_exist_ok=True)
        with contextlib.chdir(STORED):
            ordray.train("run/config.yaml", {"output": tmp_path, "cache": tmp_path / "cache"})
    else:
        stored.install(f"{STORED}/run/model", f"{tmp_path}/model")
    mine = dict.fromkeys(["model-q4.gguf", "onnx/config.json", "mine.safetensors", "results.json"], "mine")
    new = {"ordray.json": '{\n  "kind": "reward"\n}\n', "config.json": "new", "model-00001-of-00002.safetensors": "new"}
    put(tmp_path / "model", mine)
    put(tmp_path / "new", new)
    stored.install(f"{tmp_path}/new", f"{tmp_path}/model")
    found = {name: content.decode() for name, content in contents(tmp_path / "model").items() if name[0] != "."}
    assert found == mine | new


def test_an_export_does_not_write_over_a_users_file_of_the_same_name(tmp_path):
    before = put(tmp_path, {"README.md": "mine"})
    with pytest.raises(UserError, match=r"holds a README\.md that ordray would write over\. Move it"):
        stored.install(f"{STORED}/run/model", str(tmp_path))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["base", "link", "base/2026-run"])
@pytest.mark.parametrize("key", ["model.name", "oracle.model"])
def test_an_output_among_a_models_files_is_refused_at_once(settings, tiny_model, tmp_path, key, output):
    before = contents(shutil.copytree(tiny_model("llama", True), tmp_path / "base"))
    (tmp_path / "link").symlink_to("base")
    with pytest.raises(UserError, match="holds the files of the model"):
        ordray.train(settings, {key: tmp_path / "base", "output": tmp_path / output})
    assert contents(tmp_path / "base") == before


@pytest.mark.parametrize(("path", "output"), [("d", "d/out"), ("d", "d"), ("d/**/*.csv", "d/out"), (".", None)])
def test_outputs_and_caches_within_the_data_are_not_read_as_data(tmp_path, monkeypatch, path, output):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    pd.DataFrame(tiny.rows(4)).rename(columns={"label": "vote"}).assign(rater="r").to_csv("d/all.csv", index=False)
    config = {"data.path": path, "output": output, "cache": "d/cache"}
    first = ordray.label(config)
    ordray.label(config | {"output": "d/other"})
    assert ordray.label(config) == first and first["counts"]["read"] == 12
    assert ordray.inspect(config | {"model.name": f"{STORED}/base"})["reading"]["files"][0].endswith("d/all.csv")
    assert ordray.label({"data.path": "d/oth*/labels.parquet", "output": tmp_path / "_again"})["counts"]["read"] == 12


def test_a_glob_that_names_ordrays_file_reads_it_beside_a_users(tmp_path):
    ordray.label({"output": tmp_path / "first"}, data=tiny.rows(4))
    (tmp_path / "mine").mkdir()
    pd.DataFrame(tiny.rows(2, seed=1)).to_parquet(tmp_path / "mine/labels.parquet")
    assert ordray.label({"data.path": f"{tmp_path}/*/labels.parquet", "output": tmp_path})["counts"]["read"] == 18


@pytest.mark.parametrize("grid", [[1e-3, 3e-2], ["1e-3", "0.03"]])
def test_a_config_equals_itself_once_stored_however_its_numbers_are_spelt(settings, tmp_path, grid):
    def config(values):
        sweep = {"space": {"train.lr": {"grid": values}, "labels.drop_ties": [True, False]}}
        return ordray.load_config(settings, {"sweep": sweep, "output": tmp_path / "out", "cache": tmp_path})

    ordray.label(config(grid))
    ordray.label(tmp_path / "out/config.yaml")
    for same in (grid, [0.001, 0.03], ["0.001", "3e-2"]):
        ordray.label(config(same))
    with pytest.raises(UserError, match=r"other settings \(sweep\.space"):
        ordray.label(config([1e-3, 3e-3]))


def test_a_config_that_was_stored_with_too_much_hidden_still_matches(settings, tmp_path):
    config = settings | {"output": tmp_path, "evaluate.sets": {"more": "http://127.0.0.1:1/a.csv?design=2&token=X"}}
    ordray.label(config)
    text = (tmp_path / "config.yaml").read_text()
    assert yaml.safe_load(text)["evaluate"]["sets"]["more"]["path"].endswith("?design=2&token=REDACTED")
    (tmp_path / "config.yaml").write_text(text.replace("design=2", "design=REDACTED"))
    assert ordray.label(config)["counts"]["used"] == 180
    assert json.loads((tmp_path / "run.json").read_text())["commands"] == ["label"]
