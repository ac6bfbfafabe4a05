"""A model is the same wherever it comes from: a run, a folder, a URI or a hub name."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pandas as pd
import peft
import pyarrow.fs
import pytest
import tiny
import transformers as tf

import ordray
from ordray import storage
from ordray.models.files import stored
from ordray.models.files.lookup import find_model
from ordray.models.scoring_model import find_scoring_model

TRAINED_ON = tiny.rows(40)
NEW = tiny.rows(30, seed=1)
PROMPTS, SIDE_A, SIDE_B = ([row[name] for row in NEW[:9]] for name in ("prompt", "response_a", "response_b"))
QUICK = {"train.max_steps": 8, "train.evaluations": 0, "train.lr": 1e-2, "data.validation": 0.25}
KINDS = {
    "cut LoRA": ("wide", {"model.tuning": "lora", "model.layers": 2}),
    "encoder's head": ("bert", {"model.tuning": "head", "model.head_penalty": 1}),
    "cut policy": ("wide", {"model.kind": "dpo", "model.tuning": "lora", "model.layers": 2}),
}


@pytest.fixture(scope="module")
def runs(tiny_model, tmp_path_factory):
    found = {}
    for kind, (family, settings) in KINDS.items():
        found[kind] = tmp_path_factory.mktemp("run")
        ordray.train(QUICK | settings | {"model.name": tiny_model(family), "output": found[kind]}, data=TRAINED_ON)
    return found


@pytest.fixture
def places(runs, tmp_path, monkeypatch):
    """Gives a model's names: its run, its folder, a copy in a bucket, and one in the hub's offline cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    bucket = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_bucket_filesystem", lambda uri: bucket)

    def of(kind):
        run = runs[kind]
        shutil.copytree(run, tmp_path / "bucket/run")
        commit = find_model(str(run), "").revision.ljust(40, "0")
        repository = tmp_path / "hub/models--owner--model"
        shutil.copytree(run / "model", repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        return [str(run), str(run / "model"), "store://bucket/run", "owner/model"]

    return of


@pytest.fixture
def beside_the_reference(tiny_model, monkeypatch):
    """A policy on the hub looks for a local reference in the working folder."""
    monkeypatch.chdir(f"{tiny_model('wide')}/..")


def preferences(name):
    return ordray.load_reward_model(name, standardize=True).preference(PROMPTS, SIDE_A, SIDE_B)


@pytest.mark.parametrize("kind", KINDS)
def test_in_python(places, beside_the_reference, kind):
    run, *others = places(kind)
    assert ordray.load_reward_model(run).calibration not in (0, 1)
    expected = preferences(run)
    for name in others:
        assert preferences(name) == pytest.approx(expected, abs=1e-6), name


def scores(name, output):
    ordray.score({"oracle.model": name, "output": output}, data=NEW)
    return pd.read_parquet(output / "scores.parquet").score_a.tolist()


def labels(name, output):
    ordray.label({"oracle.model": name, "output": output}, data=NEW)
    return pd.read_parquet(output / "labels.parquet").label.tolist()


def evaluation(name, output):
    result = ordray.evaluate({"model.name": name, "output": output}, data=TRAINED_ON + NEW)
    assert result["test"]["pairs"] < len(TRAINED_ON + NEW)  # it knows what it was trained on
    return [result["test"]["pairs"], result["calibration"], result["test"]["calibrated_cross_entropy"]]


def exploits(name, output):
    ordray.check(name, {"output": output}, data=TRAINED_ON + NEW)
    return sorted(pd.read_parquet(output / "edits.parquet").prompt.map(str))


def next_round(name, output):
    settings = {"model.name": name, "model.tuning": "head", "model.head_penalty": 100, "output": output}
    ordray.train(settings, data=NEW)
    remembered = storage.read_table(f"{output}/model/{stored.TRAINED}")
    return [len(remembered), *ordray.load_reward_model(output).score(PROMPTS, SIDE_A)]


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        *(("cut LoRA", command) for command in (scores, labels, evaluation, exploits, next_round)),
        ("encoder's head", next_round),
        ("cut policy", evaluation),
    ],
)
def test_in_every_command(places, beside_the_reference, tmp_path, kind, command):
    run, _, *others = places(kind)
    expected = command(run, tmp_path / "run")
    for number, name in enumerate(others):
        assert command(name, tmp_path / str(number)) == pytest.approx(expected, abs=1e-5), name


def test_its_warnings_reach_the_hub(places, tmp_path):
    *_, on_hub = places("cut LoRA")
    [snapshot] = tmp_path.glob("hub/*/snapshots/*")
    stored.add_metadata(str(snapshot), {"warnings": ["It lost to a coin."]})
    assert find_scoring_model(on_hub, "model.name", False).warnings == [
        "Do not rely on owner/model. It lost to a coin."
    ]


@pytest.mark.parametrize("name", [stored.METADATA, stored.TRAINED])
def test_a_file_that_was_never_downloaded_is_not_taken_to_be_absent(places, tmp_path, name):
    *_, on_hub = places("cut LoRA")
    [snapshot] = tmp_path.glob("hub/*/snapshots/*")
    (snapshot / name).unlink()
    with pytest.raises(ordray.UserError, match=f"{name} of owner/model was never downloaded.*hf download owner/model"):
        evaluation(on_hub, tmp_path / "out")

    known_absent = snapshot.parents[1] / ".no_exist" / snapshot.name  # as the hub's client records a 404
    known_absent.mkdir(parents=True)
    (known_absent / name).touch()
    assert find_model(on_hub, "").training_record() == find_model(on_hub, "").file(stored.TRAINED)


