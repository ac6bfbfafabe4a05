import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import ttest_rel

import ordray
from ordray import storage
from ordray.cli import main
from ordray.errors import UserError

STORED = Path(__file__).parents[1] / "stored/format-1"


def finished(folder, margin, ids=None, swap=False, **columns):
    """A model's folder, on 400 pairs whose A is better and longer."""
    ids = np.arange(400) if ids is None else ids
    side = -1 if swap else 1
    table = pd.DataFrame(
        {"id": ids.astype(str), "group": ids.astype(str), "split": "test", "margin": side * margin[ids]}
    )
    table = table.assign(
        target=0.5 + side / 2, for_a=float(not swap), for_b=float(swap), length_a=5 + side, length_b=5 - side
    )
    table["subset"] = np.where(ids < 200, "hard", "easy")
    table = table.assign(**columns)
    storage.write_table(f"{folder}/predictions.parquet", pa.Table.from_pandas(table.sample(frac=1, random_state=0)))
    storage.write_json(f"{folder}/metrics.json", {"calibration": 1.0})
    return folder


@pytest.fixture
def margins():
    first = np.random.default_rng(0).normal(0.5, 1, 400)
    return first, first + np.where(np.arange(400) < 200, 1.0, 0) + np.random.default_rng(1).normal(0, 0.5, 400)


def test_models_are_compared_on_shared_pairs_whatever_their_order_and_sides(margins, tmp_path):
    shared = np.arange(20, 400)
    found = ordray.compare(
        finished(tmp_path / "a", margins[0]), finished(tmp_path / "b", margins[1], shared, swap=True)
    )
    first, second = found["models"]
    expected = ttest_rel(*(np.logaddexp(0, -margin[shared]) for margin in margins[::-1])).confidence_interval()
    difference = second["difference"]["cross_entropy"]
    assert (difference["low"], difference["high"]) == pytest.approx(expected, abs=0.003) and "difference" not in first
    by_subset = {name: each["difference"]["accuracy"]["verdict"] for name, each in second["subsets"].items()}
    assert by_subset == {"hard": "better", "easy": "no detectable difference"}
    assert found["pairs"] == 380 and "training luck" in found["note"] and "380" in found["warnings"][0]
    assert int(found["disagreements"][0]["id"]) < 200


def test_folders_that_cannot_be_compared_are_explained(margins, tmp_path):
    first, second = (finished(tmp_path / str(start), margins[0], np.arange(start, start + 9)) for start in (0, 9))
    cut = finished(tmp_path / "cut", margins[0], np.arange(9))
    (file := Path(cut, "predictions.parquet")).write_bytes(file.read_bytes()[:200])
    for folders, fault in [
        ([first, cut], "predictions.parquet"),
        ([first], "two or more"),
        ([first, second], "share no test pairs"),
        ([first, tmp_path], "holds no finished run"),
        ([first, STORED / "run/config.yaml"], "is a file"),
    ]:
        with pytest.raises(UserError, match=fault):
            ordray.compare(folders)


def test_a_stored_run_and_trial_are_compared_with_their_texts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    folders = ["run", str(next(Path("sweep/trials").glob("soft*seed=0*")))]
    assert main(["compare", *folders, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    stored = json.loads(Path("run/metrics.json").read_text())["test"]
    assert found["models"][0]["test"]["cross_entropy"]["mean"] == pytest.approx(stored["cross_entropy"])
    assert main(["compare", *folders]) == 0 and found["disagreements"][0]["prompt"] in capsys.readouterr().out


def test_a_folder_of_runs_is_listed_and_what_cannot_be_compared_gets_a_line(margins, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    finished("a-stranger", margins[0], id=[f"other {n}" for n in range(400)])
    finished("seen", margins[0], trained_on=True)
    Path("empty").mkdir()
    found = ordray.compare("*")
    assert {model["name"]: model["about"].partition(" of ")[0] for model in found["models"]} == {
        "run": "a run",
        "sweep": "a sweep's exported trial",
    }
    assert len(found["passed_over"]) == len(list(Path().iterdir())) - 2
    assert "seen was trained on the prompts of all its test pairs." in found["passed_over"]
    assert main(["compare", *map(str, Path().iterdir())]) == 0
    assert "Passed over: a-stranger shares too few test pairs" in capsys.readouterr().out


def test_a_source_shares_the_pairs_of_the_same_file_read_alone(margins, tmp_path):
    as_source = finished(tmp_path / "b", margins[1], id=[f"pairs/{n}" for n in range(400)], source="pairs")
    assert ordray.compare(finished(tmp_path / "a", margins[0]), as_source)["pairs"] == 400


@pytest.mark.parametrize("seed", range(8))
def test_the_decision_is_the_same_in_either_order_and_owns_up_to_the_table(seed, tmp_path):
    random = np.random.default_rng(seed)
    is_hard = np.arange(400) < 200
    folders = []
    for name in "ab":
        means = np.where(is_hard, *random.uniform(0, 1.5, 2))
        folders.append(finished(tmp_path / name, random.normal(means, 1) * random.choice([0.2, 1, 5])))
    found = ordray.compare(folders)
    backwards = ordray.compare(folders[::-1])
    if found["decision"].startswith("Prefer"):
        assert found["decision"].partition(":")[0] == backwards["decision"].partition(":")[0]
    second = found["models"][1]
    rows = [second, *second["subsets"].values()]
    table = {
        row["difference"][metric]["verdict"] for row in rows for metric in ("accuracy", "calibrated_cross_entropy")
    }
    headline = second["difference"]["calibrated_cross_entropy"]["verdict"]
    assert (", though " in found["decision"]) == bool(table - {headline, "no detectable difference"})
