"""A folder's training goes on only with the pairs, tokens and splits that it began with."""

import functools
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import ordray
from ordray import storage
from ordray.cli import main
from ordray.cluster.runtime.shared_files import for_any_node
from ordray.data.splits import Splitter
from ordray.data.tokens.tokenizer import PairTokenizer
from ordray.models.files.lookup import find_model
from ordray.models.files.source import TextDefaults

EARLIER_TEMPLATE = "{% for message in messages %}[{{ message['role'] }}]{{ message['content'] }}{% endfor %}"


def stopped_run(settings, folder, **more):
    """Leave in `folder` the checkpoint of step 2 of 3, with no results. Returns the config and the predictions."""
    steps = {"train.max_steps": 3, "train.checkpoint_steps": 2, "train.batch_size": 8, "train.evaluations": 3}
    config = settings | steps | {"output": folder, "cache": folder.parent / "cache"} | more
    with mock.patch.object(storage, "remove_files"):  # a finished run deletes its checkpoints
        ordray.train(config)
    predictions = pd.read_parquet(folder / "predictions.parquet")
    shutil.rmtree(folder / "model")
    for name in ("metrics.json", "predictions.parquet"):
        (folder / name).unlink()
    return config, predictions


@pytest.fixture(autouse=True)
def no_process_group():
    """One that an earlier test has left would send `train` to a cluster."""
    from ordray.training.group import leave_group

    leave_group()


def test_a_folder_keeps_the_default_length_and_template_that_it_began_with(settings, tiny_model, tmp_path):
    with mock.patch("ordray.runs.inputs.TextDefaults", functools.partial(TextDefaults, 24, EARLIER_TEMPLATE, False)):
        config, predictions = stopped_run(settings, tmp_path / "run", **{"model.name": tiny_model("gpt2")})
    ordray.train(config)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "run/predictions.parquet"), predictions, atol=1e-5)
    assert json.loads((tmp_path / "run/model/ordray.json").read_text())["max_length"] == 24
    assert (tmp_path / "run/model/chat_template.jinja").read_text() == EARLIER_TEMPLATE
    assert list(json.loads((tmp_path / "run/run.json").read_text())["templates"].values()) == [EARLIER_TEMPLATE]


@pytest.mark.parametrize("changed", ["tokens", "splits"])
def test_other_tokens_or_splits_stop_a_run_with_a_command_that_starts_from_its_checkpoint(
    settings, tmp_path, monkeypatch, changed
):
    config, _ = stopped_run(settings, tmp_path / "my run")
    encode, split = PairTokenizer.encode, Splitter.split
    if changed == "tokens":
        shutil.rmtree(tmp_path / "cache")
        monkeypatch.setattr(
            PairTokenizer, "encode", lambda reader, prompts, sides: encode(reader, [2 * p for p in prompts], sides)
        )
    else:
        monkeypatch.setattr(Splitter, "split", lambda splitter, seed: split(splitter, seed + 1))
    with pytest.raises(ordray.UserError, match=f"cannot go on as it began: the {changed} ") as refusal:
        ordray.train(config)
    assert main(shlex.split(re.search("`ordray (.*)`", str(refusal.value))[1])) == 0
    anew = ordray.load_config(tmp_path / "my run-anew/config.yaml")
    assert anew.model.name == f"{tmp_path}/my run/checkpoints/step-000000002" and anew.train.max_steps == 3


def test_the_same_pairs_go_on_in_another_order_and_under_other_column_names(settings, tmp_path):
    config, predictions = stopped_run(settings, tmp_path / "run")
    rows = pd.read_json(config["data.path"], lines=True)[::-1].rename(columns={"label": "mark"})
    rows.to_json(tmp_path / "again.jsonl", lines=True, orient="records")
    ordray.train(config, {"data.path": tmp_path / "again.jsonl", "data.columns.label": "mark"})
    resumed = pd.read_parquet(tmp_path / "run/predictions.parquet").set_index("id").margin
    assert list(resumed[predictions.id]) == pytest.approx(list(predictions.margin), abs=1e-4)


@pytest.mark.parametrize("kind", ["full", "lora", "layers", "dpo", "pooled"])
def test_a_checkpoint_scores_as_the_run_did_at_that_step(settings, tiny_model, tmp_path, kind):
    keys = {
        "full": {},
        "lora": {"model.tuning": "lora", "train.lr": 0.03},
        "layers": {"model.layers": 1},
        "dpo": {"model.kind": "dpo"},
        "pooled": {"model.name": tmp_path / "head"},
    }
    if kind == "pooled":
        ordray.train(settings, {"model.name": tiny_model("bert"), "model.tuning": "head", "output": tmp_path / "head"})
    config, predictions = stopped_run(settings, tmp_path / "run", **keys[kind])
    checkpoint = tmp_path / "run/checkpoints/step-000000002"
    before, *_, at_step = json.loads((checkpoint / "checkpoint.json").read_text())["progress"]["curve"]
    assert at_step["step"] == 2 and abs(at_step["cross_entropy"] - before["cross_entropy"]) > 1e-4

    ordray.evaluate({"data.path": config["data.path"], "model.name": checkpoint, "output": tmp_path / "scored"})
    scored = pd.read_parquet(tmp_path / "scored/predictions.parquet").set_index("id")
    rows = scored.loc[predictions.id[predictions.split == "validation"]]
    loss = rows.target * np.logaddexp(0, -rows.margin) + (1 - rows.target) * np.logaddexp(0, rows.margin)
    assert loss.mean() == pytest.approx(at_step["cross_entropy"], abs=1e-5)


def test_a_checkpoint_is_copied_to_a_cache_that_other_nodes_see(settings, tmp_path):
    stopped_run(settings, tmp_path / "run")
    source = find_model(f"{tmp_path}/run/checkpoints/step-000000002", "model.name")
    assert Path(for_any_node(source, f"{tmp_path}/shared").location).is_relative_to(tmp_path / "shared")


@pytest.mark.parametrize("fault", ["head", "damaged", "moved", "base"])
def test_a_checkpoint_that_cannot_be_a_model_says_why(settings, tmp_path, fault):
    base = shutil.copytree(settings["model.name"], tmp_path / "base")
    stopped_run(
        settings, tmp_path / "run", **{"model.name": base, "model.tuning": "head" if fault == "head" else "lora"}
    )
    checkpoint = tmp_path / "run/checkpoints/step-000000002"
    if fault == "damaged":
        (checkpoint / "rank-0-0.safetensors").write_bytes(b"cut short")
    if fault == "moved":
        checkpoint = checkpoint.rename(tmp_path / "saved")
    if fault == "base":
        (base / "generation_config.json").write_text("{}")
    reasons = {"head": "Finish the run", "damaged": "is damaged", "moved": "Put it back", "base": "has changed since"}
    with pytest.raises(ordray.UserError, match=reasons[fault]):
        ordray.load_reward_model(checkpoint)
