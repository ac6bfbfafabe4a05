"""The command under "Next", for every kind of decision: it runs as printed, on the same data and cache.

A tiny model reaches few decisions by itself, so each is forced on a real command's results.
"""

import os
import re
import shlex
import shutil
import typing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from planted_sweeps import Planted

import ordray
from ordray import storage
from ordray.cli import main
from ordray.commands import audit, check, evaluate, score, sweep, train
from ordray.data.reading import read_pairs
from ordray.documents import from_json
from ordray.evaluation import decision as model
from ordray.evaluation.audit.decision import AuditDecision, Gap, Lean
from ordray.evaluation.audit.decision import Outcome as Audited
from ordray.evaluation.exploits.decision import CheckDecision
from ordray.evaluation.exploits.decision import Outcome as Checked
from ordray.evaluation.policies.decision import Choice, Reason
from ordray.evaluation.sweep_decision import LabelsDecision, MoreLabels, SourceAdvice, SourceDecision
from ordray.evaluation.sweep_results import Summary
from ordray.outputs.folder import Folder
from ordray.reporting.next_steps import after_sweep
from ordray.reporting.words.decision import on_labels

AFTER_AUDIT = {
    Audited.BAD_BATCH: "audit",
    Audited.BATCHES_CONTRADICT: "audit",
    Audited.ONE_SIDED_BATCH: "inspect",
    Audited.BATCHES_LEAN_APART: "audit",
    Audited.HEAD_NO_BETTER_THAN_COIN: "sweep",
    Audited.SUSPECTS_LISTED: "sweep",
    Audited.NO_SUSPECTS: "sweep",
    Audited.BIASED_JUDGE: "sweep",
    Audited.BIASED_VOTES: "inspect",
    Audited.DOUBTFUL_RATERS: "sweep",
    Audited.TOO_LITTLE_OVERLAP: "sweep",
    Audited.NO_AGREEMENT: "inspect",
    Audited.FIT_TO_TRAIN_ON: "sweep",
}
WIN_RATE = SimpleNamespace(oracle="an oracle", win_rate=SimpleNamespace(value=0.7))
AFTER_MODEL = [
    (model.NotATest(pairs=3), "evaluate"),
    (model.Loses("length model"), "sweep"),
    (model.NoSignal(), "sweep"),
    (model.NoLead("length model"), "sweep"),
    (model.PolicyWinRate(model.Answers.BETTER, WIN_RATE), "check"),
    (model.Leads(model.Evidence.CLEAR, counts_length_term=False, excess_length_bias=None), "check"),
]
AFTER_CHECK = {
    Checked.EXPLOITABLE: "train",
    Checked.UNSURE: "score",
    Checked.NOTHING_MEASURED: "check",
    Checked.NONE_WINS: "score",
}
AFTER_POLICIES = dict.fromkeys([Reason.RATED_BETTER, Reason.WINS, Reason.NONE_IS_BETTER], "check") | {
    Reason.TOO_FEW_PROMPTS: "check",
    Reason.BASELINE_IS_DEGENERATE: "score",
    Reason.ALL_ARE_DEGENERATE: "check",
}
AFTER_SWEEP = [  # the advice, and what limits a difference that is too small to detect
    (SourceAdvice.JUDGE_BY_CHECK, "seeds", "check"),
    (SourceAdvice.LOWER_WEIGHT, None, "train"),
    (SourceAdvice.LEAVE_OUT, None, "train"),
    (SourceAdvice.KEEP, None, "check"),
    (SourceAdvice.CANNOT_TELL, "data", "check"),
    (SourceAdvice.CANNOT_TELL, "seeds", "sweep"),
    (MoreLabels.HELP, None, "check"),
    (MoreLabels.HARM, None, "audit"),
    (MoreLabels.CANNOT_TELL, "data", "audit"),
    (MoreLabels.CANNOT_TELL, "seeds", "sweep"),
]
HEAD = {"model.tuning": "head", "model.head_penalty": "auto", "model.layers": 1}
FEW = {"check.prompts": 6}
CACHE = "my cache"
FOLLOWED = {}


