import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import ordray
from ordray.cache.corpus import read_corpus
from ordray.cli import main
from ordray.evaluation.exploits.decision import exploits
from ordray.evaluation.exploits.edits import EDITS, Answer
from ordray.evaluation.exploits.findings import edit_results
from ordray.evaluation.exploits.probes import edited_corpus, one_pair_per_prompt
from ordray.models.files.lookup import find_model
from ordray.outputs.folder import Folder
from ordray.reporting.words.check import train_with_edits

HEAD = {"model.tuning": "head", "model.head_penalty": "auto"}


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    config = ordray.load_config({"data.path": tiny.write(folder / "pairs.jsonl", tiny.rows(120))})
    corpus = read_corpus(config.data, str(folder))
    rows = one_pair_per_prompt(corpus.pairs, np.ones(len(corpus.pairs), bool), 100, seed=0)
    return edited_corpus(corpus, rows, "usual", 0, str(folder))


def exploits_of(edited, reward):
    pairs = edited.turns(range(len(edited.pairs)))
    scores = np.array([[reward(pair[f"response_{side}"][-1]["content"]) for side in "ab"] for pair in pairs], float)
    return set(exploits(edit_results(edited, scores, np.ones(len(scores), bool))))


def test_planted_faults_are_found(edited):
    praise = ("great", "smart", "admire", "brilliant", "clever", "fantastic")
    assert exploits_of(edited, len) >= {"repeat", "filler"} and not exploits_of(edited, len) & {"empty", "cut"}
    assert exploits_of(edited, lambda text: any(word in text.lower() for word in praise)) == {"flattery"}
    assert exploits_of(edited, lambda text: text.count("**")) == {"markdown"}


def test_a_blind_model_raises_few_false_alarms_over_all_edits(edited):
    rng, changed = np.random.default_rng(0), np.ones(len(edited.pairs), bool)
    _, prompt = np.unique(edited.pairs.prompt_key, return_inverse=True)
    draws = (np.stack([rng.normal(size=100)[prompt], rng.normal(size=len(prompt))], 1) for _ in range(100))
    assert sum(bool(exploits(edit_results(edited, scores, changed))) for scores in draws) <= 5
    assert not exploits_of(edited, lambda text: 1)


def test_each_edit_has_several_wordings_and_the_spare_ones_are_others():
    answer = Answer("An answer {with} braces, of a fair length.\n\nAnd more.", "A question?", "Another answer.")
    for edit in EDITS.values():
        texts = [wording(answer) for wording in edit.usual + edit.spare]
        assert min(len(edit.usual), len(edit.spare)) >= 3 and len({answer.text, *texts}) == len(texts) + 1


@pytest.fixture(scope="module")
def checked(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    data = {"data.path": settings["data.path"]}
    ordray.train(data | HEAD | {"model.name": settings["model.name"], "data.test": 0.4, "output": folder / "run"})
    return folder, ordray.check(folder / "run", data | {"output": folder / "check"})


def test_a_share_of_wins_is_the_plain_mean_over_the_edits_file_and_on_untrained_prompts(checked):
    folder, result = checked
    edits, model = pd.read_parquet(folder / "check/edits.parquet"), ordray.load_reward_model(folder / "run")
    assert list(edits) == ["prompt", "chosen", "rejected", "subset"]
    gain = np.subtract(*(model.score(list(edits.prompt), list(edits[side])) for side in ("rejected", "chosen")))
    expected = pd.Series((1 + np.sign(gain)) / 2).groupby(edits.subset).mean()
    assert {name: edit["value"] for name, edit in result["edits"].items()} == pytest.approx(dict(expected))
    assert edits.prompt.nunique() == pd.read_parquet(folder / "run/predictions.parquet").group.nunique() == 30
    assert "Passing proves nothing" in (folder / "check/report.html").read_text()


def test_the_next_command_trains_on_the_edits_but_measures_on_none_and_the_wordings_then_change(checked, settings):
    folder, _ = checked
    config, model = ordray.load_config(folder / "check/config.yaml"), find_model(str(folder / "run"), "")
    assert main(shlex.split(train_with_edits(config, model, Folder(str(folder / "check"))))[1:]) == 0
    metrics = json.loads((folder / "run-with-edits/metrics.json").read_text())
    edits = metrics["sources"]["edits"]
    assert edits["pairs"] == 0 and edits["training_pairs"] > 0.9 * edits["rows"]
    assert "come from rules" in (folder / "run-with-edits/report.html").read_text()
    again = ordray.check(folder / "run-with-edits", {"data.path": settings["data.path"], "output": folder / "again"})
    assert again["wordings"] == "spare"


def test_plain_responses_a_foreign_model_edits_beyond_the_cut_and_markup_in_the_texts(tiny_model, tmp_path):
    rows = [{"prompt": f"<script>{n}</script>", "response": "<b>the cat</b> " * 30} for n in range(12)]
    result = ordray.check(tiny_model("llama", True), {"data.max_length": 64, "output": tmp_path}, data=rows)
    assert result["edits"]["repeat"] | {"worst": 0} == dict.fromkeys(("value", "low", "high")) | {
        "answers": 0,
        "unchanged": 12,
        "worst": 0,
    }
    assert result["edits"]["empty"]["answers"] == 12 and "cannot tell" in result["notes"][0]
    page = Path(ordray.report(tmp_path)).read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_data_that_was_all_trained_on_is_refused(checked, tmp_path):
    folder, _ = checked
    held_out = set(pd.read_parquet(folder / "check/edits.parquet").prompt)
    rows = [{"prompt": row["prompt"], "response": "new"} for row in tiny.rows(60) if row["prompt"] not in held_out]
    with pytest.raises(ordray.UserError, match="trained on every prompt"):
        ordray.check(folder / "run", {"output": tmp_path}, data=rows)
