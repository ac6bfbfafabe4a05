"""No figure comes from text that the model trained on.

The labels are coin flips and the model can memorise them, so any trained pair in a test shows as skill.
"""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny

import ordray
from ordray.cli import main
from ordray.metrics import rewardbench
from ordray.outputs.folder import with_folders
from ordray.runs.inputs import sweep_inputs
from ordray.training.recovery import checkpoint_files

STORED = Path(__file__).parents[1] / "stored"
MEMORISE = {"train.lr": 5e-3, "train.epochs": 10, "train.batch_size": 32, "train.evaluations": 1}
HELD_OUT = {"data.validation": 0.2, "data.test": 0.2}
HEAD = {"model.tuning": "head", "model.head_penalty": "auto"}


def coin_flips(count=150, seed=0):
    rng = random.Random(seed)

    def words():
        return " ".join(rng.choices(tiny.WORDS, k=rng.randint(4, 7)))

    texts = [{"prompt": f"{words()} {n}", "response_a": words(), "response_b": words()} for n in range(count)]
    return [row | {"id": str(n), "label": rng.choice("AB")} for n, row in enumerate(texts)]


def held_out(result):
    """The numbers of the rows of `coin_flips` that a run or an evaluation measured."""
    ids = pd.read_parquet(f"{result['output']}/predictions.parquet").id
    return {int(name.rpartition("/")[2]) % 1000 for name in ids}


def assert_no_skill(result):
    assert not result["decision"].startswith("This model predicts") and result["test"]["accuracy"] < 0.8


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("flips") / "flips.jsonl", coin_flips())


@pytest.fixture(scope="module")
def first(tiny_model, path, tmp_path_factory):
    """A run with LoRA on a cut model, which has its own file as a set and keeps its checkpoints."""
    config = MEMORISE | HELD_OUT | {"model.name": tiny_model("wide"), "model.layers": 2, "model.tuning": "lora"}
    config |= {"data.path": path, "evaluate.sets": {"own": path}, "train.checkpoint_steps": 25}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint_files, "remove", lambda *_, **__: None)
        return ordray.train(config | {"output": tmp_path_factory.mktemp("first")})


def test_the_model_has_memorised_and_keep_shows_that_without_calling_it_a_test(first, path, tmp_path):
    config = {"model.name": first["output"], "data.path": path, "evaluate.trained_on": "keep", "output": tmp_path}
    result = ordray.evaluate(config | {"evaluate.sets": {"own": path}})
    rows = pd.read_parquet(tmp_path / "predictions.parquet").query("trained_on")
    assert len(rows) == 90 == result["sets"]["own"]["trained_on_kept"]
    assert ((rows.margin > 0) == rows.target).mean() > 0.95
    assert result["decision"].startswith("This is no test") and "keep" not in result["next"]


def test_a_runs_set_loses_the_rows_that_it_trained_on(first):
    rows = pd.read_parquet(f"{first['output']}/set-predictions.parquet")
    assert set(rows.id.astype(int)) == held_out(first) and first["sets"]["own"]["trained_on"] == 90
    assert first["sets"]["own"]["accuracy"] == pytest.approx(((rows.margin > 0) == rows.target).mean())


@pytest.mark.parametrize("form", ["run", "copy", "adapter", "checkpoint"])
def test_evaluate_leaves_out_and_counts_what_any_form_of_the_model_trained_on(first, path, tmp_path, form):
    run = Path(first["output"])
    names = {"run": run, "adapter": run / "model/adapter", "checkpoint": max(run.glob("checkpoints/step-*"))}
    name = names.get(form) or shutil.copytree(run / "model", tmp_path / "published")
    result = ordray.evaluate({"model.name": name, "data.path": path, "output": tmp_path / "out"})
    counts = result["counts"]
    assert held_out(result) == held_out(first) and (counts["read"], counts["used"], counts["trained_on"]) == (
        150,
        60,
        90,
    )
    assert_no_skill(result)


def test_a_prompt_is_known_with_other_answers_case_and_spacing(first, tmp_path):
    rows = [row | {"prompt": f" {row['prompt'].upper()}\n", "response_a": "cat"} for row in coin_flips()]
    result = ordray.evaluate({"model.name": first["output"], "output": tmp_path}, data=rows)
    assert held_out(result) == held_out(first)


