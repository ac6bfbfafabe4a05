"""An export gives one score in every library that loads it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import datasets
import openrlhf_source
import pandas as pd
import pytest
import tiny
import torch
import transformers as tf
import trl

import ordray
from ordray.models.files.export.portable import make_portable

ROWS = tiny.rows(20)
PROMPTS = [row["prompt"] for row in ROWS[:9]]
RESPONSES = [row["response_a"] for row in ROWS[:9]]
CHATS = [
    [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
    for prompt, response in zip(PROMPTS, RESPONSES, strict=True)
]
SIZES = tiny.SIZES | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 4096}
LLAMA_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "ChatML": {
        "template": "smollm2",
        "tokens": {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"},
        "marks": ["<|im_start|>", "<|im_end|>"],
        "config": {"model_type": "llama", "rope_parameters": {"rope_type": "default", "rope_theta": 1e5}},
    },
    "Llama-3.2": {
        "template": "llama3_2",
        "tokens": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
        "marks": ["<|start_header_id|>", "<|end_header_id|>"],
        "config": {"model_type": "llama", "rope_parameters": LLAMA_ROPE | {"original_max_position_embeddings": 64}},
    },
    "Gemma": {
        "template": "gemma3",
        "tokens": {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"},
        "marks": ["<start_of_turn>", "<end_of_turn>"],
        "config": {"model_type": "gemma2", "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
    },
}
LONG_ROPE = {"type": "longrope", "short_factor": [1.5] * 4, "long_factor": [3.0] * 4}
ROTARY = {
    "qwen3": {"rope_theta": 300.0, "rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
    "gemma3_text": {
        "rope_theta": 300.0,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 2,
    },
    "phi3": {"rope_theta": 300.0, "rope_scaling": LONG_ROPE, "original_max_position_embeddings": 32},
    "gpt_neox": {"rotary_emb_base": 300, "rotary_pct": 0.5},
    "modernbert": {"global_rope_theta": 300.0, "local_rope_theta": 50.0},
}
STATES_IN_VERSION_4 = """
import json, sys, torch, transformers as tf
models = [tf.AutoModel.from_pretrained(folder, attn_implementation="eager") for folder in sys.argv[1:]]
print(json.dumps([model(torch.arange(3, 60)[None]).last_hidden_state[0, -1].tolist() for model in models]))
"""
SCORES_IN_VERSION_4 = """
import json, sys, transformers as tf
assert tf.__version__.startswith("4.51"), tf.__version__
chats, scores = json.loads(sys.argv[1]), []
for folder in sys.argv[2:]:
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")
    inputs = tokenizer.apply_chat_template(chats, padding=True, return_dict=True, return_tensors="pt")
    scores.append(model(**inputs).logits[:, 0].tolist())
print(json.dumps(scores))
"""


def save_base(folder, template, tokens, marks, config):
    """A tiny model with a real family's template, special tokens and rotary embedding."""
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer("llama").backend_tokenizer, extra_special_tokens=marks, **tokens
    )
    tokenizer.chat_template = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    settings = tf.AutoConfig.for_model(**config, **SIZES, **ids, vocab_size=len(tokenizer), initializer_range=0.15)
    torch.manual_seed(0)
    tf.AutoModelForCausalLM.from_config(settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """For each family, an export's folder and ordray's scores with it."""
    found = {}
    for family, base in FAMILIES.items():
        folder = tmp_path_factory.mktemp("family")
        save_base(folder / "base", **base)
        settings = {"model.name": str(folder / "base"), "train.max_steps": 2, "train.evaluations": 0, "train.lr": 1e-2}
        ordray.train(settings | {"output": folder / "run"}, data=ROWS)
        scores = ordray.load_reward_model(folder / "run").score(PROMPTS, RESPONSES)
        assert max(scores) - min(scores) > 0.01
        found[family] = str(folder / "run/model"), scores
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_in_plain_transformers(exports, family):
    folder, expected = exports[family]
    inputs = tf.AutoTokenizer.from_pretrained(folder).apply_chat_template(CHATS, padding=True, return_tensors="pt")
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder)
    assert model(**inputs).logits[:, 0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_trls_grpo_trainer_given_the_path(exports, family, tiny_model, tmp_path):
    folder, expected = exports[family]
    rows = [{"prompt": chat[:1]} for chat in CHATS]
    settings = trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, report_to=[])
    trainer = trl.GRPOTrainer(tiny_model("llama"), folder, settings, datasets.Dataset.from_list(rows))
    rewards = trainer._calculate_rewards(rows, [chat[:1] for chat in CHATS], [chat[1:] for chat in CHATS], None)
    assert rewards[:, 0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_openrlhfs_reward_class_on_the_tokens_of_its_data_set(exports, family):
    folder, expected = exports[family]
    model = openrlhf_source.reward_model(folder)
    tokens = openrlhf_source.reward_tokens(tf.AutoTokenizer.from_pretrained(folder), CHATS)
    assert [model(ids, torch.ones_like(ids)).item() for ids in tokens] == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def in_version_4():
    """Runs a program with transformers 4.51, and gives the JSON that it prints last."""
    packages = os.environ.get("ORDRAY_TRANSFORMERS_4")
    if not packages:
        pytest.skip(
            "set ORDRAY_TRANSFORMERS_4 to a folder made by `pip install --no-deps --target FOLDER "
            "transformers==4.51.3 tokenizers==0.21.4 huggingface_hub==0.36.0`"
        )

    def run(program, *arguments):
        command = [sys.executable, "-c", program, *arguments]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": packages}, text=True)
        return json.loads(output.splitlines()[-1])

    return run


@pytest.mark.slow
def test_in_transformers_4_51(exports, in_version_4):
    scores = in_version_4(SCORES_IN_VERSION_4, json.dumps(CHATS), *(folder for folder, _ in exports.values()))
    for found, (_, expected) in zip(scores, exports.values(), strict=True):
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_transformers_4_51_reads_other_rotary_embeddings_too(in_version_4, tmp_path):
    expected = []
    for family, rotary in ROTARY.items():
        ids = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        config = tf.AutoConfig.for_model(family, **SIZES, **ids, **rotary, initializer_range=0.15)
        model = tf.AutoModel.from_config(config, attn_implementation="eager").eval()
        model.save_pretrained(tmp_path / family)
        make_portable(tmp_path / family)
        expected.append(model(torch.arange(3, 60)[None]).last_hidden_state[0, -1].tolist())
    states = in_version_4(STATES_IN_VERSION_4, *(tmp_path / family for family in ROTARY))
    for family, found, wanted in zip(ROTARY, states, expected, strict=True):
        assert found == pytest.approx(wanted, abs=1e-4), family


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cards_code_and_score_agree_on_an_answer_of_3000_tokens(exports, family, tmp_path):
    folder, _ = exports[family]
    answer = "cat" + " cat" * 2499 + " good" * 500
    assert len(tf.AutoTokenizer.from_pretrained(folder)(answer)["input_ids"]) in range(3000, 3003)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.S):
        exec(code.replace("PATH", folder).replace("Response A", answer), names)

    model = ordray.load_reward_model(folder)
    whole, other_end = model.score(["Prompt"] * 2, [answer, answer.replace("good", "bad")])
    pair = {"prompt": "Prompt", "response_a": answer, "response_b": "no", "label": 1.0}
    ordray.score({"oracle.model": folder, "output": tmp_path}, data=[pair])
    assert abs(whole - other_end) > 1e-3
    assert names["score"] == pytest.approx(whole, abs=1e-4)
    assert pd.read_parquet(tmp_path / "scores.parquet").score_a[0] == pytest.approx(whole, abs=1e-4)
