import re
from unittest.mock import patch

import numpy as np
import pytest
import tiny
import torch
from peft import PeftModel
from small_jobs import everything, make_job
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from ordray import load_reward_model
from ordray.errors import RunError, UserError
from ordray.models.files.export.check import verify
from ordray.models.files.export.model import write_model
from ordray.models.files.stored import read_metadata
from ordray.reporting.card import usage

ROWS = tiny.rows(7)
PROMPTS, RESPONSES = [row["prompt"] for row in ROWS], [row["response_a"] for row in ROWS]
CHATS = [
    [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["response_a"]}] for row in ROWS
]


def trained(ranks, folder, model, settings):
    """The job, and the trained model's score of each pair's A."""
    job = make_job(folder, model, settings, ROWS)
    return job, ranks[1].train(job)[0].scores[job.train[:, 0]]


@pytest.mark.parametrize(
    ("family", "tuning"),
    [("llama", "full"), ("gpt2", "full"), ("gemma2", "lora"), ("llama", "head"), ("bert", "full"), ("bert", "lora")],
)
def test_the_export_scores_the_same_in_plain_transformers(ranks, tiny_model, tmp_path, family, tuning):
    """Llama's pad token is its EOS, which ends every text, and GPT-2 has none."""
    _, scores = trained(ranks, tmp_path, tiny_model(family), {"model.tuning": tuning})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    options = {"padding": True, "return_tensors": "pt"}
    batch = (
        tokenizer(PROMPTS, RESPONSES, **options)
        if family == "bert"
        else tokenizer.apply_chat_template(CHATS, **options)
    )
    assert model(**batch).logits[:, 0].tolist() == pytest.approx(scores, abs=1e-5)
    assert load_reward_model(tmp_path).score(PROMPTS, RESPONSES) == pytest.approx(scores, abs=1e-5)


def test_an_encoders_head_scores_the_same_in_sentence_transformers(ranks, tiny_model, tmp_path):
    from sentence_transformers import SentenceTransformer

    _, scores = trained(ranks, tmp_path, tiny_model("bert"), {"model.tuning": "head"})
    found = SentenceTransformer(str(tmp_path / "model")).encode(list(zip(PROMPTS, RESPONSES, strict=True)))
    assert found[:, 0] == pytest.approx(scores, abs=1e-5)
    assert load_reward_model(tmp_path).score(PROMPTS, RESPONSES) == pytest.approx(scores, abs=1e-5)


def test_the_adapter_is_kept_with_its_head(ranks, tiny_model, tmp_path):
    job, scores = trained(ranks, tmp_path, tiny_model("llama"), {"model.tuning": "lora"})
    base = AutoModelForSequenceClassification.from_pretrained(tiny_model("llama"), num_labels=1)
    adapted = PeftModel.from_pretrained(base, tmp_path / "model/adapter").get_base_model()
    assert [
        tiny.plain_output(adapted, tokens).item() for tokens in job.sequences.tokens(job.train[:, 0])
    ] == pytest.approx(scores, abs=1e-5)


def test_an_exported_policy_generates_text_and_scores_against_its_reference(ranks, tiny_model, tmp_path):
    _, scores = trained(ranks, tmp_path, tiny_model("llama"), {"model.kind": "dpo", "model.tuning": "lora"})
    tokenizer, model = (
        AutoTokenizer.from_pretrained(tmp_path / "model"),
        AutoModelForCausalLM.from_pretrained(tmp_path / "model"),
    )
    prompt = tokenizer.apply_chat_template(CHATS[0][:1], add_generation_prompt=True, return_tensors="pt")
    torch.manual_seed(0)
    assert model.generate(**prompt, min_new_tokens=5, max_new_tokens=5).shape[1] == prompt["input_ids"].shape[1] + 5
    assert load_reward_model(tmp_path).score(PROMPTS, RESPONSES) == pytest.approx(scores, abs=1e-5)


def test_a_policy_whose_reference_has_changed_is_refused(ranks, tmp_path):
    trained(ranks, tmp_path, tiny.save(tmp_path / "base", "llama"), {"model.kind": "dpo", "train.precision": "bf16"})
    tiny.save(tmp_path / "base", "llama", seed=1)
    with pytest.raises(UserError, match="has changed since"):
        load_reward_model(tmp_path)


