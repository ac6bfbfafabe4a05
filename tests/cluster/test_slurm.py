"""jobs/slurm.sbatch under a real Slurm."""

import contextlib
import subprocess
import sys

import pytest
from processes import Command, results
from slurm import Slurm, is_possible

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not is_possible(), reason="needs root, and Debian's slurm-wlm")]

TWO_NODES = "--nodes=2 --cpus-per-task=1 --time=60"
CLIENT = "import ray, sys; ray.init(sys.argv[1])"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        cluster.start()
        yield cluster


@contextlib.contextmanager
def held_in_training(job, attempt=1):
    """Freeze the workers once they take steps, so that the run cannot end before the block does."""
    job.until(lambda: job.log().count("Training on") == attempt, f"the first step of attempt {attempt}", every=0.05)
    workers = job.family("ray::RayTrainWorker")
    for worker in workers:
        worker.suspend()
    yield workers
    for worker in workers:
        worker.resume()


def test_two_nodes_train_beside_a_failing_job_and_let_no_stranger_in(slurm, long_run, unbroken, tmp_path):
    job = slurm.submit(TWO_NODES, "train", long_run | {"train.workers": 2, "output": tmp_path / "out"})
    with held_in_training(job) as workers:
        assert sorted(worker.environ()["SLURMD_NODENAME"] for worker in workers) == ["node1", "node2"]
        failing = slurm.submit("--nodelist=node1 --cpus-per-task=3 --gpus-per-node=1", "train", {"data.paht": "x"})
        assert failing.wait() == 2 and failing.field("JobState") == "FAILED" and failing.leaves_nothing()
        assert "1 node(s), with 3 CPUs and 1 GPUs" in failing.log() and "data.path" in failing.log()

        ours = workers[0].environ()
        stranger = slurm.env | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}
        words = [sys.executable, "-c", CLIENT, f"127.0.0.1:{ours['RAY_GCS_SERVER_PORT']}"]
        assert "AuthenticationError" in subprocess.run(words, env=stranger, capture_output=True, text=True).stderr
        assert not job.family(ours["RAY_AUTH_TOKEN"]), "a command line, which any user can read, holds the token"
    assert job.wait() == 0 and job.leaves_nothing() and "2 node(s), with 2 CPUs and 0 GPUs" in job.log()
    assert results(tmp_path / "out") == unbroken and "Traceback" not in job.log()


def test_a_job_goes_on_after_its_time_limit_and_after_preemption(slurm, long_run, unbroken, tmp_path):
    settings = long_run | {"train.workers": 2, "train.checkpoint_steps": 1000, "output": tmp_path / "out"}
    job = slurm.submit(TWO_NODES, "train", settings)

    def until_signalled(attempt):
        job.until(lambda: job.log().count("Saving a checkpoint") == attempt, "Slurm's signal")

    with held_in_training(job):
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=6")
        until_signalled(1)
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    with held_in_training(job, attempt=2):
        slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
        until_signalled(2)
    with held_in_training(job, attempt=3):
        slurm("scontrol", "requeue", job.id)  # as preemption does where there is no grace time
        until_signalled(3)
    assert job.wait() == 0 and job.leaves_nothing() and job.field("Restarts") == "3"
    assert job.log().count("Saved a checkpoint") == job.log().count("Resuming after step") == 3
    assert results(tmp_path / "out") == unbroken and "Traceback" not in job.log()


def test_one_node_listens_on_loopback_only_and_a_cancelled_job_stays_cancelled(slurm, long_run, tmp_path):
    job = slurm.submit("--cpus-per-task=2", "train", long_run | {"train.workers": 2, "output": tmp_path / "out"})
    with held_in_training(job) as workers:
        ports = [each for process in job.family("") for each in process.net_connections() if each.status == "LISTEN"]
        assert workers and ports and {port.laddr.ip.removeprefix("::ffff:") for port in ports} == {"127.0.0.1"}
        slurm("scancel", job.id)
    job.wait(60)
    assert job.field("JobState") == "CANCELLED" and "Saved a checkpoint" in job.log() and job.leaves_nothing()


@pytest.mark.parametrize(
    ("options", "nodes"),
    [("--nodes=2 --gpus=4", "2 node(s), with 2 CPUs and 4 GPUs"), ("--ntasks-per-node=2 --gpus-per-task=1", "2 GPUs")],
)
def test_ray_gets_all_gpus_however_they_were_asked_for(slurm, options, nodes):
    job = slurm.submit(options, "inspect", {"data.path": "example"})
    assert job.wait() == 0 and nodes in job.log()


def test_each_rank_of_srun_says_what_to_do_instead(slurm, tmp_path):
    with Command(["srun", "--nodes=2", "ordray", "train", "data.path=example"], tmp_path, slurm.env, tmp_path) as ranks:
        assert ranks.wait() == 2 and ranks.log().count("sbatch jobs/slurm.sbatch") == 2
