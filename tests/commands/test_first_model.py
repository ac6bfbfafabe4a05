"""Runs in the calling process: a solved head on a model's first layers, its decision, and its warnings."""

import gc
import json
import os
import random
import shlex
from pathlib import Path

import pandas as pd
import pytest
import ray
import tiny
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import ordray
from ordray.cli import main

HEAD = {"model.tuning": "head", "model.head_penalty": "auto", "train.lr": "auto"}


def test_a_run_starts_no_ray_and_leaves_the_process_as_it_was(settings, tmp_path, monkeypatch):
    def state():
        threads, random_state = torch.get_num_threads(), torch.get_rng_state().tolist()
        return dict(os.environ), threads, random_state, gc.get_threshold(), torch.distributed.is_initialized()

    monkeypatch.setattr(ray, "init", None)
    before = state()
    for name in ("first", "second"):
        more = {"model.tuning": "lora", "train.zero_stage": 2, "train.max_steps": 2, "output": tmp_path / name}
        metrics = ordray.train(settings | more)
        assert state() == before
    assert "Training took very few steps: 2. Raise train.max_steps." in metrics["warnings"]


@pytest.mark.parametrize(
    ("family", "more"),
    [("gemma2", HEAD), ("gpt2", {"model.tuning": "lora"}), ("llama", {"model.kind": "dpo"}), ("bert", HEAD)],
)
def test_only_the_first_layers_are_trained_and_exported(settings, tiny_model, tmp_path, family, more):
    cut = {"model.name": tiny_model(family), "model.layers": 1, "train.max_steps": 2, "output": tmp_path}
    ordray.train(settings | cut | more)
    loader = {"llama": AutoModelForCausalLM, "bert": AutoModel}.get(family, AutoModelForSequenceClassification)
    model, report = loader.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert model.config.num_hidden_layers == 1 and not report["missing_keys"]
    labelled = ordray.label({"data.path": settings["data.path"], "output": tmp_path / "labels"})
    rows = pd.read_parquet(tmp_path / "predictions.parquet").merge(
        pd.read_parquet(f"{labelled['output']}/labels.parquet")
    )
    found = ordray.load_reward_model(tmp_path).score(list(rows.prompt), list(rows.response_a))
    assert found == pytest.approx(list(rows.score_a), abs=1e-3)
    if family == "gemma2":
        chat = [{"role": "user", "content": rows.prompt[0]}, {"role": "assistant", "content": rows.response_a[0]}]
        inputs = AutoTokenizer.from_pretrained(tmp_path / "model").apply_chat_template(chat, return_tensors="pt")
        assert model(**inputs).logits.item() == pytest.approx(rows.score_a[0], abs=1e-2)


def test_a_wide_heads_features_are_in_bf16_where_the_processor_has_it_and_its_export_is_not(
    settings, tiny_model, tmp_path
):
    has_bf16 = bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
    wide = settings | HEAD | {"model.name": tiny_model("widest")}
    fast = ordray.train(wide | {"output": tmp_path / "fast"})
    exact = ordray.train(wide | {"train.precision": "fp32", "output": tmp_path / "exact"})
    assert fast["training"]["precision"] == ("bf16" if has_bf16 else "fp32")
    assert fast["test"]["cross_entropy"] == pytest.approx(exact["test"]["cross_entropy"], abs=0.005)
    assert AutoModelForSequenceClassification.from_pretrained(tmp_path / "fast/model").dtype == torch.float32


@pytest.mark.parametrize("loss", ["cross-entropy", "hinge", "ordered-logit"])
def test_a_solved_head_learns_and_says_so_first(settings, tmp_path, capsys, loss):
    given = settings | HEAD | {"loss.name": loss, "loss.length_control": loss == "ordered-logit", "output": tmp_path}
    assert main(["train", *(f"{key}={value}" for key, value in given.items())]) == 0
    metrics, lines = json.loads((tmp_path / "metrics.json").read_text()), capsys.readouterr().out.splitlines()
    assert metrics["test"]["accuracy"] > 0.8 and not metrics["warnings"] and metrics["learned"]["head_penalty"] >= 1
    assert lines[:2] == [metrics["decision"], f"Next: {metrics['next']}"] and "better than length" in lines[0]
    assert ("length term" in lines[0]) == given["loss.length_control"]
    assert f"<h1>{metrics['decision']}</h1>" in (tmp_path / "report.html").read_text()


