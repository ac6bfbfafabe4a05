"""Sweeps on a real Ray cluster."""

import json
import logging
import math
import shlex
from pathlib import Path

import pandas as pd
import pytest
import tiny
from dashboards import OptunaDashboard, hparams_table, params
from ray.tune import ExperimentAnalysis
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ordray
from ordray.cli import main
from ordray.commands import sweep as stage

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]

ARMS = {"binary": {"labels.scale": "binary"}, "soft": {"labels.scale": "soft"}}
METRIC = "validation.calibrated_cross_entropy"


def trials_in(summary):
    return pd.read_csv(f"{summary['output']}/trials.csv")


def without_export(config):
    return stage.sweep(ordray.load_config(config), export=False)


def check_dashboards(output):
    """Each finished trial is in TensorBoard's HParams tab and in Tune's analysis, and its setting in Optuna's study."""
    trials = pd.read_csv(f"{output}/trials.csv")
    finished = trials[trials.status == "finished"]
    hparams = hparams_table(f"{output}/tune")
    analysis = ExperimentAnalysis(f"{output}/tune/trials").dataframe().set_index("config/name")
    assert sorted(analysis.index) == sorted(hparams) == sorted(trials.trial)
    for trial in finished.to_dict("records"):
        expected = pytest.approx((trial["arm"], trial["train.lr"], trial["test.cross_entropy"]))
        row = hparams[trial["trial"]]
        assert (row["arm"], row["train.lr"], row["test/cross_entropy"]) == expected
        assert tuple(analysis.loc[trial["trial"], ["config/arm", "config/train.lr", "test/cross_entropy"]]) == expected
    studies = OptunaDashboard(output).studies()
    assert set(studies) == set(trials.arm)
    for arm, rows in finished.groupby("arm"):
        settings = rows.groupby(rows.trial.str[-6:])  # a name ends in its setting's hash
        means = settings[METRIC].mean()[settings.size() == settings.size().max()]
        (best,) = studies[arm]["best_trials"]
        assert best["values"] == pytest.approx([means.min()])
        assert float(params(best)["train.lr"]) == settings["train.lr"].first()[means.idxmin()]


@pytest.fixture(scope="module")
def base(settings, tiny_model):
    unset = {"train.lr": "auto", "train.batch_size": 8}
    return (
        settings
        | unset
        | {"model.tuning": "head", "oracle.model": tiny_model("llama", True), "evaluate.against": "oracle"}
    )