def test_rewardbench_is_partial_once_rows_are_left_out(first, tmp_path):
    subsets = sorted(rewardbench.SUBSETS)
    rows = [row | {"subset": subsets[int(row["id"]) % len(subsets)]} for row in coin_flips(69, seed=1)]
    overlap = [row | {"id": f"1{row['id']:0>3}", "subset": subsets[0]} for row in coin_flips()]
    sets = {
        "new": tiny.write(tmp_path / "new.jsonl", rows),
        "both": tiny.write(tmp_path / "both.jsonl", rows + overlap),
    }
    config = {"model.name": first["output"], "data.path": sets["both"], "evaluate.sets": sets}
    result = ordray.evaluate(config | {"output": tmp_path / "out"})
    assert [each["rewardbench"]["partial"] for each in (result, *result["sets"].values())] == [True, False, True]


@pytest.mark.parametrize("command", ["evaluate", "train", "set"])
def test_a_command_stops_if_nothing_new_is_left(first, path, tmp_path, capsys, command):
    trained = tiny.write(
        tmp_path / "seen.jsonl", [row for row in coin_flips() if int(row["id"]) not in held_out(first)]
    )
    words = [command, f"data.path={trained}"]
    if command == "set":
        words = ["train", f"data.path={path}", f"evaluate.sets.seen={trained}"]
    assert main([*words, f"model.name={first['output']}", f"output={tmp_path / 'out'}"]) == 2
    assert "prompt" in capsys.readouterr().err and not (tmp_path / "out/metrics.json").exists()


def test_later_rounds_test_only_on_what_no_round_trained_on(first, path, tmp_path):
    """The second has sources and votes, the third has other data, and the last comes from `label`."""
    rows = coin_flips()
    votes = [{"id": row["id"], "rater": name, "vote": row["label"]} for row in rows for name in ("ann", "bo")]
    unlabelled = [{key: row[key] for key in row if key != "label"} for row in rows]
    voted = {"path": tiny.write(tmp_path / "p.jsonl", unlabelled), "votes": tiny.write(tmp_path / "v.jsonl", votes)}
    sources = {"data.sources": {"voted": voted, "part": tiny.write(tmp_path / "part.jsonl", rows[:50])}}
    second = ordray.train(HEAD | HELD_OUT | sources | {"model.name": first["output"], "output": tmp_path / "2"})
    third = ordray.train(HEAD | {"model.name": second["output"], "output": tmp_path / "3"}, data=coin_flips(40, 1))
    ordray.label({"data.path": path, "output": tmp_path / "labels"})
    relabelled = {"data.path": tmp_path / "labels/labels.parquet", "seed": 7, "output": tmp_path / "4"}
    last = ordray.train(HEAD | HELD_OUT | relabelled | {"model.name": third["output"]})
    assert held_out(last) <= held_out(second) <= held_out(first)
    assert_no_skill(second)
    assert_no_skill(last)


def test_a_policy_is_not_tested_on_what_its_reference_trained_on(tiny_model, path, tmp_path):
    dpo = HELD_OUT | {"model.kind": "dpo", "model.name": tiny_model("llama"), "data.path": path, "train.max_steps": 1}
    reference = ordray.train(dpo | {"output": tmp_path / "reference"})
    against = dpo | {"model.reference": reference["output"], "seed": 1}
    assert held_out(ordray.train(against | {"output": tmp_path / "policy"})) <= held_out(reference)
    assert held_out(ordray.evaluate(against | {"output": tmp_path / "evaluated"})) == held_out(reference)


def repeated(rows, **columns):
    """Each row twice, with ids that are 1000 apart. A column's function is given the row's number and its copy's."""
    return [
        row | {"id": str(1000 * copy + n)} | {name: value(n, copy) for name, value in columns.items()}
        for n, row in enumerate(rows)
        for copy in (0, 1)
    ]


