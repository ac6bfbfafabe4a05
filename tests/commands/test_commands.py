"""score, label, train and evaluate: in this process and, in the last tests, on a real Ray cluster."""

import itertools
import json
import logging
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import ray.data
import tiny
from processes import until
from scipy.special import expit
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import ordray
from ordray.cli import main
from ordray.cluster import ray_data
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime import private_api
from ordray.cluster.scoring import fill_cache
from ordray.data.messages import turn
from ordray.data.records.record import identify
from ordray.outputs.folder import Folder, with_folders
from ordray.planning.hardware import Hardware
from ordray.runs.inputs import training_inputs
from ordray.runs.run import make_job
from ordray.runs.training_set import held_out_set, training_set


def scores_in(result):
    return pd.read_parquet(f"{result['output']}/scores.parquet")


@pytest.fixture(scope="module")
def scoring(settings, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    config = settings | {"oracle.model": tiny_model("bert", True), "output": folder / "out", "cache": folder / "cache"}
    return config, scores_in(ordray.score(config))


def test_every_pair_is_scored_once_as_plain_transformers_scores_it(scoring):
    (config, scores), rows = scoring, tiny.rows(60)
    name = config["oracle.model"]
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    assert scores.id.is_unique
    for side in "ab":
        texts = [row["prompt"] for row in rows], [row[f"response_{side}"] for row in rows]
        expected = model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits[:, 0].tolist()
        assert scores[f"score_{side}"].tolist() == pytest.approx(expected, abs=1e-5)


def test_truncated_cache_files_are_made_again(scoring, caplog):
    config, scores = scoring
    files = [path for path in config["cache"].rglob("*") if path.is_file()]
    assert {path.relative_to(config["cache"]).parts[0] for path in files} == {"texts", "tokens", "scores"}
    for path in files:
        path.write_bytes(path.read_bytes()[:-20])
    assert scores_in(ordray.score(config)).equals(scores)


@pytest.fixture(scope="module")
def policy(settings, tmp_path_factory):
    """One pair has equal sides, and one has no votes."""
    rows = [row | {"id": index} for index, row in enumerate(tiny.rows(60))]
    rows += [row | {"id": f"same-{index}", "response_b": row["response_a"]} for index, row in enumerate(rows[:30:3])]
    votes = [{"id": row["id"], "rater": "only", "vote": row["label"]} for row in rows[10:]]
    config = settings | {
        "model.kind": "dpo",
        "model.tuning": "lora",
        "train.lr": 1e-2,
        "train.epochs": 4,
        "labels.scale": "3-level",
    }
    config |= {"output": tmp_path_factory.mktemp("policy"), "evaluate.sets": {"all": settings["data.path"]}}
    data = {
        "data": pd.DataFrame(rows).astype({"id": str}).drop(columns="label"),
        "votes": pd.DataFrame(votes).astype({"id": str}),
    }
    return config, data, ordray.train(config, **data)


def test_a_run_learns_and_accounts_for_every_row(policy):
    metrics = policy[2]
    counts = dict(metrics["counts"])
    assert counts["identical"] > 0 and counts["no_label"] == 10 and counts.pop("read") == 190 == sum(counts.values())
    assert metrics["curve"][0]["train_loss"] == pytest.approx(math.log(2), abs=1e-6)
    assert metrics["test"]["accuracy"] > 0.75 and metrics["speed"]["path"].startswith("packed (segments")


def test_a_run_writes_its_steps_and_metrics_for_tensorboard(policy):
    config, _, metrics = policy
    events = EventAccumulator(str(config["output"] / "tensorboard")).Reload()
    for name in ("loss", "lr", "grad_norm", "pairs_per_second", "rewards/chosen", "logps/rejected"):
        assert [each.step for each in events.Scalars(f"train/{name}")] == list(range(1, metrics["speed"]["steps"] + 1))
    curve = [each.value for each in events.Scalars("validation/cross_entropy")]
    assert curve == pytest.approx([point["cross_entropy"] for point in metrics["curve"]])


def test_a_run_with_a_judge_raykar_and_length_control_reports_what_they_learned_and_logs_to_mlflow(settings, tmp_path):
    import mlflow

    rows = [row | {"id": str(index)} for index, row in enumerate(tiny.rows(60))]
    votes = [
        {"id": row["id"], "rater": name, "vote": "BA"[round(row["label"])]} for row in rows for name in ("ann", "llm")
    ]
    more = {"loss.name": "raykar", "loss.length_control": True, "model.tuning": "head", "data.model_raters": ["llm"]}
    more |= {"output": tmp_path / "out", "train.mlflow": (uri := f"file://{tmp_path}/mlflow")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        metrics, client = ordray.train(settings | more, data=rows, votes=votes), mlflow.MlflowClient(uri)
        (logged,) = client.search_runs([client.get_experiment_by_name("ordray").experiment_id])
    assert logged.data.metrics["test/accuracy"] == metrics["test"]["accuracy"] and "train/loss" in logged.data.metrics
    found = pd.read_parquet(tmp_path / "out/predictions.parquet").merge(pd.DataFrame(rows), on="id")
    term = metrics["learned"]["length_weight"] * np.log((1 + found.length_a) / (1 + found.length_b))
    assert found.margin.tolist() == pytest.approx((found.score_a - found.score_b + term).tolist()) and term.any()
    texts = (found[name].tolist() for name in ("prompt", "response_a", "response_b"))
    shares = ordray.load_reward_model(tmp_path / "out").preference(*texts)
    assert shares == pytest.approx(expit(metrics["calibration"] * found.margin).tolist(), abs=1e-4)
    page = (tmp_path / "out/report.html").read_text()
    assert "llm (model-labelled)" in page and "Without length, the scores" in page
    assert "model-labelled" in (tmp_path / "out/model/README.md").read_text()


def test_a_runs_metrics_follow_from_its_predictions(policy):
    config, _, metrics = policy
    rows = pd.read_parquet(config["output"] / "predictions.parquet")
    assert rows.id.is_unique and rows.groupby("group").split.nunique().max() == 1
    test = rows[rows.split == "test"]
    share = expit(test.score_a - test.score_b)
    assert metrics["test"]["pairs"] == len(test)
    assert metrics["test"]["brier"] == pytest.approx(((share - test.target) ** 2).mean())
    assert metrics["test"]["cross_entropy"] == pytest.approx(
        -(test.target * np.log(share) + (1 - test.target) * np.log(1 - share)).mean()
    )
    assert metrics["baselines"]["coin flip"]["cross_entropy"] == pytest.approx(math.log(2))


def test_a_run_leaves_its_files_and_is_not_repeated(policy):
    config, _, metrics = policy
    folder = config["output"]
    assert json.loads((folder / "metrics.json").read_text())["format_version"] == 1
    assert f"{metrics['test']['accuracy']:.4f}" in (folder / "model/README.md").read_text()
    assert f"{metrics['test']['accuracy']:.1%}" in Path(ordray.report(folder)).read_text()
    assert not (folder / "checkpoints").exists()
    (left := folder / "checkpoints/step-000000004").mkdir(parents=True)  # as after a kill just behind metrics.json
    (left / "checkpoint.json").write_text("{}")
    assert ordray.train(folder / "config.yaml", {"train.workers": 2}) == metrics
    assert not (folder / "checkpoints").exists()


def test_the_loaded_model_gives_the_runs_calibrated_probabilities(policy):
    config, data, metrics = policy
    rows = pd.read_parquet(config["output"] / "predictions.parquet").merge(data["data"], on="id")
    found = ordray.load_reward_model(config["output"]).preference(
        *(rows[name].tolist() for name in ("prompt", "response_a", "response_b"))
    )
    assert found == pytest.approx(expit(metrics["calibration"] * rows.margin).tolist(), abs=1e-4)


def test_evaluating_a_finished_run_gives_its_result_on_that_set_and_rewardbench(policy, settings, tmp_path):
    config, _, metrics = policy
    sides = [(row["response_a"], row["response_b"])[:: 1 if row["label"] > 0.5 else -1] for row in tiny.rows(60)]
    subsets = ["llmbar-natural"] * 60 + ["donotanswer"] * 120
    rows = [
        {"id": index, "prompt": row["prompt"], "chosen": chosen, "rejected": rejected, "subset": subset}
        for index, (row, (chosen, rejected), subset) in enumerate(zip(tiny.rows(60), sides, subsets, strict=True))
    ]
    result = ordray.evaluate({"model.name": config["output"], "output": tmp_path}, data=rows)
    tested = pd.read_parquet(tmp_path / "predictions.parquet")
    assert result["test"]["accuracy"] == pytest.approx(metrics["sets"]["all"]["accuracy"])
    assert result["rewardbench"]["total"] == pytest.approx((tested.margin > 0).groupby(tested.subset).mean().mean())
    assert result["rewardbench"]["partial"] and result["calibration"] == metrics["calibration"]


def test_nothing_is_cached_from_a_model_that_changes_during_the_run(settings, tmp_path, monkeypatch):
    def changing_it_first(source, *arguments):
        tiny.save(tmp_path / "oracle", "llama", scorer=True, seed=1)
        return fill_cache(source, *arguments)

    monkeypatch.setattr("ordray.cluster.scoring.fill_cache", changing_it_first)
    config = {"oracle.model": tiny.save(tmp_path / "oracle", "llama", scorer=True), "cache": tmp_path / "cache"}
    with pytest.raises(ordray.RunError, match="changed while ordray was using them"):
        ordray.score(settings | config | {"output": tmp_path / "out"})
    assert not list(tmp_path.glob("cache/scores/*/*"))


def test_an_output_that_began_on_gpus_goes_on_in_bf16_and_old_rounded_scores_are_not_used(scoring, tmp_path):
    config = scoring[0] | {"output": tmp_path / "out", "cache": tmp_path / "cache", "oracle.gpus": 0, "train.gpus": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "has_gpus", True)
        first = scores_in(ordray.score(config, {"train.gpus": 1}))
    (part,) = tmp_path.glob("cache/scores/score-bf16-*/*")
    cached = pq.read_table(part)
    rounded = pa.array([[0.0]] * len(cached), cached["value"].type)
    pq.write_table(pa.table({"key": cached["key"], "value": rounded}), part)  # the first release's columns
    assert scores_in(ordray.score(config)).equals(first) and not first.equals(scoring[1])


def test_a_win_rate_and_a_local_judge_keep_their_outputs_precision_and_answers_are_made_once(
    policy, tiny_model, tmp_path, monkeypatch
):
    precisions, results = [], ray_data.map_on_pool

    def noting_precision(start, items, config):
        precisions.append(config.train.precision)
        return results(start, items, config)

    monkeypatch.setattr(ray_data, "map_on_pool", noting_precision)
    folder = shutil.copytree(policy[0]["output"], tmp_path / "out")
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"precision": "bf16"}))
    asked = {"output": folder, "evaluate.generations": 2, "evaluate.max_new_tokens": 4}
    asked["evaluate.oracle"] = tiny_model("bert", True)
    first, again = (ordray.train(folder / "config.yaml", asked) for _ in range(2))
    assert first == again and precisions == ["bf16"]
    assert ordray.train(folder / "config.yaml", asked | {"evaluate.generations": 1})["generations"]["prompts"] == 1

    judge = {
        "output": tmp_path / "judge",
        "judge.model": tiny_model("llama"),
        "judge.max_requests": 0,
        "judge.samples": 1,
    }
    ordray.judge(judge, data=tiny.rows(1))
    record = tmp_path / "judge/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"precision": "bf16"}))
    ordray.judge(judge | {"judge.max_requests": 2}, data=tiny.rows(1))
    assert precisions == ["bf16"] * 3


