"""What each release stored still opens whole. `tests/stored/make.py` wrote these folders."""

import json
import logging
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiny
from safetensors.numpy import load_file

import ordray
from ordray.cache.tokens import tokenize
from ordray.cli import main
from ordray.data.reading import read_pairs
from ordray.data.splits import Splitter
from ordray.models.files.lookup import find_model
from ordray.outputs import migrate
from ordray.outputs.folder import Folder, with_folders
from ordray.runs.inputs import read_inputs

STORED = Path(__file__).parents[1] / "stored"
FIRST = "format-1"
SECOND = "format-1-2c94a5c"
THIRD = "format-1-ce63cbb"
PROSE_AND_TIMES = r"^/(verdict|decision|next)|^/exported/decision|/(warnings|notes|speed)(/|$)"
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


def assert_same_scores(model, predictions, data="pairs.jsonl"):
    """The model gives each held-out response that fitted the score that a release stored for it."""
    ordray.label({"data.path": data, "output": "labels"})
    predicted = pd.read_parquet(predictions)
    rows = predicted.merge(pd.read_parquet("labels/labels.parquet"), on="id")
    assert len(rows) == len(predicted) > 20
    rows = rows[rows[["length_a", "length_b"]].max(axis=1) < 1000]  # those that it cut are now read whole
    assert len(rows) > 15
    prompts, a, b = (
        [text if isinstance(text, str) else list(text) for text in rows[part]]
        for part in ("prompt", "response_a", "response_b")
    )
    assert model.score(prompts, a) == pytest.approx(list(rows.score_a), abs=1e-4)
    assert model.score(prompts, b) == pytest.approx(list(rows.score_b), abs=1e-4)


def results_in(folder):
    """The content of each file but those that say what was last asked of the folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name not in ("run.json", "config.yaml") and path.suffix}


def refused_and_begun_anew(words, reason, capsys):
    """Run a command that the folder must refuse, then the one that it prints. Returns the new folder's config."""
    folder = words[1].removesuffix("/config.yaml")
    before = results_in(folder)
    assert main([*words, f"output={folder}"]) == 2
    message = capsys.readouterr().err
    assert reason in message and results_in(folder) == before
    assert main(shlex.split(re.search("run `ordray (.*)`", message)[1])) == 0
    assert results_in(folder) == before and Path(f"{folder}-anew/model/ordray.json").exists()
    return ordray.load_config(f"{folder}-anew/config.yaml")


def change_a_vote():
    first, *rest = Path("pairs.jsonl").read_text().splitlines()
    row = json.loads(first)
    Path("pairs.jsonl").write_text("\n".join([json.dumps(row | {"vote": round(1 - row["vote"], 1)}), *rest]))


@stored_by(FIRST, SECOND, THIRD)
def test_a_finished_run_is_not_repeated_and_gets_its_report(release, caplog):
    stored = read("run/metrics.json")
    accuracy = f"{stored['test']['accuracy']:.1%}"
    assert accuracy in Path(ordray.report("run")).read_text()
    again = ordray.train("run/config.yaml")
    assert "finished already" in caplog.text and again["test"] == stored["test"] and again["decision"]
    assert_same_document(release, "run/metrics.json", "run/metrics.json")
    assert accuracy in Path("run/report.html").read_text()


@stored_by(FIRST, SECOND, THIRD)
@pytest.mark.parametrize("name", ["run", "sweep"])
def test_a_model_gives_the_scores_and_calibration_that_it_gave(name):
    folder = name if name == "run" else f"sweep/trials/{read('sweep/model/ordray.json')['trial']}"
    model = ordray.load_reward_model(name)
    assert model.calibration == read(f"{folder}/metrics.json")["calibration"]
    assert_same_scores(model, f"{folder}/predictions.parquet")


@stored_by(THIRD)
def test_a_model_that_began_with_no_template_gives_its_scores_without_its_base():
    shutil.rmtree("no-template")
    assert_same_scores(ordray.load_reward_model("plain"), "plain/predictions.parquet", "long.jsonl")


@stored_by(FIRST, SECOND, THIRD)
def test_results_open_and_are_compared_though_the_data_now_reads_differently():
    folders = ["run", str(min(Path("sweep/trials").glob("soft*seed=0*")))]
    before = ordray.compare(folders)
    assert before["disagreements"][0]["prompt"] and before["pairs"] > 5
    change_a_vote()
    after = ordray.compare(folders)
    assert after["models"] == before["models"] and "without their texts" in after["warnings"][-1]
    assert f"{read('sweep/summary.json')['best']} is best on validation" in Path(ordray.report("sweep")).read_text()