SHARING = {
    "batches": {"group": lambda n, copy: f"{copy}-{n // 2}"},
    "split column": {"split": lambda n, copy: "test" if copy and n < 60 else "train"},
    "groups and splits": {
        "group": lambda n, copy: f"{copy}-{n}",
        "split": lambda n, copy: ("validation", "test")[n % 2] if copy and n < 60 else "train",
        "response_a": lambda n, copy: f"cat {copy}",
        "response_b": lambda n, copy: f"dog {copy}",
    },
    "no prompts": {"prompt": lambda n, copy: "", "response_b": lambda n, copy: f"{n} {copy}"},
}


@pytest.mark.parametrize("kind", SHARING)
def test_rows_that_share_text_are_held_out_together(tiny_model, tmp_path, kind):
    rows = repeated(coin_flips(), **SHARING[kind])
    result = ordray.train(HEAD | HELD_OUT | {"model.name": tiny_model("wide"), "output": tmp_path}, data=rows)
    assert len(pd.read_parquet(tmp_path / "predictions.parquet")) == 2 * len(held_out(result)) and not result["leaks"]
    assert_no_skill(result)


def test_batches_that_all_link_up_are_refused(tiny_model, tmp_path):
    rows = repeated(coin_flips(), group=lambda n, copy: str((n + copy) // 10))
    with pytest.raises(ordray.UserError, match=r"16 groups share responses.*data.columns.group=null"):
        ordray.train({"model.name": tiny_model("wide"), "output": tmp_path}, data=rows)


@pytest.fixture
def sweep_config(first, path, tiny_model, tmp_path):
    """One arm starts from a trained model, and the set has 20 of the data's rows and 30 new ones."""
    new = [row | {"id": f"new-{row['id']}"} for row in coin_flips(30, seed=2)]
    sets = {"evaluate.sets": {"mixed": tiny.write(tmp_path / "mixed.jsonl", coin_flips()[:20] + new)}}
    arms = {"sweep.arms": {"fresh": {}, "trained": {"model.name": first["output"]}}, "sweep.seeds": 2}
    base = {"model.name": tiny_model("wide"), "data.path": path, "output": tmp_path / "sweep"}
    return HEAD | sets | arms | base


def test_a_sweep_stops_on_a_set_that_is_all_in_its_data(sweep_config, path):
    config = with_folders(ordray.load_config(sweep_config | {"evaluate.sets": {"own": path}}), "sweep")
    with pytest.raises(ordray.UserError, match=r"Every prompt of evaluate\.sets\.own"):
        sweep_inputs(config, [config])


@pytest.mark.cluster
def test_a_sweep_leaves_out_the_same_rows_for_all_trials(sweep_config, first):
    summary = ordray.sweep(sweep_config)
    trials = list(Path(summary["output"]).glob("trials/*seed*"))
    assert len(trials) == 4 and not summary["decision"].startswith("This model predicts")
    for trial in trials:
        assert held_out({"output": trial}) <= held_out(first)
        assert set(pd.read_parquet(trial / "set-predictions.parquet").id) == {f"new-{n}" for n in range(30)}


@pytest.mark.parametrize("release", sorted(path.name for path in STORED.glob("format-*")))
def test_what_earlier_releases_trained_on_is_known(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / release, tmp_path / "stored"))
    ordray.evaluate("run/config.yaml", {"model.name": "run", "output": "again"})
    tested = set(pd.read_parquet("again/predictions.parquet").id)
    assert tested == set(pd.read_parquet("run/predictions.parquet").id)

    (checkpoint,) = Path("unfinished/checkpoints").iterdir()
    ordray.evaluate("unfinished/config.yaml", {"model.name": checkpoint, "output": "checkpoint"})
    assert set(pd.read_parquet("checkpoint/predictions.parquet").id) == tested, "the two runs have one split"


def test_evaluate_honours_model_layers(tiny_model, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = tiny_model("wide", True)
    rows = coin_flips(4)
    ordray.evaluate({"model.name": name, "model.layers": 2, "output": tmp_path}, data=rows)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_hidden_layers=2, pad_token_id=None)
    expected = []
    for row in rows:
        chat = [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["response_a"]}]
        tokens = AutoTokenizer.from_pretrained(name).apply_chat_template(chat, return_tensors="pt")
        expected.append(model(**tokens).logits.item())
    assert pd.read_parquet(tmp_path / "predictions.parquet").score_a.tolist() == pytest.approx(expected, abs=1e-4)
