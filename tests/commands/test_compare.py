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


def finished(folder, margin, ids=None, swap=False):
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
        ([first, STORED / "sweep"], "is a sweep"),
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