def test_the_hubs_cached_list_of_files_settles_it(places, tmp_path):
    *_, on_hub = places("cut LoRA")
    [snapshot] = tmp_path.glob("hub/*/snapshots/*")
    with stored.editing_json(snapshot / "config.json") as config:
        del config[stored.MARK]  # as the last release exported it
    listed = {file.name: {"size": 1, "blob_id": "0"} for file in snapshot.iterdir() if file.name != stored.TRAINED}
    storage.write_json(f"{snapshot.parents[1]}/trees/{snapshot.name}.json", {"format_version": 1, "files": listed})
    (snapshot / stored.TRAINED).unlink()
    assert find_model(on_hub, "").training_record() is None
    (snapshot / stored.METADATA).unlink()
    with pytest.raises(ordray.UserError, match="never downloaded"):
        find_model(on_hub, "")


def test_another_trainers_model_works_offline(places, tiny_model, tmp_path):
    *_, on_hub = places("cut LoRA")
    [snapshot] = tmp_path.glob("hub/*/snapshots/*")
    shutil.rmtree(snapshot)
    shutil.copytree(tiny_model("llama", scorer=True), snapshot)
    found = ordray.evaluate({"model.name": on_hub, "output": tmp_path / "out"}, data=NEW)
    assert (found["test"]["pairs"], found["calibration"]) == (len(NEW), 1)


def test_a_cut_models_adapter_is_the_same_model(runs, tiny_model, tmp_path):
    run = runs["cut LoRA"]
    expected = ordray.load_reward_model(run).score(PROMPTS, SIDE_A)
    assert preferences(run / "model/adapter") == preferences(run)

    adapter = shutil.copytree(run / "model/adapter", tmp_path / "model/adapter")  # as deep, and with no merged model
    assert ordray.load_reward_model(adapter).score(PROMPTS, SIDE_A) == pytest.approx(expected, abs=1e-4)

    whole_base = tf.AutoModelForSequenceClassification.from_pretrained(tiny_model("wide"), num_labels=1)
    model = peft.PeftModel.from_pretrained(whole_base, adapter).get_base_model()
    tokenizer = tf.AutoTokenizer.from_pretrained(adapter)
    model.config.pad_token_id = tokenizer.pad_token_id
    chat = [{"role": "user", "content": PROMPTS[0]}, {"role": "assistant", "content": SIDE_A[0]}]
    in_peft = model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()
    assert in_peft == pytest.approx(expected[0], abs=1e-4)


def test_evaluate_cuts_a_model_as_plain_transformers_would(tiny_model, tmp_path):
    cut = shutil.copytree(tiny_model("wide", True), tmp_path / "cut")
    tf.AutoModelForSequenceClassification.from_pretrained(cut, num_hidden_layers=2).save_pretrained(tmp_path / "saved")
    shutil.copytree(tmp_path / "saved", cut, dirs_exist_ok=True)
    ordray.evaluate({"model.name": tiny_model("wide", True), "model.layers": 2, "output": tmp_path / "out"}, data=NEW)
    found = pd.read_parquet(tmp_path / "out/predictions.parquet").score_a[: len(PROMPTS)].tolist()
    assert found == pytest.approx(ordray.load_reward_model(cut).score(PROMPTS, SIDE_A), abs=1e-4)


def test_a_checkpoint_knows_what_it_was_trained_on(runs, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("ordray.runs.run.checkpoint_files", SimpleNamespace(remove=lambda folder: None))
    settings = QUICK | KINDS["cut LoRA"][1] | {"model.name": tiny_model("wide"), "train.checkpoint_steps": 4}
    ordray.train(settings | {"output": tmp_path / "run"}, data=TRAINED_ON)
    checkpoint = min(tmp_path.glob("run/checkpoints/step-*"))
    assert evaluation(str(checkpoint), tmp_path / "a")[0] == evaluation(str(tmp_path / "run"), tmp_path / "b")[0]
    assert not (runs["cut LoRA"] / "checkpoints").exists()


def test_a_policy_finds_its_reference_after_either_moves(tmp_path):
    base = tiny.save(tmp_path / "project/base", "wide")
    settings = QUICK | KINDS["cut policy"][1] | {"model.name": base, "output": tmp_path / "project/run"}
    ordray.train(settings, data=TRAINED_ON)
    expected = ordray.load_reward_model(tmp_path / "project/run").score(PROMPTS, SIDE_A)
    assert json.loads((tmp_path / "project/run/model/ordray.json").read_text())["reference"] == "../../base"

    run_alone = shutil.copytree(tmp_path / "project/run", tmp_path / "elsewhere/run")
    assert ordray.load_reward_model(run_alone).score(PROMPTS, SIDE_A) == expected
    (tmp_path / "project").rename(tmp_path / "moved")
    assert ordray.load_reward_model(tmp_path / "moved/run").score(PROMPTS, SIDE_A) == expected

    with pytest.raises(ordray.UserError, match=r"not at .*elsewhere/base"):
        ordray.load_reward_model(run_alone)
    named = {"model.name": str(run_alone), "model.reference": str(tmp_path / "moved/base")}
    ordray.evaluate(named | {"output": tmp_path / "out"}, data=NEW)
    found = pd.read_parquet(tmp_path / "out/predictions.parquet").score_a[: len(PROMPTS)].tolist()
    assert found == pytest.approx(expected, abs=1e-4)

    tiny.save(tmp_path / "moved/base", "wide", seed=1)
    (tmp_path / "moved/run/model/model.safetensors").unlink()
    with pytest.raises(ordray.UserError, match="was trained on other weights"):
        find_model(str(tmp_path / "moved/run/model/adapter"), "model.name")
