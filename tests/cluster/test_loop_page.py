import json
import re

import pandas as pd
import pytest
import tiny
import torch
from installs import PROJECT
from processes import Command, environment
from transformers import AutoModelForCausalLM, AutoTokenizer

import ordray

pytestmark = pytest.mark.cluster


def test_the_manuals_commands_go_round_the_loop(tiny_model, tmp_path):
    tiny.write(tmp_path / "votes.jsonl", tiny.rows(30))
    tiny.write(tmp_path / "new-votes.jsonl", tiny.rows(90)[:30:-1] + tiny.rows(60, seed=1))
    (tmp_path / "prompts.txt").write_text("\n".join(row["prompt"] for row in tiny.rows(40)[::3]))
    script = "\n".join(re.findall(r"```bash\n(.*?)```", (PROJECT / "docs/loop.md").read_text(), re.S))
    script = script.replace("output=runs/reward-2", "output=runs/reward-2 seed=1")  # which would test trained pairs
    with Command(["bash", "-ec", script], tmp_path, environment(MODEL=tiny_model("llama")), tmp_path) as commands:
        assert commands.wait() == 0
    assert "also made the training labels" in commands.log() and "go to the train split" in commands.log()

    runs = tmp_path / "runs"
    model, scored = ordray.load_reward_model(runs / "reward"), pd.read_parquet(runs / "samples/responses.parquet")
    assert scored.score.tolist() == pytest.approx(
        model.score(scored.prompt.tolist(), scored.response.tolist()), abs=1e-4
    )
    assert scored["rank"].tolist() == scored.groupby("prompt").score.rank("min", ascending=False).tolist()

    held_out = pd.read_parquet(runs / "reward/predictions.parquet")
    stored = json.loads((runs / "reward/model/ordray.json").read_text())
    assert stored["score_std"] == pytest.approx(pd.concat([held_out.score_a, held_out.score_b]).std(ddof=0))

    answers = pd.read_parquet(runs / "policy/generations.parquet")
    found = json.loads((runs / "policy/metrics.json").read_text())["generations"]
    lead = (answers.score_a - answers.score_b) * (answers.response_a != answers.response_b)
    assert found["win_rate"]["value"] == pytest.approx((lead > 0).mean() + (lead == 0).mean() / 2)
    assert found["kl"]["value"] == pytest.approx(answers.kl.mean()) and (answers.kl > 0).all()
    assert "Is the policy better?" in (runs / "policy/report.html").read_text()
    tokenizer, reference = (
        AutoTokenizer.from_pretrained(tiny_model("llama")),
        AutoModelForCausalLM.from_pretrained(tiny_model("llama")),
    )
    for row in answers.itertuples():
        asked = tokenizer.apply_chat_template([{"role": "user", "content": row.prompt}], add_generation_prompt=True)
        made = reference.generate(torch.tensor([asked["input_ids"]]), do_sample=False, max_new_tokens=256)
        assert tokenizer.decode(made[0, len(asked["input_ids"]) :]).removesuffix("</s>").strip() == row.response_b
