import csv
import functools
import http.server
import json
import os
import threading
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.special import expit

import ordray
from ordray.cli import main

SPACES = sorted(Path(__file__).parents[2].glob("tune_spaces/*.yaml"))


def labels_in(result):
    return pd.read_parquet(f"{result['output']}/labels.parquet")


def test_every_public_name_is_there():
    assert all(getattr(ordray, name).__name__ == name for name in ordray.__all__)


@pytest.mark.parametrize("space", SPACES, ids=lambda path: path.stem)
def test_every_shipped_sweep_dry_runs(space, capsys):
    assert main(["sweep", str(space), "--dry-run", "data.path=example"]) == 0
    assert "A trial needs" in capsys.readouterr().out


def test_a_dry_run_lists_the_papers_trials():
    plan = ordray.sweep(SPACES[0].with_name("table1_llama.yaml"), dry_run=True)
    scales = ("binary", "3-level", "5-level", "soft")
    assert {(row["arm"], row["seed"]) for row in plan["trials"]} == {(arm, seed) for arm in scales for seed in range(5)}
    assert (plan["size"], plan["launcher"], plan["workers"], plan["gpus_a_worker"]) == (20, "ray-train", 1, 1)


def test_random_search_gives_each_arm_the_same_settings_within_their_bounds():
    space = {
        "train.lr": {"loguniform": [1e-6, 1e-2]},
        "train.batch_size": {"uniform": [8, 64]},
        "loss.name": ["hinge", "scaled"],
    }
    sweep = {
        "search": "random",
        "samples": 200,
        "seeds": 1,
        "space": space,
        "arms": {"a": {}, "b": {"labels": {"scale": "binary"}}},
    }
    rows = pd.DataFrame(ordray.sweep({"data.path": "example", "sweep": sweep}, dry_run=True)["trials"])
    a, b = (rows[rows.arm == arm][list(space)].reset_index(drop=True) for arm in "ab")
    assert a.equals(b) and set(a["loss.name"]) == {"hinge", "scaled"}
    assert a["train.batch_size"].dtype == int and a["train.batch_size"].between(8, 64).all()
    assert a["train.lr"].between(1e-6, 1e-2).all() and 3e-5 < a["train.lr"].median() < 3e-4


@pytest.mark.parametrize("kind", [pd.DataFrame, datasets.Dataset.from_list, list])
def test_commands_take_tables_in_memory(tmp_path, kind):
    rows = tiny.rows(4)
    assert labels_in(ordray.label({"output": tmp_path}, data=kind(rows))).drop(columns="id").to_dict("records") == rows


def test_a_files_scores_become_labels_at_the_temperature(tmp_path):
    gaps = np.linspace(-3, 9, 12)
    rows = [
        {"prompt": f"p{gap}", "chosen": "a", "rejected": "b", "chosen_score": gap + 1, "rejected_score": 1}
        for gap in gaps
    ]
    by_scores = {"labels.source": "oracle"}  # some overrule `chosen`
    fixed = labels_in(ordray.label(by_scores | {"output": tmp_path / "fixed", "oracle.temperature": 4}, data=rows))
    fitted = labels_in(ordray.label(by_scores | {"output": tmp_path / "auto"}, data=rows))
    assert fixed.label.tolist() == pytest.approx(expit(gaps / 4))
    assert (1 - abs(2 * fitted.label - 1)).mean() == pytest.approx(0.5)


def test_exported_labels_keep_the_datas_groups_and_splits(tmp_path):
    rows = [
        row | {"group": f"g{index // 6}", "split": "test" if index < 6 else "train"}
        for index, row in enumerate(tiny.rows(4))
    ]
    assert labels_in(ordray.label({"output": tmp_path}, data=rows)).drop(columns="id").to_dict("records") == rows


def test_conversations_are_exported_as_messages(tmp_path):
    start = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Why?\n\nAssistant: "
    row = labels_in(
        ordray.label({"output": tmp_path}, data=[{"chosen": start + "Yes", "rejected": start + "No"}])
    ).iloc[0]
    assert [turn["content"] for turn in row.prompt] == ["Hi", "Hello", "Why?"]
    assert list(row.response_a) == [{"role": "assistant", "content": "Yes"}]