def test_every_kind_of_decision_has_a_case():
    assert set(AFTER_AUDIT) == set(Audited)
    assert {type(finding) for finding, _ in AFTER_MODEL} == set(typing.get_args(model.Finding))
    assert set(AFTER_CHECK) == set(Checked)
    assert set(AFTER_POLICIES) == set(Reason)
    assert {advice for advice, *_ in AFTER_SWEEP} == {*SourceAdvice, *MoreLabels}


class NeedsRay(Exception):
    """A sweep has read its data, checked its trials and claimed its folder."""


@pytest.fixture(scope="module", autouse=True)
def in_an_awkward_folder(tmp_path_factory):
    def stop(inputs):
        raise NeedsRay

    folder = tmp_path_factory.mktemp("next") / "ann's $work"
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sweep, "place_for_sweep", stop)
        yield


@pytest.fixture(scope="module")
def data(in_an_awkward_folder):
    """Three sources of votes, by relative paths, with a column that must be named and a rater to leave out."""
    sources = {}
    for seed, name in enumerate("abc"):
        votes = [
            {"the ask": row["prompt"], "response_a": row["response_a"], "response_b": row["response_b"]}
            | {"rater": rater, "vote": "AB"[row["label"] < 0.5]}
            for row in tiny.rows(12, seed)
            for rater in ("ann", "bob", "o'neil")
        ]
        sources[name] = tiny.write(Path(f"{name} votes.jsonl"), votes)
    reading = {"data.sources": sources, "data.columns": {"prompt": "the ask"}, "cache": CACHE}
    return reading | {"labels.exclude_raters": ["c/o'neil"]}


@pytest.fixture(scope="module")
def head(data, tiny_model):
    return data | HEAD | {"model.name": tiny_model("llama"), "data.test": 0.3}


@pytest.fixture(scope="module")
def run(head):
    return ordray.train(head | {"output": "my run"})["output"]


def follow(printed, expected):
    """Run a printed command, unless one has run that differs only in its output's number. Returns its config."""
    program, name, *words = shlex.split(printed)
    assert (program, name) == ("ordray", expected)
    shape = re.sub(r"-\d+('?)$", r"\1", printed)
    if shape not in FOLLOWED:
        FOLLOWED[shape] = run_words(name, words)
    return FOLLOWED[shape]


def run_words(name, words):
    """Run a command, a sweep until it needs Ray. Returns the config of its output, if it writes one."""
    if name == "sweep":
        with pytest.raises(NeedsRay):
            main([name, *words])
    else:
        assert main([name, *words, *["check.prompts=6"] * (name == "check")]) == 0
    if name in ("inspect", "report"):
        return None
    outputs = [f"{word.removeprefix('output=')}/config.yaml" for word in words if word.startswith("output=")]
    config = ordray.load_config(outputs[0] if outputs else words[0])
    assert config.cache == os.path.abspath(CACHE) and not Path("runs").exists()
    return config


def assert_reads(config, sources="abc"):
    assert "".join(config.data.sources) == sources and config.data.columns == {"prompt": "the ask"}
    assert config.labels.exclude_raters == ["c/o'neil"] * ("c" in sources)


@pytest.mark.parametrize(("outcome", "expected"), AFTER_AUDIT.items(), ids=str)
def test_after_an_audit(outcome, expected, head, monkeypatch):
    def forced(findings, suspects):
        gap = Gap("longer", 0.2, 0.8) if outcome is Audited.BATCHES_LEAN_APART else None
        return AuditDecision(outcome, Lean("first", 0.9), "a judge", tuple(findings.batches[-1:]), gap)

    monkeypatch.setattr(audit, "decide", forced)
    suspects = 5 if outcome in (Audited.BAD_BATCH, Audited.SUSPECTS_LISTED) else None
    config = follow(ordray.audit(head | {"audit.suspects": suspects, "output": "my audit"})["next"], expected)
    if config:
        assert_reads(config, "ab" if outcome is Audited.BAD_BATCH else "abc")
        assert (config.model.name, config.model.layers) == (head["model.name"], 1)
        assert bool(config.audit.suspects) == (expected == "audit")