@pytest.fixture(scope="module")
def swept(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    space = {"train.lr": {"grid": [1e-3, 3e-2]}, "oracle.temperature": {"grid": [0.1, 1]}}
    sweep = {"arms": ARMS, "space": space, "seeds": 2, "mlflow": f"sqlite:///{folder}/mlflow.db"}
    config = base | {"output": folder / "é/out", "sweep": sweep}
    summary = ordray.sweep(config)
    return config, summary, trials_in(summary)


def test_with_splits_that_vary_each_seed_chooses_on_its_own_validation(swept):
    _, summary, trials = swept
    assert len(trials) == 16 and set(trials.status) == {"finished"}
    chosen = trials.loc[trials.groupby(["arm", "seed"])[METRIC].idxmin()]
    assert set(chosen.trial) == set(trials[trials.chosen].trial)
    assert summary["best"] == chosen.groupby("arm")[METRIC].mean().idxmin()
    for arm in summary["arms"]:
        values, result = chosen[chosen.arm == arm["name"]]["test.cross_entropy"], arm["test"]["cross_entropy"]
        assert (result["mean"], result["std"]) == pytest.approx((values.mean(), values.std()))
        assert result["low"] < result["mean"] < result["high"] and arm["seeds"] == [0, 1]


def test_all_trials_of_a_seed_are_judged_on_the_same_pairs_and_targets(swept):
    config, _, trials = swept
    columns = ["id", "split", "target"]
    tables = {
        row.trial: pd.read_parquet(config["output"] / f"trials/{row.trial}/predictions.parquet")
        for row in trials.itertuples()
    }
    targets = trials.assign(text=[tables[name][columns].to_csv() for name in trials.trial])
    assert targets.groupby("seed").text.nunique().tolist() == [1, 1] and targets.text.nunique() == 2
    assert trials["test.cross_entropy"].is_unique


def test_the_model_is_the_best_arms_at_the_first_seed_and_no_other_is_kept(swept, tmp_path):
    config, summary, trials = swept
    winner = trials[trials.chosen & (trials.arm == summary["best"]) & (trials.seed == 0)].trial.item()
    predicted = pd.read_parquet(config["output"] / f"trials/{winner}/predictions.parquet")
    labelled = ordray.label({"data.path": config["data.path"], "output": tmp_path})
    rows = predicted.merge(pd.read_parquet(f"{labelled['output']}/labels.parquet"), on="id")
    model = ordray.load_reward_model(config["output"])
    assert len(rows) == len(predicted) and rows.score_a.std() > 1e-3
    for side in "ab":
        scores = model.score(list(rows.prompt), list(rows[f"response_{side}"]))
        assert scores == pytest.approx(list(rows[f"score_{side}"]), abs=1e-5)
    assert list(config["output"].rglob("*.safetensors")) == [config["output"] / "model/model.safetensors"]
    assert f"{summary['best']} is best on validation" in (config["output"] / "report.html").read_text()


def test_the_dashboards_hold_each_trial_with_its_settings(swept):
    import mlflow

    config, _, trials = swept
    trial = trials.iloc[5]
    (folder,) = config["output"].glob(f"tune/*/{trial.trial}")
    events = EventAccumulator(str(folder)).Reload()
    curve = json.loads((config["output"] / f"trials/{trial.trial}/metrics.json").read_text())["curve"]
    assert [event.step for event in events.Scalars("cross_entropy")] == [point["step"] for point in curve]
    assert not {"pid", "done", "time_this_iter_s"} & set(events.Tags()["scalars"])
    check_dashboards(config["output"])
    client = mlflow.MlflowClient(config["sweep"]["mlflow"])
    runs = {
        run.info.run_name: run.data for run in client.search_runs([client.get_experiment_by_name("out").experiment_id])
    }
    assert set(runs) == set(trials.trial) and runs[trial.trial].params["labels.scale"] == trial.arm
    assert runs[trial.trial].metrics["test/cross_entropy"] == pytest.approx(trial["test.cross_entropy"])


def test_a_second_sweep_scores_nothing_and_runs_only_what_is_new_and_a_failed_arm_is_listed(swept, capsys):
    config = swept[0]
    stamps = {path: path.stat().st_mtime_ns for path in config["output"].glob("trials/*/metrics.json")}
    words = ["sweep.seeds=3", "sweep.mlflow=null", "sweep.arms.wild.train.weight_decay=1e30"]
    assert main(["sweep", str(config["output"] / "config.yaml"), *words]) == 1
    out, err = capsys.readouterr()
    summary = json.loads((config["output"] / "summary.json").read_text())
    assert "Scoring" not in err and err.count("texts are in the cache") == 2
    assert [(arm["name"], arm["seeds"]) for arm in summary["arms"]] == [("binary", [0, 1, 2]), ("soft", [0, 1, 2])]
    assert (
        len(summary["failures"]) == 12
        and "Failed: wild_lr=0.001" in out
        and "at step" in summary["failures"][0]["cause"]
    )
    assert sum(path.stat().st_mtime_ns != stamp for path, stamp in stamps.items()) <= 1  # a new winner is exported
    check_dashboards(config["output"])


def test_a_race_takes_more_seeds_after_a_kill_that_left_tune_half_a_snapshot(base, tmp_path):
    sweep = {"search": "race", "arms": ARMS, "space": {"train.lr": [1e-5, 1e-3, 3e-3, 1e-2, 3e-2]}, "seeds": 2}
    config = base | {"output": tmp_path, "sweep": sweep}
    assert without_export(config)["trials"]["finished"] == 2 * (5 + 3)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/*/metrics.json")}
    (snapshot,) = tmp_path.glob("tune/trials/experiment_state*")
    snapshot.write_text(snapshot.read_text()[:1000])

    summary = without_export(config | {"sweep": sweep | {"seeds": 4}})
    assert summary["finished"] and [arm["seeds"] for arm in summary["arms"]] == [[0, 1, 2, 3]] * 2
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
    trials = trials_in(summary)
    for _, rows in trials.groupby("arm"):
        table = rows.pivot(index="train.lr", columns="seed", values=METRIC)
        assert set(table[1].dropna().index) == set(table[0].nsmallest(3).index)
        assert set(table[3].dropna().index) == set(table[[0, 1]].dropna().mean(axis=1).nsmallest(2).index)
    splits = {pd.read_parquet(path).split.to_json() for path in tmp_path.glob("trials/*/predictions.parquet")}
    assert len(splits) == 1
    check_dashboards(tmp_path)


def test_the_same_sweep_from_python_again_repeats_nothing(base, tmp_path, caplog):
    sweep = {"arms": {"hot": {"oracle.temperature": 1e-5}}, "space": {"train.lr": {"grid": [1e-3, 3e-2]}}, "seeds": 1}
    first = without_export(base | {"output": tmp_path, "sweep": sweep})
    caplog.set_level(logging.INFO, "ordray")
    typed = ["sweep.space.train.lr=[1e-3, 3e-2]", "sweep.arms.hot.oracle.temperature=1e-5"]
    for config in (base | {"output": tmp_path, "sweep": sweep}, ordray.load_config(tmp_path / "config.yaml", typed)):
        assert without_export(config) == first
    assert caplog.text.count("Every trial is finished already") == 2


def test_an_arm_cannot_change_its_meaning(swept):
    with pytest.raises(ordray.UserError, match="the arm soft"):
        ordray.sweep(swept[0], {"sweep.arms.soft.labels.scale": "5-level"})


def test_trials_on_two_zero_workers_are_the_same_and_are_followed_and_read_alike(swept, base, tmp_path, caplog):
    output = tmp_path / "é"
    seen = []

    def look(record):
        """Note the folder's state whenever the log gives the leaders."""
        if record.getMessage().startswith("Leading"):
            seen.append((record.getMessage(), json.loads((output / "summary.json").read_text())))
        return True

    caplog.set_level(logging.INFO, "ordray")
    caplog.handler.addFilter(look)
    sweep = {"arms": ARMS, "space": {"train.lr": [1e-3], "oracle.temperature": [1]}, "seeds": [1]}
    summary = without_export(base | {"output": output, "train.workers": 2, "train.zero_stage": 2, "sweep": sweep})
    caplog.handler.removeFilter(look)

    line, running = seen[0]
    assert "under Ray Train" in caplog.text and "lr=0.001" in line and running["arms"][0]["name"] in line
    assert not running["finished"] and running["trials"]["finished"] == 1 and "test" not in running["arms"][0]
    assert summary["finished"] and summary["best"] in (output / "report.html").read_text()
    check_dashboards(output)
    for _, trial in trials_in(summary).drop(columns=["seconds", "chosen"]).iterrows():
        expected = swept[2].set_index("trial", drop=False).loc[trial.trial, trial.index]
        assert trial.dropna().to_dict() == pytest.approx(expected.dropna().to_dict(), abs=1e-4)


def test_only_ties_collapse_to_ln_2_and_no_ties_to_drop_are_both_warned_of(base, tmp_path):
    ties = {"labels.scale": "3-level", "labels.rounding": "nearest", "oracle.temperature": 1e6}
    arms = {"ties": ties, "none": {"labels.drop_ties": True}, "usual": {}}
    ties, none, usual = without_export(base | {"output": tmp_path, "sweep": {"arms": arms, "seeds": 1}})["arms"]
    assert ties["test"]["cross_entropy"]["mean"] == pytest.approx(math.log(2)) and "collapse" in ties["warnings"][0]
    assert "left out no pair" in none["warnings"][0] and not usual["warnings"]


def test_the_readmes_commands_run_shrunk(tiny_model, tmp_path, monkeypatch, capsys):
    project = Path(__file__).parents[2]
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(tiny.rows(30)).to_csv("pairs.csv", index=False)
    tiny.write(tmp_path / "samples.jsonl", [{"prompt": "the cat", "responses": ["sat", "ran"]}])
    lines = (project / "README.md").read_text().splitlines()
    audit, sweep, check, score, serve = (
        line.split()[1:] for line in lines if line.startswith("ordray ") and "runs/" in line
    )
    shrunk = [f"model.name={tiny_model('bert')}", "sweep.seeds=1"]
    assert main(audit) == main(sweep + shrunk) == main(check) == main(score) == 0
    assert len(pd.read_parquet("runs/scored/responses.parquet")) == 2 and ordray.load_reward_model(serve[1])
    assert "is best on validation" in capsys.readouterr().out
    assert Path("runs/mine/report.html").exists() and Path("runs/mine/model/model.safetensors").exists()

    more_seeds = shlex.split(json.loads(Path("runs/mine/summary.json").read_text())["next"])
    assert main(more_seeds[1:]) == 0 and "Scoring" not in capsys.readouterr().err
    assert json.loads(Path("runs/mine/summary.json").read_text())["trials"]["finished"] == 2 * 5


@pytest.mark.slow
def test_the_joint_search_runs_shrunk_and_stops_poor_trials(base, tmp_path, caplog):
    others = tiny.write(tmp_path / "other.jsonl", tiny.rows(20, seed=1))
    shrunk = base | {"train.workers": 1, "sweep.launcher": "auto", "evaluate.sets": {"others": others}}
    shrunk |= {"sweep.seeds": 2, "sweep.samples": 8, "sweep.early_stopping": True, "output": tmp_path}
    shrunk |= {
        "sweep.space.train.lr": {"loguniform": [1e-4, 1e-1]},
        "sweep.space.oracle.temperature": {"loguniform": [0.5, 2]},
    }
    config = ordray.load_config(
        Path(__file__).parents[2] / "tune_spaces/joint.yaml", shrunk | {"oracle.temperature": 1}
    )
    summary = ordray.sweep(config)
    trials = trials_in(summary)
    assert len(trials) == 16 and set(trials.status) == {"finished", "stopped"}
    assert (
        trials[trials.status == "stopped"][METRIC].isna().all()
        and trials.groupby("seed").training_pairs.nunique().max() == 1
    )
    means = trials.groupby("train.lr")[METRIC].agg(lambda values: values.mean(skipna=False))
    assert summary["arms"][0]["settings"]["train.lr"] == pytest.approx(means.idxmin())
    for trial in trials[trials.status == "finished"].to_dict("records"):
        ties = json.loads((tmp_path / f"trials/{trial['trial']}/metrics.json").read_text())["training"]["ties"]
        assert ties == pytest.approx(trial["labels.tied_ratio"], abs=0.51 / trial["training_pairs"])
    caplog.set_level(logging.INFO, "ordray")
    assert ordray.sweep(config) == summary and "Every trial is finished already" in caplog.text


def test_arms_may_weigh_a_mixtures_sources(settings, tmp_path):
    flipped = [row | {"prompt": f"{row['prompt']} too", "label": 1 - row["label"]} for row in tiny.rows(60)]
    sources = {"right": settings["data.path"], "wrong": tiny.write(tmp_path / "wrong.jsonl", flipped)}
    arms = {name: {f"data.sources.{other}.weight": 0} for name, other in zip(sources, reversed(sources), strict=True)}
    own = {"data.path": None, "data.sources": sources, "model.tuning": "head", "train.lr": "auto", "output": tmp_path}
    summary = without_export(settings | own | {"sweep": {"arms": arms, "seeds": 2}})
    for arm in summary["arms"]:
        accuracy = {name: each["accuracy"]["mean"] for name, each in arm["sources"].items()}
        assert accuracy[arm["name"]] > 0.5 > min(accuracy.values())
    assert "On the test pairs of wrong" in (tmp_path / "report.html").read_text()
