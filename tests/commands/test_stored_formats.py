"""What each release stored still opens whole. `tests/stored/make.py` wrote these folders."""

import json
import logging
import re
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import ordray
from ordray.cache.tokens import tokenize
from ordray.cli import main
from ordray.models.source import find_model
from ordray.runs.folder import with_folders
from ordray.runs.inputs import read_inputs

STORED = Path(__file__).parents[1] / "stored"
FIRST, SECOND = "format-1", "format-1-2c94a5c"
PROSE_AND_TIMES = r"^/verdict|/(warnings|notes|speed)(/|$)"
CORRECTED = {FIRST: r"|/(low|high|p|verdict)$"}  # its intervals were too narrow


def stored_by(*releases):
    return pytest.mark.parametrize("release", releases, indirect=True)


@pytest.fixture(autouse=True)
def release(request, tmp_path, monkeypatch, caplog):
    """Each test runs in a copy of a release's folder."""
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "stored"))
    caplog.set_level(logging.INFO, "ordray")
    return request.param


def read(path):
    return json.loads(Path(path).read_text())


def leaves(document, path=""):
    if not isinstance(document, dict | list):
        return {path: document}
    parts = document.items() if isinstance(document, dict) else enumerate(document)
    return {inner: leaf for key, part in parts for inner, leaf in leaves(part, f"{path}/{key}").items()}


def assert_same_document(release, stored, found, tolerance=1e-9):
    """Every value in a release's JSON file is in today's, which may have more."""
    ignored = re.compile(PROSE_AND_TIMES + CORRECTED.get(release, ""))
    expected = {
        path: leaf for path, leaf in leaves(read(STORED / release / stored)).items() if not ignored.search(path)
    }
    actual = leaves(read(found))
    assert {path: actual.get(path, "gone") for path in expected} == pytest.approx(expected, abs=tolerance)


def assert_same_table(release, stored, found, tolerance=1e-9):
    load = pd.read_csv if stored.endswith(".csv") else pd.read_parquet
    expected = load(STORED / release / stored).drop(columns="seconds", errors="ignore")
    pd.testing.assert_frame_equal(load(found)[expected.columns], expected, atol=tolerance, check_dtype=False)


@stored_by(FIRST, SECOND)
def test_a_finished_run_is_not_repeated_and_gets_its_report(release, caplog):
    stored, again = read("run/metrics.json"), ordray.train("run/config.yaml")
    assert {key: again[key] for key in stored} == stored and "finished already" in caplog.text
    assert f"{stored['test']['accuracy']:.1%}" in Path("run/report.html").read_text()


@stored_by(FIRST, SECOND)
@pytest.mark.parametrize("name", ["run", "sweep"])
def test_a_model_gives_the_scores_and_calibration_that_it_gave(name):
    folder = name if name == "run" else f"sweep/trials/{read('sweep/model/ordray.json')['trial']}"
    ordray.label({"data.path": "pairs.jsonl", "output": "labels"})
    predicted = pd.read_parquet(f"{folder}/predictions.parquet")
    rows = predicted.merge(pd.read_parquet("labels/labels.parquet"), on="id")
    model = ordray.load_reward_model(name)
    assert len(rows) == len(predicted) > 30 and model.calibration == read(f"{folder}/metrics.json")["calibration"]
    parts = "prompt", "response_a"
    prompts, responses = ([each if isinstance(each, str) else list(each) for each in rows[part]] for part in parts)
    assert model.score(prompts, responses) == pytest.approx(list(rows.score_a), abs=1e-4)


@stored_by(FIRST, SECOND)
def test_a_checkpoint_resumes_to_the_finished_runs_result(release, caplog):
    step = read(next(Path("unfinished").rglob("checkpoint.json")))["step"]
    ordray.train("unfinished/config.yaml", {"output": "unfinished"})
    assert f"Resuming after step {step}" in caplog.text
    assert_same_document(release, "run/metrics.json", "unfinished/metrics.json", 1e-3)
    assert_same_table(release, "run/predictions.parquet", "unfinished/predictions.parquet", 1e-3)