@pytest.mark.parametrize(
    ("prompts", "cells", "expected"),
    [(12, {"score_a": 1, "score_b": 0}, "sweep"), (2, {}, "label")],
    ids=["scores that overrule the labels", "too few prompts to split"],
)
def test_after_an_audit_of_data_that_a_plain_sweep_refuses(prompts, cells, expected, tiny_model):
    rows = [row | cells for row in tiny.rows(prompts)]
    settings = {"model.name": tiny_model("llama"), "cache": CACHE, "output": f"odd {prompts}"}
    follow(ordray.audit(settings, data=rows)["next"], expected)


@pytest.mark.parametrize(("finding", "expected"), AFTER_MODEL[1:], ids=lambda value: type(value).__name__)
def test_after_training(finding, expected, head, run, monkeypatch):
    monkeypatch.setattr(train, "decide", lambda metrics: finding)
    config = follow(ordray.train(f"{run}/config.yaml")["next"], expected)
    assert_reads(config)
    if expected == "check":
        assert config.model.name == run
    else:
        assert (config.model.name, config.model.layers, config.data.test) == (head["model.name"], 1, 0.3)


@pytest.mark.parametrize(("finding", "expected"), AFTER_MODEL, ids=lambda value: type(value).__name__)
def test_after_evaluating_a_policy_that_needs_its_reference(finding, expected, data, tiny_model, monkeypatch):
    policy = {"model.name": tiny_model("llama", seed=1), "model.reference": tiny_model("llama"), "loss.beta": 0.5}
    monkeypatch.setattr(evaluate, "decide", lambda metrics: finding)
    config = follow(ordray.evaluate(data | policy | {"output": "my evaluation"})["next"], expected)
    assert_reads(config)
    assert config.model.name == policy["model.name"]
    if expected != "sweep":
        assert (config.model.reference, config.loss.beta) == (policy["model.reference"], 0.5)


def test_after_evaluating_only_trained_prompts(run):
    pairs = read_pairs(ordray.load_config(f"{run}/config.yaml").data)
    held_out = set(storage.read_table(f"{run}/predictions.parquet")["id"].to_pylist())
    rows = [row for row, name in zip(tiny.rows(12), pairs.id, strict=False) if name not in held_out]
    result = ordray.evaluate({"model.name": run, "evaluate.trained_on": "keep", "output": "my fit"}, data=rows)
    assert "trained on all these prompts" in result["decision"]
    follow(result["next"], "report")


@pytest.mark.parametrize(("outcome", "expected"), AFTER_CHECK.items(), ids=str)
def test_after_a_check_with_an_oracle_in_its_config(outcome, expected, data, run, tiny_model, monkeypatch):
    monkeypatch.setattr(check, "decide", lambda edits: CheckDecision(outcome, ["repeat"]))
    settings = data | FEW | {"oracle.model": tiny_model("gpt2", True), "data.max_length": 64, "output": "my check"}
    config = follow(ordray.check(run, settings)["next"], expected)
    assert run == (config.oracle.model if expected == "score" else config.model.name)
    assert config.data.max_length is None and set("abc") <= config.data.sources.keys()


def test_after_a_check_of_a_model_that_score_cannot_name(data, tiny_model, monkeypatch):
    monkeypatch.setattr(check, "decide", lambda edits: CheckDecision(Checked.NONE_WINS, []))
    settings = data | FEW | {"model.reference": tiny_model("llama"), "output": "policy's check"}
    follow(ordray.check(tiny_model("llama", seed=1), settings)["next"], "report")


@pytest.mark.parametrize(("reason", "expected"), AFTER_POLICIES.items(), ids=str)
def test_after_comparing_policies_with_a_model_that_is_named_as_a_shipped_sweep(reason, expected, run, monkeypatch):
    shutil.copytree(run, "dpo", dirs_exist_ok=True)
    rows = [
        {"model": side, "prompt": row["prompt"], "response": row[f"response_{side}"]}
        for row in tiny.rows(12, seed=9)[::3]
        for side in "ab"
    ]
    monkeypatch.setattr(score, "choose", lambda policies, baseline: Choice(reason, keep="b"))
    result = ordray.score({"oracle.model": "dpo", "cache": CACHE, "output": "my policies"}, data=rows)
    config = follow(result["next"], expected)
    assert config.data.path == ordray.load_config("my policies/config.yaml").data.path