def test_a_ranking_trains_as_its_pairs_written_out_with_their_weights(settings, tmp_path):
    rng = np.random.default_rng(0)
    rankings, pairs = [], []
    for index in range(30):
        count, prompt = (4, 2)[index % 2], f"cat {index}"
        texts, ranks = [" ".join(rng.choice(tiny.WORDS, 5)) for _ in range(count)], rng.integers(3, size=count).tolist()
        rankings.append({"prompt": prompt, "responses": texts, "ranks": ranks})
        for a, b in itertools.combinations(range(count), 2):
            label, weight = (1 + np.sign(ranks[b] - ranks[a])) / 2, 1 / math.comb(count, 2)
            pairs.append(
                {"prompt": prompt, "response_a": texts[a], "response_b": texts[b], "label": label, "w": weight}
            )
    config, jobs = ordray.load_config(settings | {"output": tmp_path / "out"}), []
    for rows, columns in ((rankings, {}), (pairs, {"weight": "w"})):
        data = {"data.path": tiny.write(tmp_path / "pairs.jsonl", rows), "data.columns": columns}
        located = with_folders(ordray.load_config(config, data | {"train.precision": "fp32"}), "train")
        prepared = prepare(inputs := training_inputs(located, [located]), resolver_for(inputs))
        trained, held = training_set(prepared, located), held_out_set(prepared, 0)
        jobs.append(make_job(prepared, prepared.resolved(located), trained, held, Folder(located.output), False))
    for name in ("train", "keys", "labels", "weights"):
        np.testing.assert_allclose(getattr(jobs[0], name), getattr(jobs[1], name))
    assert jobs[0].weights.mean() == pytest.approx(1) and jobs[0].weights.max() == pytest.approx(
        6 * jobs[0].weights.min()
    )