@stored_by(THIRD)
def test_a_file_whose_encoding_the_release_guessed_gives_its_texts_to_a_comparison():
    rows = [json.loads(line) | {"note": "café"} for line in Path("pairs.jsonl").read_text().splitlines()]
    Path("pairs.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "cp1252")
    details = read("run/details.json")
    details["reading"]["notes"].append("pairs.jsonl is not UTF-8 and was read as Windows-1252.")
    Path("run/details.json").write_text(json.dumps(details))
    assert ordray.compare("run", min(Path("sweep/trials").glob("soft*seed=0*")))["disagreements"][0]["prompt"]


@stored_by(FIRST)
@pytest.mark.parametrize("prompt", ["context", "history"])
def test_text_that_the_release_left_unread_stays_unread(prompt):
    cell = {"context": "Name a bird.", "history": [["Name a bird.", "Which kind?"]]}[prompt]
    tiny.write(Path("pairs.jsonl"), [{prompt: cell, "chosen": "A wren.", "rejected": "A cod.", "terms": "CC BY 4.0"}])
    details = read("run/details.json")
    details["reading"]["columns"] = {"prompt" if prompt == "context" else "history": prompt}
    Path("run/details.json").write_text(json.dumps(details))
    assert read_pairs(migrate.data(Folder("run"))).has_prompt.tolist() == [True]


@stored_by(THIRD)
def test_an_evaluation_gets_its_report_and_finds_what_it_found(release):
    accuracy = read("evaluation/metrics.json")["test"]["accuracy"]
    assert f"{accuracy:.1%}" in Path(ordray.report("evaluation")).read_text()
    ordray.evaluate("evaluation/config.yaml", {"evaluate.trained_on": "keep", "output": "again"})
    assert_same_table(release, "evaluation/predictions.parquet", "again/predictions.parquet", 1e-5)


@pytest.mark.parametrize(
    ("release", "unfinished", "run"),
    [(release, "unfinished", "run") for release in (FIRST, SECOND, THIRD)] + [(THIRD, "plain-unfinished", "plain")],
    indirect=["release"],
)
def test_a_checkpoint_resumes_to_the_finished_runs_result(release, unfinished, run, caplog):
    step = read(next(Path(unfinished).rglob("checkpoint.json")))["step"]
    ordray.train(f"{unfinished}/config.yaml", {"output": unfinished})
    assert f"Resuming after step {step}" in caplog.text
    assert_same_document(release, f"{run}/metrics.json", f"{unfinished}/metrics.json", 1e-3)
    assert_same_table(release, f"{run}/predictions.parquet", f"{unfinished}/predictions.parquet", 1e-3)
    record = read(f"{unfinished}/run.json")
    assert list(record["templates"].values()) == [Path(f"{run}/model/chat_template.jinja").read_text()]
    assert record["defaults"]["max_length"] == read(f"{run}/model/ordray.json")["max_length"]


@stored_by(FIRST, SECOND, THIRD)
def test_a_checkpoint_is_a_model():
    from transformers import AutoModelForSequenceClassification

    (checkpoint,) = Path("unfinished/checkpoints").iterdir()
    saved = load_file(checkpoint / "rank-0-0.safetensors")
    model = find_model(str(checkpoint), "model.name").load(AutoModelForSequenceClassification)
    for name, weight in model.named_parameters():
        trained = saved[f"weight/model.{name}"]
        assert np.array_equal(weight.detach()[: len(trained)], trained)  # an export may add a pad token
    assert len(set(ordray.load_reward_model(checkpoint).score(["the cat"] * 2, ["good", "bad"]))) == 2


@stored_by(FIRST)
def test_a_sweep_whose_oracle_has_a_calibration_keeps_its_results_and_mixes_in_no_other_labels(release):
    with pytest.raises(ordray.UserError, match=r"calibration now sets its temperature.* To start anew"):
        ordray.sweep("sweep/config.yaml")
    assert_same_document(release, "sweep/summary.json", "sweep/summary.json")
    assert_same_table(release, "sweep/trials.csv", "sweep/trials.csv")


@stored_by(SECOND, THIRD)
@pytest.mark.usefixtures("cluster")
def test_a_sweep_repeats_no_trial_and_its_cache_spares_all_scoring(release, caplog):
    ordray.sweep("sweep/config.yaml")
    assert "Every trial is finished already" in caplog.text and "Scoring" not in caplog.text
    assert_same_document(release, "sweep/summary.json", "sweep/summary.json")
    assert_same_table(release, "sweep/trials.csv", "sweep/trials.csv")


@stored_by(SECOND, THIRD)
@pytest.mark.usefixtures("cluster")
def test_a_sweep_trains_a_missing_trial_as_the_release_did_and_takes_another_seed(release, capsys):
    trial = max(Path("sweep/trials").glob("soft*seed=1*"))
    shutil.rmtree(trial)
    assert main(["sweep", "sweep/config.yaml", "sweep.seeds=3"]) == 0
    progress = capsys.readouterr().err
    assert "texts are in the cache" in progress and "Scoring" not in progress
    assert_same_document(release, f"{trial}/metrics.json", f"{trial}/metrics.json", 1e-3)
    assert_same_table(release, f"{trial}/predictions.parquet", f"{trial}/predictions.parquet", 1e-3)
    assert [arm["seeds"] for arm in read("sweep/summary.json")["arms"]] == [[0, 1, 2]] * 2


@stored_by(SECOND)
def test_a_sweep_that_an_earlier_quickstart_began_names_its_own_config(capsys):
    assert main(["sweep", "quickstart", "data.path=pairs.jsonl", "output=sweep", "model.name=encoder"]) == 2
    assert "sweep/config.yaml as the config" in capsys.readouterr().err


@stored_by(FIRST, SECOND, THIRD)
@pytest.mark.parametrize(("command", "folder"), [("train", "run"), ("train", "unfinished"), ("sweep", "sweep")])
def test_with_other_pairs_a_folder_gives_the_command_that_starts_from_its_weights(command, folder, capsys):
    change_a_vote()
    anew = refused_and_begun_anew([command, f"{folder}/config.yaml"], "other pairs", capsys)
    assert Path(anew.model.name).is_relative_to(Path(folder).resolve())
    if command == "sweep":
        assert anew.labels.scale == read("sweep/summary.json")["best"].removesuffix("-no-ties")


@stored_by(SECOND)
def test_the_first_releases_work_does_not_go_on_where_special_tokens_are_typed(capsys):
    """This release's texts have such tokens, and its record without three keys is the first release's."""
    record = read("unfinished/run.json")
    for key in ("commands", "text_rules", "precision"):
        del record[key]
    Path("unfinished/run.json").write_text(json.dumps(record))
    refused_and_begun_anew(["train", "unfinished/config.yaml"], "special tokens that are typed", capsys)
    assert main(["train", "unfinished/config.yaml", "output=unfinished"]) == 2


@stored_by(FIRST, SECOND, THIRD)
@pytest.mark.usefixtures("cluster")
def test_a_sweep_takes_no_seed_if_its_trials_held_out_other_pairs(monkeypatch):
    usual = Splitter.split
    monkeypatch.setattr(Splitter, "split", lambda splitter, seed: np.roll(usual(splitter, seed), 3))
    before = results_in("sweep")
    with pytest.raises(ordray.UserError, match=r"other pairs are held out.*`ordray train "):
        ordray.sweep("sweep/config.yaml", {"sweep.seeds": 3})
    assert results_in("sweep") == before


@stored_by(SECOND, THIRD)
def test_an_audit_gets_its_page_and_finds_what_it_found(release):
    assert f"{read('audit/audit.json')['alpha']['value']:.2f}" in Path(ordray.report("audit")).read_text()
    ordray.audit("audit/config.yaml")
    assert_same_document(release, "audit/audit.json", "audit/audit.json", 1e-6)
    for table in ("audit/raters.csv", "audit/options.csv"):
        assert_same_table(release, table, table, 1e-6)


@stored_by(THIRD)
@pytest.mark.parametrize("judge", ["judge", "sampled-judge", "local-judge"])
def test_a_judges_cache_gives_its_votes_again_with_no_request(release, judge):
    votes = f"{judge}/votes.parquet"
    Path(votes).unlink()
    assert ordray.judge(f"{judge}/config.yaml", {"judge.max_requests": 0})["requests"] == 0
    assert_same_table(release, votes, votes)


@stored_by(SECOND)
@pytest.mark.parametrize("judge", ["judge", "sampled-judge", "local-judge"])
def test_a_judges_cache_of_levels_is_not_used_and_its_votes_are_not_lost(release, judge):
    assert ordray.judge(f"{judge}/config.yaml", dry_run=True)["requests"] == 12
    found = ordray.judge(f"{judge}/config.yaml", {"judge.max_requests": 0})
    assert found["counts"]["votes"] == 0 and "stays as it is" in found["failures"][0]
    assert_same_table(release, f"{judge}/votes.parquet", f"{judge}/votes.parquet")


@stored_by(FIRST, SECOND, THIRD)
def test_every_file_of_a_cache_is_listed_and_can_be_removed(capsys):
    assert main(["cache", "cache=cache", "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["entries"]
    names = [entry["name"] for entry in entries if entry["folder"] == str(Path("cache").resolve())]
    assert main(["cache", "cache=cache", *names]) == 0
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize(("release", "run"), [(SECOND, "run"), (THIRD, "run"), (THIRD, "plain")], indirect=["release"])
def test_texts_get_the_tokens_that_the_release_gave_them(release, run):
    """Where this fails, `migrate.unrecorded_changes` must learn which texts now get other tokens."""
    config = with_folders(ordray.load_config(f"{run}/config.yaml"), "train")
    shutil.rmtree("cache/tokens")
    inputs = read_inputs(config, [])
    found = tokenize([inputs.corpus], inputs.find(config.model.name).trained_as("reward"), None, config.cache)
    shard = Path(found.sequences.shards[0])
    stored = [pa.ipc.open_file(path).read_all() for path in (STORED / release).glob(f"cache/tokens/*/{shard.name}")]
    assert pa.ipc.open_file(shard).read_all() in stored