def test_a_doubtful_rater_is_listed_and_can_be_excluded(tmp_path):
    from ordray.data.example.crowd import rows

    result = ordray.label({"data.path": "example", "output": tmp_path, "labels.exclude_raters": ["simulated-00"]})
    raters = pd.read_csv(tmp_path / "raters.csv")
    assert raters[raters.verdict != "ok"].rater.tolist() == ["simulated-00"]
    votes = pd.DataFrame(rows()).query("rater != 'simulated-00'")
    expected = votes.groupby(["prompt", "response_a", "response_b"], sort=False).vote.mean()
    assert labels_in(result).set_index(["prompt", "response_a", "response_b"]).label.to_dict() == pytest.approx(
        expected.to_dict()
    )


def test_users_text_stays_text_in_the_terminal_and_in_csv(tmp_path, tiny_model, capsys):
    rows = [{"prompt": "[bold]x[/] \x1b[2J", "response_a": "a", "response_b": "b", "rater": "=1+1", "vote": 0.7}]
    path = tiny.write(tmp_path / "votes.jsonl", rows)
    assert main(["inspect", f"data.path={path}", f"model.name={tiny_model('llama')}"]) == 0
    assert "[bold]x[/] \\x1b[2J" in capsys.readouterr().out
    ordray.label({"data.path": path, "output": tmp_path / "out"})
    with open(tmp_path / "out/raters.csv") as file:
        assert next(csv.DictReader(file))["rater"] == "'=1+1"


def test_no_token_reaches_a_file_or_the_log(tmp_path, capsys, monkeypatch):
    tiny.write(tmp_path / "pairs.jsonl", tiny.rows(3))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, status in (("pairs", 0), ("missing", 2)):
            url = f"http://127.0.0.1:{server.server_port}/{name}.jsonl?token=SESAME"
            assert main(["label", f"data.path={url}", f"output={tmp_path}/out"]) == status
        server.shutdown()
    assert "SESAME" not in "".join(capsys.readouterr())
    assert not any(b"SESAME" in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_inspect_counts_ties_length_bias_and_what_is_cut(tmp_path, tiny_model, capsys):
    long = "cat " * 40
    rows = [
        {"prompt": "a", "response_a": long + "dog", "response_b": long + "the bird", "label": 0.2},
        {"prompt": "b", "response_a": "the red cat", "response_b": "cat", "label": 0.9},
        {"prompt": "c", "response_a": "the red dog", "response_b": "dog", "label": 0.0},
        {"prompt": "c", "response_a": "mat", "response_b": "dog", "label": 0.5},
    ]
    words = [
        f"data.path={tiny.write(tmp_path / 'pairs.jsonl', rows)}",
        f"model.name={tiny_model('llama')}",
        "data.max_length=20",
    ]
    assert main(["inspect", "--json", *words]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["layout"], found["groups"], found["counts"]["used"]) == ("ordray", 3, 4)
    assert found["labels"]["ties"] == 0.25 and found["labels"]["longer_wins"] == pytest.approx(2 / 3)
    assert found["labels"]["histogram"] == [1, 0, 1, 0, 0, 1, 0, 0, 0, 1, 0]
    assert (found["lengths"]["cut"], found["lengths"]["identical"]) == (1, 1)


def test_simulate_writes_a_table_and_a_plot(tmp_path, capsys):
    assert main(["simulate", f"output={tmp_path}"]) == 0
    assert "5-level" in capsys.readouterr().out and (tmp_path / "simulation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif("ORDRAY_DATA" not in os.environ, reason="ORDRAY_DATA does not name the folder of public data sets")
def test_votes_without_texts_become_labels(tmp_path):
    path = f"{os.environ['ORDRAY_DATA']}/rte/votes.csv"
    settings = {"data.columns": {"id": "item", "vote": "rating"}, "labels.aggregate": "dawid-skene"}
    labels = labels_in(ordray.label({"data.path": path, "output": tmp_path}, settings)).set_index("id").label
    gold = pd.read_csv(path, comment="#", dtype={"item": str}).groupby("item").gold_rating.first()
    assert len(labels) == 800 and (labels.round()[gold.index] == gold).mean() >= 0.92


def test_a_shipped_sweep_is_found_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", "quickstart", "data.path=pairs.csv", "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["trials"][0]["arm"] == "binary-no-ties"
    assert main(["sweep", "quickstrat"]) == 2 and "Did you mean quickstart?" in capsys.readouterr().err
    for missing in ("quickstart.yaml", "tune_spaces/quickstart.yaml"):
        assert main(["sweep", missing]) == 2 and "Did you mean quickstart?" in capsys.readouterr().err
