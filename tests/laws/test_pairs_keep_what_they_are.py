"""Edits, sources' weights, rankings and an oracle's calibration, through one command and the next."""

import json
import shutil

import pandas as pd
import pytest
import tiny
from scipy.special import expit

import ordray
from ordray.errors import UserError

HEAD = {"model.tuning": "head", "model.head_penalty": "auto"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rounds")


@pytest.fixture(scope="module")
def head(tiny_model):
    return HEAD | {"model.name": tiny_model("llama")}


@pytest.fixture(scope="module")
def votes(folder):
    """Two raters' votes on 180 pairs."""
    rows = tiny.rows(60)
    voted = [row | {"rater": rater, "vote": row["label"], "label": None} for row in rows for rater in ("ann", "bob")]
    return tiny.write(folder / "votes.jsonl", voted)


@pytest.fixture(scope="module")
def edits(folder, tiny_model):
    prompts = tiny.write(folder / "prompts.jsonl", tiny.rows(6, seed=5))
    ordray.check(tiny_model("llama", scorer=True), {"data.path": prompts, "output": folder / "check"})
    return str(folder / "check/edits.parquet")


def label(settings, output, **tables):
    ordray.label(settings | {"output": output}, **tables)
    return pd.read_parquet(output / "labels.parquet")


@pytest.mark.parametrize(
    "labels",
    [
        {"oracle.model": "scorer"},
        {"oracle.model": "scorer", "labels.source": "oracle", "labels.scale": "3-level"},
        {"labels.source": "votes"},
        {"labels.source": "votes", "labels.aggregate": "dawid-skene", "labels.exclude_raters": ["pairs/bob"]},
        {"labels.people_pairs": 20},
    ],
)
def test_an_edit_keeps_its_label_whatever_labels_the_rest(votes, edits, tiny_model, tmp_path, labels):
    if "oracle.model" in labels:
        labels = labels | {"oracle.model": tiny_model("llama", scorer=True)}
    found = label({"data.sources": {"pairs": votes, "edits": edits}} | labels, tmp_path)
    assert found.label[found.source == "edits"].tolist() == [1] * len(pd.read_parquet(edits))
    assert found.rule_labelled.tolist() == (found.source == "edits").tolist()


@pytest.mark.parametrize("origin", ["votes", "oracle"])
def test_every_edit_is_trained_on_and_none_is_tested_on(votes, edits, head, tiny_model, tmp_path, origin):
    settings = {"data.sources": {"pairs": votes, "edits": edits}, "labels.source": origin, "evaluate.against": origin}
    if origin == "oracle":
        settings["oracle.model"] = tiny_model("llama", scorer=True)
    metrics = ordray.train(head | settings | {"output": tmp_path})
    assert metrics["sources"]["edits"]["training_pairs"] == len(pd.read_parquet(edits))
    assert metrics["training"]["histogram"][-1] >= len(pd.read_parquet(edits)) and metrics["against"] == origin
    assert set(pd.read_parquet(tmp_path / "predictions.parquet").source) == {"pairs"}


def test_a_copy_of_the_edits_is_still_edits(votes, edits, tmp_path):
    pd.read_parquet(edits).head(5).to_csv(tmp_path / "some.csv", index=False)
    found = label({"data.sources": {"pairs": votes, "some": tmp_path / "some.csv"}}, tmp_path / "labels")
    assert found.rule_labelled.sum() == 5


def test_edits_and_weights_outlast_two_rounds_of_labelling_and_training(votes, edits, head, tiny_model, tmp_path):
    unused = tiny.write(tmp_path / "unused.jsonl", tiny.rows(20, seed=1))
    sources = {"pairs": {"path": votes, "weight": 3}, "unused": {"path": unused, "weight": 0}, "edits": edits}
    first = label({"data.sources": sources}, tmp_path / "first")
    assert first.weight.tolist() == first.source.map({"pairs": 3, "unused": 0, "edits": 1}).tolist()

    again = {"data.sources": {"all": {"path": tmp_path / "first/labels.parquet", "weight": 2}}}
    second = label(again | {"oracle.model": tiny_model("llama", scorer=True)}, tmp_path / "second")
    assert second.weight.tolist() == (2 * first.weight).tolist() and (second.metric_weight == 1).all()
    assert second.rule_labelled.equals(first.rule_labelled) and (second.label[second.rule_labelled] == 1).all()

    written = {"data.path": tmp_path / "first/labels.parquet"}
    metrics = ordray.train(head | written | {"output": tmp_path / "run"})
    held_out = pd.read_parquet(tmp_path / "run/predictions.parquet")
    source = held_out.id.str.partition("/")[0]
    assert set(source) == {"pairs", "unused"} and "weight" not in held_out
    assert metrics["counts"]["zero_weight"] == 60 - (source == "unused").sum()
    assert metrics["training"]["pairs"] == 180 - (source == "pairs").sum() + first.rule_labelled.sum()

    scorer = {"model.name": tiny_model("llama", scorer=True), "output": tmp_path / "evaluation"}
    assert ordray.evaluate(scorer | written)["test"]["pairs"] == 180 + 60


def test_a_sources_weight_trains_the_same_model_before_and_after_labelling(head, tmp_path):
    sources = {}
    for seed, weight in enumerate((1, 4)):
        rows = [row | {"split": ["train", "validation", "test"][n // 30]} for n, row in enumerate(tiny.rows(30, seed))]
        sources[f"s{seed}"] = {"path": tiny.write(tmp_path / f"{seed}.jsonl", rows), "weight": weight}
    label({"data.sources": sources}, tmp_path / "labels")
    margins = []
    for name, data in {"sources": sources, "path": tmp_path / "labels/labels.parquet"}.items():
        ordray.train(head | {f"data.{name}": data, "model.head_penalty": 0.01, "output": tmp_path / name})
        margins.append(pd.read_parquet(tmp_path / name / "predictions.parquet").set_index("id").margin.to_dict())
    assert margins[1] == pytest.approx(margins[0], abs=1e-3)


@pytest.fixture(scope="module")
def calibrated(folder, votes, head):
    """Gives the folder of an exported model with this calibration."""
    ordray.train(head | {"data.path": votes, "output": folder / "run"})

    def with_calibration(calibration):
        model = shutil.copytree(folder / "run/model", folder / f"model-{calibration}", dirs_exist_ok=True)
        metadata = json.loads((model / "ordray.json").read_text())
        (model / "ordray.json").write_text(json.dumps(metadata | {"calibration": calibration}))
        return str(model)

    return with_calibration


def test_an_oracle_labels_by_its_calibration_unless_a_temperature_is_set(calibrated, head, tmp_path):
    rows = pd.DataFrame(tiny.rows(30, seed=7))
    settings = {"oracle.model": calibrated(0.3), "data.path": tiny.write(tmp_path / "new.jsonl", tiny.rows(30, seed=7))}
    model = ordray.load_reward_model(settings["oracle.model"])
    score_a, score_b = (model.score(list(rows.prompt), list(rows[side])) for side in ("response_a", "response_b"))
    margin = pd.Series(score_a) - pd.Series(score_b)
    found = label(settings, tmp_path / "auto")
    assert found.label.tolist() == pytest.approx(expit(0.3 * margin).tolist(), abs=1e-4)
    at_two = label(settings | {"oracle.temperature": 2}, tmp_path / "set")
    assert at_two.label.tolist() == pytest.approx(expit(margin / 2).tolist(), abs=1e-4)

    metrics = ordray.train(head | settings | {"output": tmp_path / "student"})
    assert metrics["training"]["temperature"] == pytest.approx(1 / 0.3)
    held_out = pd.read_parquet(tmp_path / "student/predictions.parquet").merge(found, on="id")
    assert held_out.target.tolist() == pytest.approx(held_out.label.tolist(), abs=1e-4)


@pytest.mark.parametrize("command", ["label", "train", "sweep", "evaluate"])
def test_an_oracle_whose_calibration_is_zero_makes_no_labels(calibrated, tiny_model, tmp_path, command):
    settings = {"oracle.model": calibrated(0), "oracle.temperature": 1, "model.name": tiny_model("llama", scorer=True)}
    data = {"data.path": tiny.write(tmp_path / "new.jsonl", tiny.rows(30, seed=7)), "output": tmp_path / "out"}
    with pytest.raises(UserError, match="makes no labels"):
        getattr(ordray, command)(settings | data)


@pytest.mark.parametrize("group", [{}, {"group": "one topic"}])
@pytest.mark.parametrize("route", ["file", "source", "labels"])
def test_a_sample_holds_whole_rankings(tmp_path, group, route):
    sizes = {f"Q{number}": 2 + number % 4 for number in range(20)}
    rows = [{"prompt": q, "responses": list("abcde"[:n]), "ranks": list(range(n))} | group for q, n in sizes.items()]
    path = tiny.write(tmp_path / "rankings.jsonl", rows)
    if route == "labels":
        label({"data.path": path}, tmp_path / "all")
        path = tmp_path / "all/labels.parquet"
    data = {"data.sources": {"only": path}} if route == "source" else {"data.path": path}
    for most in (7, 30, 71):
        counts = label(data | {"data.max_pairs": most}, tmp_path / str(most)).prompt.value_counts()
        assert most - 10 < counts.sum() <= most
        assert counts.to_dict() == {prompt: sizes[prompt] * (sizes[prompt] - 1) // 2 for prompt in counts.index}


def test_a_sample_that_is_smaller_than_any_ranking_is_refused(tmp_path):
    rows = [{"prompt": "Q", "responses": list("abcd"), "ranks": [1, 2, 3, 4]}]
    with pytest.raises(UserError, match=r"data\.max_pairs=5 .* smallest has 6"):
        label({"data.max_pairs": 5}, tmp_path, data=rows)


@pytest.mark.parametrize("command", ["evaluate", "train", "sweep", "check"])
def test_edits_alone_test_no_model(edits, tiny_model, tmp_path, command):
    scorer = tiny_model("llama", scorer=True)
    model_first = [scorer] if command == "check" else []
    with pytest.raises(UserError, match="holds only edits"):
        getattr(ordray, command)(*model_first, {"model.name": scorer, "data.path": edits, "output": tmp_path})


def test_edits_alone_are_no_evaluation_set_but_can_be_labelled(votes, edits, head, tmp_path):
    with pytest.raises(UserError, match=r"evaluate\.sets\.edits holds only edits"):
        ordray.train(head | {"data.path": votes, "evaluate.sets": {"edits": edits}, "output": tmp_path / "run"})
    assert label({"data.path": edits}, tmp_path / "labels").label.tolist() == [1] * len(pd.read_parquet(edits))
