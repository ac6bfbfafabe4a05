"""Models as OpenRLHF, LLaMA-Factory and peft save them give the scores of those libraries' own classes."""

import json

import numpy as np
import openrlhf_source
import pandas as pd
import peft
import pytest
import tiny
import torch
from safetensors.torch import save_file
from small_jobs import make_job, run
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import ordray
from ordray.cluster.runtime.connect import connect
from ordray.config import Config
from ordray.config.training import Loss
from ordray.models.files.lookup import find_model
from ordray.models.files.size import size_of
from ordray.models.inference import Frozen
from ordray.models.scoring_model import find_scoring_model

PROMPTS, RESPONSES = ([row[name] for row in tiny.rows(2)] for name in ("prompt", "response_a"))


def with_adapter(model, task, **options):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task, init_lora_weights=False, **options)).eval()


def openrlhf(base, folder, prefix):
    model = openrlhf_source.reward_model(base, value_head_prefix=prefix, init_value_head=True)
    model.config.update({"value_head_prefix": prefix, "mean": 0.5, "std": 2.0})
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return lambda ids: model(ids, torch.ones_like(ids))[0]


def llama_factory(base, folder, lora):
    model = AutoModelForCausalLM.from_pretrained(base)
    model, head = with_adapter(model, "CAUSAL_LM") if lora else model, torch.nn.Linear(32, 1)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    save_file(
        {f"v_head.summary.{name}": each for name, each in head.state_dict().items()}, folder / "value_head.safetensors"
    )
    return lambda ids: head(model(input_ids=ids, output_hidden_states=True).hidden_states[-1])[0, -1, 0]


def peft_classifier(base, folder, task):
    """With no tokenizer beside it, and a head that its base does not have."""
    model = with_adapter(
        AutoModelForSequenceClassification.from_pretrained(base, num_labels=1, pad_token_id=None),
        task,
        modules_to_save=["score"],
    )
    model.save_pretrained(folder)
    return lambda ids: model(input_ids=ids).logits[0, 0]


