import json
import os
import re
import shutil

import pytest
from installs import PROJECT
from nodes import Cluster, can_mount
from processes import until
from transformers import AutoModelForCausalLM, AutoTokenizer

pytestmark = pytest.mark.xdist_group("fixed ports")


@pytest.mark.slow
def test_the_plain_job_grows_the_cluster_from_zero_and_it_shrinks_after(from_cluster_yaml, tmp_path):
    """Scoring asks for a GPU that the head cannot see, and the trials need two more nodes of one CPU."""
    types = {"gpu": ({"CPU": 1, "GPU": 1}, 1), "cpu": ({"CPU": 1}, 2)}
    with Cluster(from_cluster_yaml, tmp_path, types, ORDRAY_STORAGE=str(tmp_path)) as cluster:
        assert cluster.workers() == []
        job = cluster.command("ray", "job", "submit", "jobs/sweep.py")
        assert job.wait() == 0 and "12 trials, 3 at a time" in job.log()
        (summary,) = tmp_path.glob("runs/sweep-*/summary.json")
        assert json.loads(summary.read_text())["trials"] == {"finished": 12, "stopped": 0, "failed": 0}
        assert list(tmp_path.glob("cache/scores/features-bf16-*")), "bf16 is chosen where the cluster can add GPUs"
        events = (cluster.home / "ray/session_latest/logs/events/event_AUTOSCALER.log").read_text()
        added = re.findall(r"Adding (\d) node\(s\) of type (\w+)", events)
        assert added[0] == ("1", "gpu") and sum(int(count) for count, kind in added if kind == "cpu") >= 2
        until(lambda: not cluster.workers(), "the removal of idle nodes", every=3)

        too_large = cluster.ordray("train", {"data.path": "example", "train.workers": 2})
        assert too_large.wait() == 2 and "can never hold more than 1" in too_large.log()


@pytest.mark.cluster
@pytest.mark.skipif(not can_mount(), reason="needs the right to mount a folder in a namespace")
def test_a_job_with_a_working_folder_runs_and_a_node_local_output_is_refused(from_cluster_yaml, tmp_path, long_run):
    (hidden := tmp_path / "hidden").mkdir()
    shutil.copytree(PROJECT / "jobs", tmp_path / "project/jobs")
    settings = {key: long_run[key] for key in ("data.path", "oracle.model")} | {"data.max_pairs": 20}
    with Cluster(from_cluster_yaml, tmp_path) as cluster:
        cluster.add_node(2, hidden)
        submit = ["ray", "job", "submit", "--working-dir", ".", "--", "python", "jobs/score.py"]
        words = [f"{key}={value}" for key, value in settings.items()]
        job = cluster.command(*submit, *words, "output=scored", cwd=tmp_path / "project")
        assert job.wait() == 0 and (cluster.home / "scored/scores.parquet").exists()
        refused = cluster.ordray("score", settings | {"output": hidden / "out"})
        assert refused.wait() == 2 and "other nodes of the cluster do not see. Set output to s3://" in refused.log()


@pytest.mark.slow
@pytest.mark.skipif("ORDRAY_DATA" not in os.environ, reason="set ORDRAY_DATA to the folder of public data sets")
def test_the_papers_first_table_runs_on_real_texts_and_models_and_leaves_its_report(from_cluster_yaml, tmp_path):
    name, data = "HuggingFaceTB/SmolLM2-135M-Instruct", os.environ["ORDRAY_DATA"]
    AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=2).save_pretrained(tmp_path / "model")
    AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path / "model")
    settings = {
        "data.path": f"{data}/hh-harmless/test.jsonl.gz",
        "data.max_pairs": 128,
        "data.validation": 32,
        "data.test": 32,
        "model.name": tmp_path / "model",
        "oracle.model": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "evaluate.sets.rewardbench": f"{{path: {data}/llmbar/llmbar.parquet, max_pairs: 16}}",
        "train.batch_size": 16,
        "train.max_steps": 4,
        "sweep.seeds": 2,
    }
    with Cluster(from_cluster_yaml, tmp_path, ORDRAY_STORAGE=str(tmp_path)) as cluster:
        cluster.add_node(2)
        words = ["python", "jobs/sweep.py", "table1_llama", *(f"{key}={value}" for key, value in settings.items())]
        job = cluster.command("ray", "job", "submit", "--", *words)
        assert job.wait(1200) == 0
    (output,) = tmp_path.glob("runs/sweep-*")
    summary = json.loads((output / "summary.json").read_text())
    assert summary["trials"] == {"finished": 8, "stopped": 0, "failed": 0}
    speeds = [json.loads(path.read_text())["speed"] for path in output.glob("trials/*/metrics.json")]
    assert [(speed["path"].split()[0], speed["padding"]) for speed in speeds] == [("packed", 0)] * 8
    assert f"{summary['best']} is best on validation" in (output / "report.html").read_text()