def test_after_a_comparison_of_runs_that_were_moved(run):
    moved = shutil.copytree(run, "elsewhere/lr=1")
    config = follow(ordray.compare(moved, run)["next"], "check")
    assert_reads(config)
    assert config.model.name == os.path.abspath(moved) and config.output == os.path.abspath(f"{moved}-check")


@pytest.fixture(scope="module")
def swept(head, run):
    """The config of the winning trial of a sweep, whose folder has the run's model."""
    arms = {"plain": {}, "with": {"data.sources.c.weight": 2, "loss.center": 0.5}}
    with pytest.raises(NeedsRay):
        ordray.sweep(head | {"sweep": {"arms": arms, "seeds": [3, 7]}, "output": "my sweep"})
    shutil.copytree(f"{run}/model", "my sweep/model")
    return ordray.load_config("my sweep/config.yaml", arms["with"] | {"seed": 3})


def planted(folder, skills, seeds):
    arms = {name: {"labels.scale": name} for name in ("binary", "soft")}
    sweep = Planted(folder, {"arms": arms, "seeds": seeds}, lambda trial: skills[trial.arm][trial.seed])
    return from_json(Summary, sweep.run().finish())


@pytest.fixture(scope="module")
def close_call(tmp_path_factory):
    """Two good arms, whose order depends on the seed."""
    return planted(tmp_path_factory.mktemp("planted"), {"binary": [9, 3, 9, 3], "soft": [3, 9, 3, 9]}, seeds=4)


@pytest.mark.parametrize(("advice", "limit", "expected"), AFTER_SWEEP, ids=str)
def test_after_a_sweep_on_the_labels(advice, limit, expected, swept, close_call, monkeypatch):
    step = replace(close_call.differences()["soft"], limited_by=limit)
    answer = LabelsDecision(advice, SimpleNamespace(shares={"half": 0.5, "all": 1}, last_step=step))
    if advice in list(SourceAdvice):
        answer = SourceDecision(advice, SimpleNamespace(source="c", weight=0.5, others=step))
    monkeypatch.setattr(after_sweep, "decide_on_labels", lambda summary: answer)
    printed = after_sweep.to_settle(close_call, swept, read_pairs(swept.data)) or on_labels(answer, swept).next
    config = follow(printed, expected)
    assert_reads(config, "ab" if advice is SourceAdvice.LEAVE_OUT else "abc")
    if expected == "train":
        assert (config.seed, config.loss.center) == (3, 0.5), "the winning trial's settings"
    if advice is SourceAdvice.LOWER_WEIGHT:
        assert config.data.sources["c"].weight == 0.5
    if expected == "sweep":
        assert (config.output, config.sweep.seeds) == (swept.output, [3, 7, 8, 9, 10])


def test_a_sweep_that_asks_for_more_seeds_gets_them_in_its_folder(swept, close_call, tmp_path):
    one_seed = planted(tmp_path / "one", {"binary": [1], "soft": [2]}, seeds=1)
    clear = planted(tmp_path / "clear", {"binary": [0.7] * 4, "soft": [3] * 4}, seeds=4)
    assert "more seeds would help most" in close_call.decision and "raise sweep.seeds to 5" in one_seed.decision
    for summary in (close_call, one_seed):
        assert follow(after_sweep.to_settle(summary, swept, None), "sweep").output == swept.output
    assert after_sweep.to_settle(clear, swept, None) is None


def test_a_next_output_is_unused_and_on_the_same_storage(tmp_path, monkeypatch):
    for name in ("run", "run-check", "run-check-2"):
        (tmp_path / name).mkdir()
    assert Folder(f"{tmp_path}/run").unused_beside("check") == f"{tmp_path}/run-check-3"
    monkeypatch.setattr(storage, "exists", lambda path: False)
    assert Folder("s3://bucket/run").unused_beside("check") == "s3://bucket/run-check"
    assert Folder("s3://bucket").unused_beside("check") == "s3://bucket/check"