def test_a_sources_weight_multiplies_its_loss_and_at_0_only_takes_it_out_of_training(settings, tmp_path):
    chosen = [{"prompt": f"dog {n}", "chosen": "good", "rejected": f"bad {n}"} for n in range(40)]
    sources = {"soft": settings["data.path"], "hard": tiny.write(tmp_path / "hard.jsonl", chosen)}
    config = ordray.load_config(settings | {"data.path": None, "data.sources": sources, "model.tuning": "head"})
    runs = {
        weight: ordray.load_config(config, {"data.sources.hard.weight": weight, "output": tmp_path / str(weight)})
        for weight in (0, 3)
    }
    found = {weight: ordray.train(run) for weight, run in runs.items()}
    held_out = [pd.read_parquet(f"{run.output}/predictions.parquet") for run in runs.values()]
    assert held_out[0][["id", "split", "target"]].equals(held_out[1][["id", "split", "target"]])
    assert [each["sources"]["hard"]["training_pairs"] for each in found.values()] == [0, 24]
    assert found[0]["counts"]["zero_weight"] == 24 and "test of hard" in (tmp_path / "0/report.html").read_text()
    own = held_out[1].query("source == 'hard' and split == 'test'")
    assert found[3]["sources"]["hard"]["cross_entropy"] == pytest.approx(-np.log(expit(own.margin)).mean())

    located = with_folders(ordray.load_config(runs[3], {"train.precision": "fp32"}), "train")
    prepared = prepare(inputs := training_inputs(located, [located]), resolver_for(inputs))
    trained, held = training_set(prepared, located), held_out_set(prepared, 0)
    weights = make_job(prepared, prepared.resolved(located), trained, held, Folder(located.output), False).weights
    is_hard = prepared.inputs.pairs.source[trained.rows] == "hard"
    assert weights[is_hard] == pytest.approx(3 * weights[~is_hard][0])