LAYOUTS = {
    "OpenRLHF, score": (openrlhf, "score"),
    "OpenRLHF, value_head": (openrlhf, "value_head"),
    "LLaMA-Factory": (llama_factory, False),
    "LLaMA-Factory, LoRA": (llama_factory, True),
    "peft": (peft_classifier, "SEQ_CLS"),
    "peft, as in TRL's manual": (peft_classifier, None),
}


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    """For each layout, a folder and the scores that its own library gives."""
    tokenizer, found = AutoTokenizer.from_pretrained(base := tiny_model("llama")), {}
    chats = [
        [{"role": "user", "content": a}, {"role": "assistant", "content": b}]
        for a, b in zip(PROMPTS, RESPONSES, strict=True)
    ]
    tokens = [tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"] for chat in chats]
    for name, (save, option) in LAYOUTS.items():
        score = save(base, folder := tmp_path_factory.mktemp("foreign"), option)
        found[name] = folder, [score(ids).item() for ids in tokens]
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_scores_are_those_of_the_models_own_library(saved, layout):
    folder, expected = saved[layout]
    assert ordray.load_reward_model(folder).score(PROMPTS, RESPONSES) == pytest.approx(expected, abs=1e-4)


def test_openrlhfs_mean_and_std_standardise(saved):
    folder, raw = saved["OpenRLHF, value_head"]
    found = ordray.load_reward_model(folder, standardize=True).score(PROMPTS, RESPONSES)
    assert found == pytest.approx([(score - 0.5) / 2 for score in raw], abs=1e-4)


@pytest.mark.parametrize(
    ("layout", "tuning"), [("OpenRLHF, value_head", "full"), ("LLaMA-Factory, LoRA", "head"), ("peft", "lora")]
)
def test_the_next_round_starts_from_its_head(saved, tmp_path, layout, tuning):
    folder, before = saved[layout]
    run(make_job(tmp_path, str(folder), {"model.tuning": tuning, "train.lr": 1e-9}, tiny.rows(7)))
    after = ordray.load_reward_model(tmp_path / "model").score(PROMPTS, RESPONSES)
    assert [each - after[0] for each in after] == pytest.approx([each - before[0] for each in before], abs=1e-4)


def test_an_sft_adapter_is_a_policy_whose_revision_follows_its_base(tmp_path):
    base = tiny.save(tmp_path / "base", "llama")
    (model := with_adapter(AutoModelForCausalLM.from_pretrained(base), "CAUSAL_LM")).save_pretrained(tmp_path / "sft")
    source, tokens = find_model(str(tmp_path / "sft"), "model.name"), tiny.sequences()[0]
    expected = tiny.plain_output(model, tokens, "logprob").item()
    assert not source.is_scorer and Frozen(source, "logprob", "fp32", 99)([tokens]) == pytest.approx(expected, abs=1e-4)
    assert size_of(source.name, False) == size_of(base, False)
    run(make_job(tmp_path / "dpo", source.name, {"model.kind": "dpo"}, tiny.rows(7)))
    assert any(ordray.load_reward_model(tmp_path / "dpo/model").score(PROMPTS, RESPONSES))
    tiny.save(base, "llama", seed=1)
    assert find_model(source.name, "model.name").revision != source.revision


@pytest.mark.parametrize(("target", "vocabulary"), [("embed_tokens", None), ("lm_head", None), ("v_proj", 448)])
def test_an_adapter_on_tied_or_resized_embeddings_gives_pefts_values(tiny_model, tmp_path, target, vocabulary):
    model, tokens = (
        AutoModelForCausalLM.from_pretrained(tiny_model("gemma2"), attn_implementation="eager"),
        tiny.sequences()[0],
    )
    model.resize_token_embeddings(vocabulary)
    (model := with_adapter(model, "CAUSAL_LM", target_modules=["q_proj", target])).save_pretrained(tmp_path)
    found = Frozen(find_model(str(tmp_path), "model.name"), "logprob", "fp32", 99)([tokens])
    assert found == pytest.approx(tiny.plain_output(model, tokens, "logprob").item(), abs=1e-2)


def test_a_policy_with_a_value_head_is_still_a_policy_beside_its_reference(saved, tiny_model):
    model = find_scoring_model(str(saved["LLaMA-Factory"][0]), "model.name", False, tiny_model("llama"), Loss())
    assert model.output == "logprob" and model.scores([np.ones(1)] * 2, np.ones(1), np.ones(1)) == 0


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"task_type": "SEQ_CLS"}, "score"),
        ({"task_type": "SEQ_CLS", "target_modules": ["k_proj"]}, "cannot be merged"),
        ({"base_model_name_or_path": "/no/such/folder"}, "the base of"),
    ],
)
def test_an_adapter_that_would_score_at_random_is_refused(tiny_model, tmp_path, change, fault):
    with_adapter(AutoModelForCausalLM.from_pretrained(tiny_model("llama")), "CAUSAL_LM").save_pretrained(tmp_path)
    (path := tmp_path / "adapter_config.json").write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ordray.UserError, match=fault):
        ordray.load_reward_model(tmp_path)


def test_code_that_comes_with_a_model_is_not_run(saved, tmp_path):
    folder, expected = saved["OpenRLHF, score"]
    config = json.loads((folder / "config.json").read_text())
    classes = ("AutoConfig", "AutoModel", "AutoModelForSequenceClassification")
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": dict.fromkeys(classes, "own.Model")}))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert ordray.load_reward_model(folder).score(PROMPTS, RESPONSES) == pytest.approx(expected, abs=1e-4)
    assert not (tmp_path / "ran").exists()


@pytest.mark.cluster
def test_as_an_oracle_and_in_evaluate(saved, tmp_path):
    folder, expected = saved["LLaMA-Factory, LoRA"]
    config = {"data.path": tiny.write(tmp_path / "pairs.jsonl", tiny.rows(2))}
    with connect(Config()):
        ordray.score(config | {"oracle.model": folder, "output": tmp_path / "scored"})
        ordray.evaluate(config | {"model.name": folder, "output": tmp_path / "evaluated"})
    for name in ("scored/scores.parquet", "evaluated/predictions.parquet"):
        assert pd.read_parquet(tmp_path / name).score_a.tolist() == pytest.approx(expected, abs=1e-4)
