import json
import random
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

import ordray
from ordray import cli
from ordray.config.training import Loss
from ordray.data.messages import turn
from ordray.data.reading import read_pairs
from ordray.models.scoring_model import find_scoring_model
from ordray.runs import win_rate

PROJECT = Path(__file__).parents[2]
PROMPTS = [f"question {number}" for number in range(12)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(name, write=None, prompts=PROMPTS, **more):
    def words(prompt):
        return " ".join(random.Random(name + prompt).sample(tiny.WORDS, 9))

    return [{"model": name, "prompt": prompt, "response": (write or words)(prompt), **more} for prompt in prompts]


def scored(tiny_model, rows, **settings):
    path = tiny.write(Path("answers.jsonl"), rows)
    return ordray.score({"data.path": path, "oracle.model": tiny_model("gpt2", True), "output": "out"} | settings)


def run(command):
    assert cli.main(shlex.split(command)[1:]) == 0


def test_policies_are_compared_on_their_shared_prompts_and_each_next_command_runs(tiny_model, capsys):
    rows = answers("stuck", lambda _: "good day", rating=1) + answers("old", rating=2)
    rows += answers("<new>", prompts=PROMPTS[2:], rating=5)
    rows.append({"prompt": PROMPTS[5], "response": "whose?"})
    first = scored(tiny_model, rows)
    assert (first["baseline"], first["keep"], first["policies"]["stuck"]["verdict"]) == ("stuck", None, "degenerate")
    run(first["next"])
    shown = capsys.readouterr().out
    assert "Keep <new>" in shown and "stuck is degenerate" in shown and "good day" in shown

    found = json.loads(Path("out/policies.json").read_text())
    counts = [found[key] for key in ("prompts", "unshared_prompts", "unnamed_answers")]
    assert (found["baseline"], found["keep"], counts) == ("old", "<new>", [10, 2, 1])
    scores = pd.read_parquet("out/responses.parquet").dropna(subset="model")
    scores = scores.pivot(index="prompt", columns="model", values="score").dropna()
    new = found["policies"]["<new>"]
    assert new["reward"]["value"] == pytest.approx(scores["<new>"].mean())
    assert new["win_rate"]["value"] == pytest.approx((scores["<new>"] > scores["old"]).mean())
    assert (new["gold"]["value"], new["gold_difference"]["mean"]) == pytest.approx((5, 3))

    Path("out/report.html").unlink()
    run("ordray report out")
    page = Path("out/report.html").read_text()
    assert "Chart of gold (rating) against reward" in page and "&lt;new&gt;" in page and "<new>" not in page
    assert "ordray score " in page
    run(found["next"])
    with pytest.raises(ordray.UserError, match="Did you mean old"):
        scored(tiny_model, rows, **{"evaluate.baseline": "olde"})


def listed(**columns):
    return [{"prompt": prompt, "responses": ["a cat", "a dog"], **columns} for prompt in PROMPTS]


def of_one_model(**columns):
    cells = [{name: values[index] for name, values in columns.items()} for index in range(2)]
    return [row for step in range(2) for row in answers("grpo", checkpoint=100 * step, **cells[step])]


OBJECTS = [{"text": "a cat", "model": "x", "rating": 3}, {"text": "a dog", "model": "y", "rating": 4}]


@pytest.mark.parametrize(
    ("rows", "gold"),
    [
        (listed(models=["x", "y"], ranks=[2, 1]), {"x": 0, "y": 1}),
        (listed(responses=OBJECTS), {"x": 3, "y": 4}),
        (of_one_model(reward=[9, 9.5], gold=[7.5, 2]), {"0": 7.5, "100": 2}),
        (of_one_model(gold=[42, 42]), {"0": None, "100": None}),
        (of_one_model(gold=["C", "C"]), {"0": None, "100": None}),
    ],
)
def test_names_and_ratings_are_read_from_rows_lists_and_objects(tiny_model, rows, gold):
    found = scored(tiny_model, rows)["policies"]
    assert {name: policy.get("gold", {}).get("value") for name, policy in found.items()} == pytest.approx(gold)


@pytest.mark.parametrize("rows", [answers("x"), answers("x", prompts=PROMPTS[:6]) + answers("y", prompts=PROMPTS[6:])])
def test_answers_with_nothing_to_compare_are_only_scored_unless_a_baseline_is_set(tiny_model, rows):
    assert "policies" not in scored(tiny_model, rows) and len(pd.read_parquet("out/responses.parquet")) == 12
    with pytest.raises(ordray.UserError, match=r"evaluate\.baseline is set"):
        scored(tiny_model, rows, **{"evaluate.baseline": "x"})


def test_a_dpo_policys_kl_is_that_of_its_distribution_whatever_the_batch(tiny_model):
    folders = [tiny_model("llama"), tiny_model("llama", seed=1)]
    policy = find_scoring_model(folders[0], "model.name", False, reference=folders[1], loss=Loss())
    oracle = find_scoring_model(tiny_model("gpt2", True), "evaluate.oracle", False)
    job = win_rate.WinRateJob(policy, oracle, max_length=64, max_new_tokens=1, precision="fp32")
    prompts = [[turn("user", f"cat {number}")] for number in range(300)]
    rows = job.rows(prompts, "cpu")
    assert [row["kl"] for row in job.rows(prompts[7:9], "cpu")] == pytest.approx(
        [row["kl"] for row in rows[7:9]], abs=1e-4
    )

    chats = [[{"role": "user", "content": prompt[0]["content"]}] for prompt in prompts[100:]]
    ids = tiny.tokenizer("llama").apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        own, other = (
            AutoModelForCausalLM.from_pretrained(path)(**ids).logits[:, -1].log_softmax(-1) for path in folders
        )
    exact = (own.exp() * (own - other)).sum(-1).mean().item()
    found = win_rate.summary(pa.Table.from_pylist(rows[100:]), "oracle", made_labels=False)
    assert found.kl.low < exact < found.kl.high < 2 * exact


@pytest.fixture(scope="module")
def reward_run(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reward")
    votes = tiny.write(folder / "votes.jsonl", tiny.rows(40))
    settings = {"data.path": votes, "model.name": tiny_model("llama"), "train.lr": 3e-3, "output": folder / "run"}
    return ordray.train(settings)["output"]


def test_where_the_reward_model_trained_on_every_prompt_the_next_command_makes_pairs_to_judge(tiny_model, reward_run):
    held_out = pd.read_parquet(f"{reward_run}/predictions.parquet").id
    pairs = read_pairs(ordray.load_config(f"{reward_run}/config.yaml").data)
    trained = {row["prompt"] for row, name in zip(tiny.rows(40), pairs.id, strict=True) if name not in set(held_out)}
    rows = answers("x", prompts=sorted(trained)) + answers("y", prompts=sorted(trained))
    run(scored(tiny_model, rows, **{"oracle.model": reward_run})["next"])
    assert len(pd.read_parquet("out-pairs/labels.parquet")) == len(trained)


def test_the_manuals_recipe_keeps_a_sound_checkpoint_of_an_over_trained_grpo_run(tiny_model, reward_run, monkeypatch):
    shutil.copytree(reward_run, "runs/reward")
    Path("prompts.txt").write_text("\n".join(row["prompt"] for row in tiny.rows(64, seed=1)[::3]))
    monkeypatch.setenv("MODEL", tiny_model("llama"))
    (recipe,) = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/loop.md").read_text(), re.S)
    hasty = "dict(max_steps=60, save_steps=12, learning_rate=2e-2, max_completion_length=12, bf16=False)"
    variables = {}
    exec(re.sub(r"dict\(max_steps.*", hasty, recipe), variables)

    compared = variables["compared"]
    for step in (48, 60):
        late = compared["policies"][f"runs/grpo/checkpoint-{step}"]
        assert late["verdict"] == "degenerate" and late["win_rate"]["value"] > 0.8
    assert compared["policies"][compared["keep"]]["verdict"] != "degenerate"
    assert Path(compared["keep"], "model.safetensors").exists()
    assert np.isclose(compared["policies"][tiny_model("llama")]["win_rate"]["value"], 0.5)