def head_reversed_in_the_export():
    def write(folder, source, reference, config, weights, home):
        reversed_head = {name: -weight for name, weight in weights.items() if name.startswith("score.")}
        write_model(folder, source, reference, config, weights | reversed_head, home)

    return patch("ordray.models.files.export.model.write_model", write)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Rounding errors grow with depth."""
    folder = tiny.save(tmp_path_factory.mktemp("deep"), "wide", scorer=True)
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(folder, num_hidden_layers=28)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("seed", [0, 3, 4])
def test_rounding_lora_into_bf16_weights_does_not_fail_the_check(ranks, deep, tmp_path, seed):
    trained(ranks, tmp_path, deep, {"model.tuning": "lora", "train.precision": "bf16", "seed": seed})
    assert read_metadata(str(tmp_path / "model"))["kind"] == "reward"


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_export_that_scores_differently_is_an_error_and_its_weights_are_kept(ranks, deep, tmp_path, precision):
    job = make_job(tmp_path, deep, {"train.precision": precision, "train.max_steps": 1, "train.evaluations": 0}, ROWS)
    with pytest.raises(RunError, match=r"is kept in .*model-unverified\. The exported model gives"):
        ranks[1].train(job, (head_reversed_in_the_export,))
    assert not (tmp_path / "model").exists() and (tmp_path / "model-unverified/model.safetensors").exists()


@pytest.mark.parametrize(("free", "where"), [(1 << 30, "cuda:3"), (1000, "cpu")])
def test_the_export_is_checked_on_the_training_device_if_it_fits(tiny_model, tmp_path, monkeypatch, free, where):
    def stop_at_loading(source, output, precision, device_map):
        raise InterruptedError(device_map)

    monkeypatch.setattr("ordray.models.files.export.check.free_bytes", lambda device: free)
    monkeypatch.setattr("ordray.models.inference.load_frozen", stop_at_loading)
    job = make_job(tmp_path, folder := tiny_model("llama", True), {})
    with pytest.raises(InterruptedError, match=where):
        verify(folder, job.config, everything(job)[:3], np.zeros(3), torch.device("cuda", 3))


def test_an_encoders_head_does_not_load_as_a_classifier_with_a_random_one(ranks, tiny_model, tmp_path):
    trained(ranks, tmp_path, tiny_model("bert"), {"model.tuning": "head"})
    for options in ({}, {"num_labels": 1}):
        with pytest.raises(RuntimeError, match="mismatch"):
            AutoModelForSequenceClassification.from_pretrained(tmp_path / "model", **options)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gpt2", {}), ("bert", {}), ("bert", {"model.tuning": "head"}), ("llama", {"model.kind": "dpo"})],
)
def test_the_code_in_every_kind_of_model_card_runs(ranks, tiny_model, tmp_path, family, settings):
    job, _ = trained(ranks, tmp_path, tiny_model(family), settings)
    card, names = usage(read_metadata(job.export_to), job.source.causal), {}
    for code in re.findall(r"```python\n(.*?)```", card, re.S):
        exec(code.replace("PATH", job.export_to), names)
    expected = load_reward_model(tmp_path).score(["Prompt"], ["Response A"])[0]
    assert names["answer"] if job.reference else names["score"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("first", ["head", "full"])
@pytest.mark.parametrize("family", ["llama", "bert"])
def test_the_next_round_starts_from_the_last_ones_scores_under_every_tuning(ranks, tiny_model, tmp_path, family, first):
    _, scores = trained(ranks, tmp_path / "first", tiny_model(family), {"model.tuning": first})
    for tuning, stage in (("head", 0), ("lora", 0), ("full", 3)):
        settings = {"model.tuning": tuning, "train.zero_stage": stage, "train.max_steps": 1, "train.evaluations": 0}
        _, again = trained(ranks, tmp_path / tuning, str(tmp_path / "first"), settings | {"train.lr": 1e-6})
        assert again == pytest.approx(scores, abs=0.03 * scores.std()) and again.tolist() != scores.tolist()
        assert load_reward_model(tmp_path / tuning).score(PROMPTS, RESPONSES) == pytest.approx(again, abs=1e-5)
