import json
import re
import shutil

import pytest
from nodes import PROJECT, Cluster, can_mount
from processes import until

pytestmark = pytest.mark.cluster


def test_the_plain_job_grows_the_cluster_from_zero_and_it_shrinks_after(tmp_path):
    """Scoring asks for a GPU that the head cannot see, and the trials need two more nodes of one CPU."""
    types = {"gpu": ({"CPU": 1, "GPU": 1}, 1), "cpu": ({"CPU": 1}, 2)}
    with Cluster(tmp_path, types, ORDRAY_STORAGE=str(tmp_path)) as cluster:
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


@pytest.mark.skipif(not can_mount(), reason="needs the right to mount a folder in a namespace")
def test_a_job_with_a_working_folder_runs_and_a_node_local_output_is_refused(tmp_path, long_run):
    (hidden := tmp_path / "hidden").mkdir()
    shutil.copytree(PROJECT / "jobs", tmp_path / "project/jobs")
    settings = {key: long_run[key] for key in ("data.path", "oracle.model")} | {"data.max_pairs": 20}
    with Cluster(tmp_path) as cluster:
        cluster.add_node(2, hidden)
        submit = ["ray", "job", "submit", "--working-dir", ".", "--", "python", "jobs/score.py"]
        words = [f"{key}={value}" for key, value in settings.items()]
        job = cluster.command(*submit, *words, "output=scored", cwd=tmp_path / "project")
        assert job.wait() == 0 and (cluster.home / "scored/scores.parquet").exists()
        refused = cluster.ordray("score", settings | {"output": hidden / "out"})
        assert refused.wait() == 2 and "other nodes of the cluster do not see. Set output to s3://" in refused.log()