def test_a_model_that_loses_to_length_says_so_wherever_it_goes(settings, tmp_path, caplog):
    rng, rows = random.Random(0), []
    for index in range(400):  # both answers end alike, and the model reads nothing else
        a, b = (
            f"{rng.choice(tiny.WORDS)} {rng.choice(tiny.WORDS)} " + "the " * size
            for size in rng.sample(range(30, 90), 2)
        )
        rows.append({"prompt": f"{index}", "response_a": a, "response_b": b, "label": float(len(a) > len(b))})
    metrics = ordray.train(settings | HEAD | {"data.max_length": 16, "output": tmp_path / "run"}, data=rows)
    assert metrics["decision"] == "Do not use this model: length alone predicts your labels better."
    (warning, *_) = json.loads((tmp_path / "run/model/ordray.json").read_text())["warnings"]
    assert warning in (tmp_path / "run/model/README.md").read_text()
    oracle = {"data.path": settings["data.path"], "oracle.model": tmp_path / "run"}
    for use in (ordray.score, ordray.label, lambda _: ordray.load_reward_model(tmp_path / "run")):
        caplog.clear()
        use(oracle | {"output": tmp_path / "used"})
        assert warning in caplog.text


def test_two_rounds_with_few_shared_test_pairs_get_commands_that_make_more(settings, tmp_path):
    first, second = (tmp_path / name for name in ("first", "second"))
    ordray.train(settings | HEAD | {"output": first})
    sources = {"old": settings["data.path"], "new": tiny.write(tmp_path / "new.jsonl", tiny.rows(60, seed=1))}
    ordray.train(settings | HEAD | {"data.path": None, "data.sources": sources, "seed": 1, "output": second})
    (advice,) = (line for line in ordray.compare(first, second)["warnings"] if "ordray evaluate" in line)
    evaluate, compare = (shlex.split(line)[1:] for line in advice.splitlines()[1:])
    assert main(evaluate) == 0
    result = ordray.compare(compare[1:])
    tested = pd.read_parquet(second / "predictions.parquet").query("split == 'test'")
    assert (tested.source == "new").sum() <= result["pairs"] < len(tested), "less those that the first was trained on"
    assert result["decision"] and result["next"].startswith("ordray check")


def test_a_ranking_gets_best_of_n_from_the_scores_that_score_gives(tiny_model, tmp_path):
    rng, model = random.Random(0), tiny_model("llama", True)
    rows = [{"prompt": f"{n}", "responses": rng.sample(tiny.WORDS, 4), "ranks": [1, 2, 3, 4]} for n in range(30)]
    metrics = ordray.evaluate({"model.name": model, "output": tmp_path / "evaluated"}, data=rows)
    scored = ordray.score({"oracle.model": model, "output": tmp_path / "scored"}, data=rows)
    responses = pd.read_parquet(tmp_path / "scored/responses.parquet")
    assert metrics["best_of_n"] == pytest.approx((responses["rank"].to_numpy()[::4] == 1).mean())
    assert scored["best"][0]["response"] == responses.response[responses.score.idxmax()]
    assert scored["worst"][0]["score"] == responses.score.min()


@pytest.mark.parametrize("is_noise", [False, True])
def test_suspects_are_the_reversed_labels_and_none_are_listed_for_noise(settings, tmp_path, is_noise):
    rng, rows = random.Random(0), [row | {"id": str(index)} for index, row in enumerate(tiny.rows(150))]
    flipped = rng.sample(range(len(rows)), len(rows) // (2 if is_noise else 10))
    for index in flipped:
        rows[index]["label"] = 1 - rows[index]["label"]
    audit = ordray.audit({"model.name": settings["model.name"], "audit.suspects": 20, "output": tmp_path}, data=rows)
    if is_noise:
        assert "coin" in audit["decision"] and not (tmp_path / "suspects.csv").exists()
    else:
        suspects = pd.read_csv(tmp_path / "suspects.csv")
        assert len(suspects) == 20 and suspects.id.isin(flipped).mean() > 0.7
        assert list(suspects.response_a) == [rows[index]["response_a"] for index in suspects.id]
        assert "model-labelled" in (tmp_path / "report.html").read_text()


def test_an_audit_names_a_judge_that_always_picks_the_longer_answer_and_a_lack_of_overlap(tmp_path, capsys):
    rows = [
        row | {"rater": "bot", "vote": "BA"[len(row["response_a"]) > len(row["response_b"])]} for row in tiny.rows(40)
    ]
    votes = tiny.write(tmp_path / "votes.jsonl", [{k: v for k, v in row.items() if k != "label"} for row in rows])
    assert main(["audit", f"data.path={votes}", "data.model_raters=[bot]", f"output={tmp_path / 'audit'}"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("Do not trust the judge bot as it is: it picks the longer response 100% of the time.")
    assert "too little overlap" in shown and "too few votes" not in shown


def test_each_share_of_the_groups_holds_the_smaller_ones(settings, tmp_path):
    def prompts(share):
        result = ordray.label(
            {"data.path": settings["data.path"], "labels.train_share": share, "output": tmp_path / str(share)}
        )
        return list(pd.read_parquet(f"{result['output']}/labels.parquet").prompt)

    quarter, half = prompts(0.25), prompts(0.5)
    assert (len(quarter), len(half), len(set(half))) == (45, 90, 30) and set(quarter) < set(half)