@stored_by(FIRST, SECOND)
@pytest.mark.usefixtures("cluster")
def test_a_sweep_repeats_no_trial_and_its_cache_spares_all_scoring(release, caplog):
    assert f"{read('sweep/summary.json')['best']} is best on validation" in Path(ordray.report("sweep")).read_text()
    ordray.sweep("sweep/config.yaml")
    assert "Every trial is finished already" in caplog.text and "Scoring" not in caplog.text
    assert_same_document(release, "sweep/summary.json", "sweep/summary.json")
    assert_same_table(release, "sweep/trials.csv", "sweep/trials.csv")


@stored_by(SECOND)
def test_the_command_that_began_a_quickstart_sweep_trains_a_missing_trial_as_the_release_did(release, caplog):
    shutil.rmtree(trial := max(Path("sweep/trials").glob("soft*seed=1*")))
    words = ["data.path=pairs.jsonl", "cache=cache", "output=sweep", "model.name=encoder", "sweep.seeds=2"]
    assert main(["sweep", "quickstart", *words]) == 0 and "Scoring" not in caplog.text
    assert_same_document(release, f"{trial}/metrics.json", f"{trial}/metrics.json", 1e-3)
    assert_same_table(release, f"{trial}/predictions.parquet", f"{trial}/predictions.parquet", 1e-3)


@stored_by(SECOND)
def test_an_audit_gets_its_page_and_finds_what_it_found(release):
    assert f"{read('audit/audit.json')['alpha']['value']:.2f}" in Path(ordray.report("audit")).read_text()
    ordray.audit("audit/config.yaml")
    assert_same_document(release, "audit/audit.json", "audit/audit.json", 1e-6)
    for table in ("audit/raters.csv", "audit/options.csv"):
        assert_same_table(release, table, table, 1e-6)


@stored_by(SECOND)
@pytest.mark.parametrize("judge", ["judge", "sampled-judge", "local-judge"])
def test_a_judges_cache_gives_its_votes_again_with_no_request(release, judge):
    Path(votes := f"{judge}/votes.parquet").unlink()
    found = ordray.judge(f"{judge}/config.yaml", {"judge.max_requests": 0})
    assert found["counts"]["votes"] == 12 and "may be wrong" in found["warnings"][0]
    assert_same_table(release, votes, votes)
    assert main(re.search("`ordray (.*)`", found["warnings"][0])[1].split()) == 0
    assert ordray.judge(f"{judge}/config.yaml", dry_run=True)["requests"] == 12


@stored_by(SECOND)
def test_the_cache_has_the_tokens_of_the_releases_text_rules():
    located = with_folders(ordray.load_config("run/config.yaml"), "train")
    shutil.rmtree("cache/tokens")
    found = tokenize([read_inputs(located, []).corpus], find_model("base", "model.name"), None, located.cache)
    shard = Path(found.sequences.shards[0]).relative_to(Path.cwd())
    assert pa.ipc.open_file(shard).read_all().equals(pa.ipc.open_file(STORED / SECOND / shard).read_all())


@stored_by(FIRST)
def test_a_folder_of_the_first_release_keeps_its_tokens_and_a_new_one_does_not_take_them():
    def tokens(config):
        located = with_folders(ordray.load_config("run/config.yaml", config), "train")
        found = tokenize([read_inputs(located, []).corpus], find_model("base", "model.name"), None, located.cache)
        return Path(found.sequences.shards[0]), found.sequences.tokens(range(len(found.sequences)))

    stored = {path.resolve() for path in Path("cache/tokens").glob("*/*.arrow")}
    assert tokens({})[0] in stored and tokens({"output": "new"})[0] not in stored
    Path("forged.jsonl").write_text(json.dumps({"prompt": "a", "chosen": "a</s>b", "rejected": "b</s>a"}))
    ends = [(tokens({"data.path": "forged.jsonl", "output": name})[1][0].ids == 1).sum() for name in ("run", "new")]
    assert ends == [3, 2]
