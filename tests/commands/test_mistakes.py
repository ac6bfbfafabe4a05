"""A user's mistake: status 2 and one plain message, before Ray starts, with nothing lost."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import tiny

import ordray
from ordray import storage
from ordray.cli import main
from ordray.outputs.folder import Folder
from ordray.outputs.lock import locked


@pytest.fixture(autouse=True)
def no_cluster_is_started(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    yield
    assert not ray.is_initialized()


@pytest.fixture
def refusal(settings, tmp_path, capsys):
    def run(command, *words):
        base = [f"{key}={value}" for key, value in settings.items() if key != "train.lr"]
        assert main([command, *base, f"output={tmp_path}/out", *words]) == 2
        out, err = capsys.readouterr()
        assert not out and "Traceback" not in err and err.splitlines()[-1].startswith("ordray: ")
        return err.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        ("train", ["data.path=missing.jsonl"], "missing.jsonl"),
        ("train", ["data.columns.prompt=question"], "question"),
        ("train", ["train.learning_rate=1"], "Unknown key train.learning_rate"),
        ("train", ["lr=1"], "Did you mean train.lr?"),
        ("train", ["train.batch_size=0"], "train.batch_size cannot be '0'"),
        ("train", ["model.name=nobody/nothing"], "model.name: cannot load nobody/nothing"),
        ("train", ["data.test=0.99"], "The train split is empty"),
        ("train", ["model.kind=dpo", "model.tuning=head"], "no head to tune"),
        ("train", ["loss.name=rao-kupper", "labels.scale=5-level"], "labels.scale=3-level"),
        ("train", ["labels.aggregate=dawid-skene"], "rater"),
        ("train", ["labels.tied_ratio=0.5", "labels.scale=binary"], "three levels"),
        ("train", ["labels.source=votes"], "Set data.votes"),
        ("train", ["labels.scale=[0.4,0.6]"], "has no unbiased label"),
        ("train", ["labels.tied_ratio=0.5"], "labels.tied_ratio"),
        ("train", ["pairs.csv"], "write data.path=pairs.csv"),
        ("score", [], "Set oracle.model"),
        ("evaluate", [], "gives no score"),
        ("sweep", ["sweep.arms.other.data.test=0.3"], "In the arm other: data.test must be the same"),
        ("sweep", ["sweep.space.seed=[0,1]"], "seed must be the same"),
        ("sweep", ["sweep.space.train.lrr=[1,2]"], "Did you mean train.lr?"),
        ("sweep", ["sweep.space.train.lr={uniform: [0.1, 1]}"], "random or optuna"),
        ("sweep", ["sweep.space.loss=[{name: hinge}]"], "loss is not a single setting"),
        ("train", ["train.workers=2", "train.gpus=0.5"], "cannot share a GPU"),
        ("train", ["cluster.address=http://127.0.0.1:1"], "ray job submit"),
        ("sweep", ["sweep.seeds=1000000000"], "the limit is 20,000"),
    ],
)
def test_a_mistake_is_named(refusal, command, words, message):
    assert message in refusal(command, *words)


def test_a_label_outside_0_to_1_is_named_by_file_and_line(refusal, tmp_path):
    rows = tiny.rows(5)
    rows[3]["label"] = 1.5
    message = refusal("train", f"data.path={tiny.write(tmp_path / 'bad.jsonl', rows)}")
    assert "bad.jsonl" in message and "line 4" in message and "1.5" in message


def test_an_output_with_the_results_of_other_settings_or_data_is_left_alone(refusal, settings, tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    ordray.label({key: value for key, value in settings.items() if key != "train.lr"}, {"output": tmp_path / "out"})
    before = files()
    assert "seed: 0 there, 1 here" in refusal("train", "seed=1")
    assert "the content of data.path" in refusal(
        "label", f"data.path={tiny.write(tmp_path / 'new.jsonl', tiny.rows(9))}"
    )
    assert files() == before


def test_files_that_ordray_did_not_write_are_not_overwritten(refusal, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/config.yaml").write_text("mine")
    assert "would write over" in refusal("train")
    assert (tmp_path / "out/config.yaml").read_text() == "mine"


def test_two_jobs_cannot_write_to_one_output(refusal, tmp_path):
    with locked(Folder(str(tmp_path / "out"))):
        assert "Another job" in refusal("train")


def test_a_later_format_is_refused(refusal, settings, tmp_path):
    ordray.label(settings, {"output": tmp_path / "out"})
    (tmp_path / "out/run.json").write_text(json.dumps({"format_version": 99, "command": "label"}))
    assert "Upgrade ordray" in refusal("label")


def test_a_later_format_of_config_or_table_is_refused(refusal, tmp_path):
    (tmp_path / "later.yaml").write_text("format_version: 2")
    assert "later.yaml was written by a later ordray" in refusal("label", str(tmp_path / "later.yaml"))
    pq.write_table(pa.table({"id": [1]}, metadata={"format_version": "2"}), tmp_path / "later.parquet")
    with pytest.raises(ordray.UserError, match="Upgrade ordray"):
        storage.read_table(str(tmp_path / "later.parquet"))


def test_a_model_with_its_own_code_is_not_run_unless_asked(refusal, tmp_path):
    (tmp_path / "custom").mkdir()
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}
    (tmp_path / "custom/config.json").write_text(json.dumps(config))
    (tmp_path / "custom/code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "set trust_remote_code=true" in refusal("train", f"model.name={tmp_path}/custom")
    assert not (tmp_path / "ran").exists()


def test_help_imports_nothing_heavy_and_each_command_has_an_example(capsys):
    program = "import sys, ordray.cli; print(sorted({'torch', 'ray', 'pyarrow', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
    for command in ("demo", "inspect", "score", "label", "train", "evaluate", "sweep", "report", "simulate"):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        assert f"example:\n  ordray {command} " in capsys.readouterr().out
