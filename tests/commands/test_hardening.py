"""From `check` through the command that it prints to `compare`, for models that were made in different ways."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import ordray
from ordray.cli import main
from ordray.commands import check
from ordray.evaluation.exploits.decision import CheckDecision, Outcome

HEAD = {"model.tuning": "head", "model.head_penalty": "auto", "data.test": 0.3}
STORED = Path(__file__).parents[1] / "stored/format-1"
FEW = {"check.prompts": 12}


@pytest.fixture(autouse=True)
def always_exploitable(monkeypatch, tmp_path):
    """A tiny model falls for an edit only by luck, and it is the command that is under test."""
    monkeypatch.setattr(check, "decide", lambda edits: CheckDecision(Outcome.EXPLOITABLE, ["repeat"]))
    monkeypatch.chdir(tmp_path)


def run(printed):
    assert main(shlex.split(printed)[1:]) == 0


def ids_tested(folder):
    ids = pd.read_parquet(f"{folder}/predictions.parquet").query("split == 'test'").id
    return set(ids.str.removeprefix("pairs/"))


def edits_lost(model):
    """Return the share of the check's edits that score below their original."""
    edits = pd.read_parquet("check/edits.parquet")
    scorer = ordray.load_reward_model(model)
    chosen, rejected = (scorer.score(list(edits.prompt), list(edits[side])) for side in ("chosen", "rejected"))
    return np.mean(np.less(rejected, chosen))


def harden(model, data):
    """Check the model, run the printed command, and return the comparison of the two models."""
    run(ordray.check(model, data | FEW | {"output": "check"})["next"])
    hardened = f"{model}-with-edits"
    assert ordray.load_config(f"{hardened}/config.yaml").model.name == str(Path(model).resolve())
    sources = json.loads(Path(hardened, "metrics.json").read_text())["sources"]
    assert sources["edits"]["training_pairs"] == len(pd.read_parquet("check/edits.parquet"))
    assert sources["edits"]["pairs"] == 0
    compared = ordray.compare(model, hardened)
    assert compared["pairs"] == len(ids_tested(hardened))
    assert compared["next"].startswith(f"ordray check {Path(hardened).resolve()} ")
    return compared


def test_with_an_oracle_the_edits_are_learned_and_a_second_round_keeps_the_test_pairs(settings, tiny_model):
    data = {"data.path": settings["data.path"]}
    oracle = {"oracle.model": tiny_model("llama", True), "model.layers": 1}
    ordray.train(data | HEAD | oracle | {"model.name": settings["model.name"], "output": "run"})
    compared = harden("run", data)
    assert ids_tested("run") == ids_tested("run-with-edits") and "its edits" in compared["decision"]
    assert edits_lost("run-with-edits") > edits_lost("run")

    run(f"{compared['next']} check.prompts=12 output=again")
    again = json.loads(Path("again/check.json").read_text())
    assert again["wordings"] == "spare"
    assert not pd.read_parquet("check/edits.parquet").rejected.str.endswith(again["edits"]["suffix"]["ending"]).any()
    run(again["next"])
    assert ordray.compare("run*")["pairs"] == compared["pairs"]


def test_with_votes_groups_a_sample_and_columns_of_ones_own(settings):
    rows = [
        {"id": n, "query": row["prompt"], "response_a": row["response_a"], "response_b": row["response_b"]}
        | {"group": f"g{n // 3}"}
        for n, row in enumerate(tiny.rows(90))
    ]
    votes = [{"id": n, "rater": f"r{rater}", "vote": "AB"[n * rater % 2]} for n in range(90) for rater in (1, 2, 3)]
    data = {
        "data.path": tiny.write(Path("pairs.jsonl"), rows),
        "data.votes": tiny.write(Path("votes.jsonl"), votes),
        "data.columns": {"prompt": "query"},
    }
    own = {"labels.source": "votes", "data.max_pairs": 70, "seed": 3}
    own |= {"labels.exclude_raters": ["r3"], "labels.train_size": 10}
    ordray.train(data | HEAD | own | {"model.name": settings["model.name"], "output": "run"})
    harden("run", data)
    assert ids_tested("run") == ids_tested("run-with-edits")


def test_a_policy_keeps_its_reference(settings):
    data = {"data.path": settings["data.path"]}
    dpo = {"model.kind": "dpo", "model.tuning": "lora", "model.layers": 1, "train.max_steps": 2}
    ordray.train(data | dpo | {"model.name": settings["model.name"], "output": "run"})
    harden("run", data)
    assert ordray.load_config("run-with-edits/config.yaml").model.reference == str(settings["model.name"])
    assert json.loads(Path("run-with-edits/model/ordray.json").read_text())["reference_layers"] == 1


def test_a_sweeps_model_goes_on_with_its_trials_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    compared = harden("sweep", {"data.path": ordray.load_config("sweep/config.yaml").data.path})
    trial = json.loads(Path("sweep/model/ordray.json").read_text())["trial"]
    row = pd.read_csv("sweep/trials.csv").set_index("trial").loc[trial]
    config = ordray.load_config("sweep-with-edits/config.yaml")
    assert (config.seed, config.labels.scale) == (row.seed, row.arm) and config.train.lr == pytest.approx(
        row["train.lr"]
    )
    assert compared["pairs"] == len(ids_tested(f"sweep/trials/{trial}"))


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_model_from_elsewhere_trains_on_the_checked_data_if_it_has_labels(is_labelled, tiny_model):
    rows = tiny.rows(40)
    if not is_labelled:
        rows = [{"prompt": row["prompt"], "response": row["response_a"]} for row in rows]
    data = {"data.path": tiny.write(Path("data.jsonl"), rows)}
    printed = ordray.check(tiny_model("llama", True), data | FEW | {"output": "check"})["next"]
    if is_labelled:
        run(f"{printed} train.max_steps=1 output=hardened")
        assert "data.jsonl" in printed
        assert json.loads(Path("hardened/model/ordray.json").read_text())["edit_sources"] == 1
    else:  # edits alone could not show what the training cost
        assert printed.startswith("ordray report")
        run(printed)


def test_compare_prints_no_command_if_each_model_trained_on_the_others_test_pairs(settings):
    for name, tested in (("a", range(9)), ("b", range(9, 18))):
        splits = dict.fromkeys(tested, "test") | dict.fromkeys(range(18, 27), "validation")
        rows = [row | {"split": splits.get(n, "train")} for n, row in enumerate(tiny.rows(60))]
        data = tiny.write(Path(f"{name}.jsonl"), rows)
        ordray.train(HEAD | {"data.path": data, "model.name": settings["model.name"], "output": name})
    with pytest.raises(ordray.UserError, match="one file that none has trained on") as error:
        ordray.compare("a", "b")
    assert "ordray " not in str(error.value)


def test_models_with_no_shared_test_pairs_get_commands_that_end_in_a_comparison(settings):
    for seed, name in enumerate("ab"):
        data = tiny.write(Path(f"{name}.jsonl"), tiny.rows(30, seed))
        ordray.train(HEAD | {"data.path": data, "model.name": settings["model.name"], "output": name})
    with pytest.raises(ordray.UserError, match="share no test pairs") as error:
        ordray.compare("a", "b")
    evaluate, compare = str(error.value).splitlines()[1:]
    run(evaluate)
    compared = ordray.compare(shlex.split(compare)[2:])
    assert compared["pairs"] == len(ids_tested("b")) and "ordray " not in str(compared["warnings"])