def test_rated_answers_give_a_curve_on_new_prompts_with_few_pairs(tiny_model, tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = [
        {"prompt": f"cat {n}", "responses": [f"{k} dog" for k in range(20)], "ratings": rng.normal(size=20).tolist()}
        for n in range(20)
    ]
    path = tiny.write(tmp_path / "rated.jsonl", rows)
    config = {"data.path": path, "data.test": 0.4, "model.tuning": "head", "model.head_penalty": "auto"}
    more = {"model.name": tiny_model("llama"), "evaluate.sets": {"own": path}, "output": tmp_path / "run"}
    run = ordray.train(config | more)
    assert main(["evaluate", f"model.name={tmp_path / 'run'}", f"data.path={path}", f"output={tmp_path / 'out'}"]) == 0
    result = json.loads((tmp_path / "out/metrics.json").read_text())
    assert "Best of n" in capsys.readouterr().out and result["counts"]["used"] <= 10 * 120
    assert run["ranked"]["prompts"] == 8 and result["ranked"]["prompts"] == 10

    held_out = set(pd.read_parquet(tmp_path / "run/predictions.parquet").group)
    new = [row for row in rows if f"{identify(([turn('user', row['prompt'])], [], [])).prompt:016x}" in held_out]
    model = ordray.load_reward_model(tmp_path / "run")
    picked = [row["ratings"][np.argmax(model.score([row["prompt"]] * 20, row["responses"]))] for row in new]
    for curve in (result["selection"], run["sets"]["own"]["selection"]):
        assert [point["n"] for point in curve] == [1, 2, 4, 8, 16, 20]
        assert curve[0]["model"]["value"] == pytest.approx(np.mean([row["ratings"] for row in new]))
        assert curve[-1]["model"]["value"] == pytest.approx(np.mean(picked))
    stored = pd.read_parquet(tmp_path / "run/selection.parquet")
    assert stored.groupby("set").size().to_dict() == {"": 8 * 6, "own": 10 * 6}


@pytest.mark.usefixtures("cluster")
def test_ray_gives_the_scores_and_the_training_of_this_process(scoring, policy, tmp_path):
    config, data, alone = policy
    on_ray = ordray.train(config | {"output": tmp_path / "trained", "cache": tmp_path / "cache"}, **data)
    assert on_ray["test"] == pytest.approx(alone["test"], abs=1e-4)
    scored = ordray.score(scoring[0] | {"output": tmp_path / "scored", "cache": tmp_path / "cache"})
    pd.testing.assert_frame_equal(scores_in(scored), scoring[1], atol=1e-5)


@pytest.mark.usefixtures("cluster")
def test_labels_drawn_on_ray_do_not_depend_on_blocks_row_order_or_sides(scoring, tmp_path, monkeypatch, caplog):
    def labels(name, rows):
        config = scoring[0] | {"output": tmp_path / name, "labels.scale": "5-level", "oracle.temperature": 0.5}
        return pd.read_parquet(f"{ordray.label(config, data=rows)['output']}/labels.parquet").set_index("id").label

    caplog.set_level(logging.INFO, "ordray")
    first = labels("first", tiny.rows(60))
    monkeypatch.setattr("ordray.cluster.ray_data._BLOCK_ROWS", 50)
    second = labels("second", tiny.swapped(tiny.rows(60))[::-1])
    shares = expit((scoring[1].score_a - scoring[1].score_b) / 0.5)
    assert first.tolist() == pytest.approx((1 - second[first.index]).tolist())
    assert set(first) <= {0, 0.2, 0.5, 0.8, 1} and (abs(first.to_numpy() - shares) < 0.3).all()
    assert "Scoring" not in caplog.text


@pytest.mark.usefixtures("cluster")
def test_the_callers_ray_data_keeps_its_progress_bars_and_log_level(scoring):
    assert ray.data.DataContext.get_current().enable_progress_bars
    assert logging.getLogger("ray.data").level < logging.CRITICAL


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("more", [{"train.workers": 10_000}, {"train.workers": 512, "train.gpus": 1}])
def test_a_request_that_can_never_fit_fails_at_once(settings, tmp_path, more):
    with pytest.raises(ordray.UserError, match="can never hold"):
        ordray.train(settings | more | {"output": tmp_path})


@pytest.mark.usefixtures("cluster")
def test_ray_still_tells_what_waits_for_a_node():
    waiting = ray.remote(num_cpus=999)(lambda: None).remote()
    assert until(lambda: private_api.scaling().demands, "the demand", 30) == [({"CPU": 999}, 1)]
    ray.cancel(waiting)
