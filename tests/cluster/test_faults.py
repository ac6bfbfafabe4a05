"""After each fault: the metrics of an unbroken run, and no process left."""

import glob
import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import hosts
import pytest
from nodes import can_mount
from processes import Command, ordray, results

from ordray import api

pytestmark = pytest.mark.cluster


def found(folder, pattern):
    """Unlike Path.glob, this is not upset by a folder that is deleted meanwhile."""
    return [Path(path) for path in glob.glob(f"{folder}/{pattern}", recursive=True)]


def checkpoints(folder):
    return sorted(int(path.parent.name[5:]) for path in found(folder, "**/checkpoints/step-*/checkpoint.json"))


@pytest.fixture(scope="module")
def two_workers(long_run):
    return long_run | {"train.workers": 2}


def test_a_killed_scoring_actor_and_a_killed_training_worker_are_replaced(two_workers, unbroken, tmp_path):
    out, cache = tmp_path / "out", tmp_path / "cache"
    with ordray("train", two_workers | {"output": out, "cache": cache}, tmp_path) as run:
        (actor,) = run.until(lambda: run.family("ray::MapWorker"), "the actor's start")
        run.until(lambda: list(cache.glob("scores/*/*.parquet")), "the first scores", every=0.01)
        actor.kill()
        before = len(list(cache.glob("scores/*/*.parquet")))
        run.until(lambda: checkpoints(out), "a checkpoint")
        run.family("ray::RayTrainWorker")[-1].kill()
        assert run.wait() == 0 and run.leaves_nothing()
    assert before < len(list(cache.glob("scores/*/*.parquet"))) and "Resuming after step" in run.log()
    assert results(out) == unbroken


@pytest.mark.slow
def test_the_same_command_continues_after_a_killed_driver_ctrl_c_and_a_kill_during_a_checkpoint(
    two_workers, unbroken, tmp_path
):
    out, cache = tmp_path / "out", tmp_path / "cache"
    settings = two_workers | {"output": out, "cache": cache}
    with ordray("train", settings, tmp_path) as run:
        run.until(lambda: list(cache.glob("scores/*/*.parquet")), "the first scores", every=0.01)
        run.process.kill()
        assert run.leaves_nothing(30)
    with ordray("train", settings, tmp_path) as run:
        run.until(lambda: "Training on" in run.log(), "the first step", every=0.01)
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.wait(60) == 130 and run.leaves_nothing()
    assert f"Saved a checkpoint after step {checkpoints(out)[-1]}" in run.log()
    done, _, total = run.log().partition("Scoring ")[2].split()[:3]
    assert done != total and "Traceback" not in run.log(), "scores made before the kill are kept"

    def half_written():
        return [path for path in found(out, "checkpoints/step-*") if not (path / "checkpoint.json").exists()]

    last = checkpoints(out)[-1]
    with ordray("train", settings, tmp_path) as run:
        run.until(lambda: checkpoints(out)[-1:] > [last + 10], "more checkpoints")
        workers = run.family("ray::RayTrainWorker")
        while True:  # freeze the workers, until they are caught in the act
            run.until(half_written, "the start of a checkpoint", every=0.001)
            for worker in workers:
                worker.suspend()
            if any(int(path.name[5:]) > checkpoints(out)[-1] for path in half_written()):
                break
            for worker in workers:
                worker.resume()
        run.process.kill()
        for worker in workers:
            worker.kill()
        assert run.leaves_nothing(30)
    last = checkpoints(out)[-1]
    with ordray("train", settings, tmp_path) as run:
        assert run.wait() == 0 and run.leaves_nothing()
    assert f"Resuming after step {last}" in run.log() and results(out) == unbroken


def test_a_lone_process_starts_no_other_and_resumes_after_a_kill(long_run, unbroken, tmp_path):
    with ordray("train", long_run | {"output": tmp_path / "out"}, tmp_path) as run:
        run.until(lambda: checkpoints(tmp_path / "out"), "a checkpoint", every=0.02)
        assert len(run.family()) == 1
        run.process.kill()
    with ordray("train", long_run | {"output": tmp_path / "out"}, tmp_path) as run:
        assert run.wait() == 0 and run.leaves_nothing()
    assert all(line.startswith("[") for line in run.err.read_text().splitlines()), "only ordray's own progress is shown"
    assert "Next: ordray " in run.out.read_text().splitlines()[1], "nothing comes before the decision"
    assert "Resuming after step" in run.log() and results(tmp_path / "out") == unbroken


def test_sigterm_during_scoring_ends_the_command_as_ctrl_c_does(long_run, tmp_path):
    cache = tmp_path / "cache"
    with ordray("train", long_run | {"output": tmp_path / "out", "cache": cache}, tmp_path) as run:
        run.until(lambda: list(cache.glob("scores/*/*.parquet")), "the first scores", every=0.01)
        run.process.terminate()
        assert run.wait(60) == 130 and run.leaves_nothing()
    assert "The same command continues" in run.log() and "Traceback" not in run.log()


@pytest.mark.slow
def test_a_trial_that_makes_progress_may_be_killed_more_often_than_cluster_retries(long_run, unbroken, tmp_path):
    out = tmp_path / "out"
    with ordray("sweep", long_run | {"output": out, "sweep.seeds": 1, "cluster.retries": 1}, tmp_path) as sweep:
        for _ in range(2):
            before = checkpoints(out)[-1:]
            sweep.until(lambda before=before: checkpoints(out)[-1:] > before, "a new checkpoint", every=0.02)
            sweep.family("ray::ImplicitFunc")[0].kill()
            time.sleep(0.5)
        assert sweep.wait() == 0 and sweep.log().count("again: ") == 2
    assert results(next(out.glob("trials/default*"))) == unbroken


@pytest.mark.skipif(not hosts.are_possible(), reason="needs the right to make namespaces and bridges")
@pytest.mark.slow
def test_on_separate_hosts_a_job_scores_trains_on_two_workers_and_survives_the_loss_of_one(
    two_workers, unbroken, tmp_path
):
    with hosts.Network(tmp_path) as network:
        files = {key: network.upload(two_workers[key]) for key in ("data.path", "oracle.model", "model.name")}
        head, workers = network.head(), [network.worker() for _ in range(2)]
        settings = two_workers | files | {"output": "s3://bucket/out", "sweep.seeds": 1, "cluster.retries": 9}
        job = network.on(head, "ray", "job", "submit", "jobs/sweep.py", *(f"{k}={v}" for k, v in settings.items()))
        job.until(lambda: network.has("checkpoint.json"), "a checkpoint", every=1)
        assert [len(worker.family("ray::RayTrainWorker")) for worker in workers] == [1, 1]
        workers[1].kill()
        network.worker()
        assert job.wait() == 0 and "Scoring" in job.log() and "Resuming after step" in job.log()
        network.download("s3://bucket/out", tmp_path / "out")
    assert results(next(tmp_path.glob("out/trials/default*"))) == unbroken
    assert (tmp_path / "out/model/model.safetensors").exists()


@pytest.mark.slow
def test_an_interrupted_sweep_continues_and_a_trial_that_keeps_failing_is_listed(long_run, unbroken, tmp_path):
    out = tmp_path / "out"
    settings = long_run | {"output": out, "sweep.seeds": 2, "cluster.retries": 1}
    settings |= {"sweep.arms": "{soft: {}, binary: {labels.scale: binary}}"}
    with ordray("sweep", settings, tmp_path) as sweep:
        sweep.until(lambda: "Training on" in sweep.log(), "the first step", every=0.01)
        sweep.process.terminate()
        assert sweep.wait(60) == 130 and sweep.leaves_nothing() and "Traceback" not in sweep.log()
    assert "Saved a checkpoint" in sweep.log()
    first, *_, last = (row["trial"] for row in api.sweep(out / "config.yaml", dry_run=True)["trials"])
    (out / "trials" / last / "checkpoints/step-000000001").mkdir(parents=True)
    (out / "trials" / last / "checkpoints/step-000000001/checkpoint.json").write_text('{"files": {}}')
    with ordray("sweep", settings, tmp_path) as sweep:
        assert sweep.wait() == 1 and sweep.leaves_nothing() and f"Trying {last} again" in sweep.log()
    summary = json.loads((out / "summary.json").read_text())
    assert ": Resuming after step" in sweep.log()
    assert [failure["trial"] for failure in summary["failures"]] == [last]
    assert summary["failures"][0]["cause"].startswith("KeyError"), "the planted checkpoint lacks its fields"
    assert [arm["seeds"] for arm in summary["arms"]] == [[0, 1], [0]]
    assert summary["arms"][1]["difference"]["brier"]["seeds"] == 1 and results(out / "trials" / first) == unbroken


@pytest.mark.skipif(not can_mount(), reason="needs the right to mount a folder in a namespace")
@pytest.mark.slow
def test_a_full_disk_is_named_and_the_run_continues_once_there_is_room(two_workers, unbroken, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    train = shlex.join(
        ["ordray", "train", f"output={disk}/out", *(f"{key}={value}" for key, value in two_workers.items())]
    )
    script = f"""
        mount -t tmpfs -o size=700k none {disk}  # room for one checkpoint, and the hashes of the training pairs
        {train}; echo "first status $?"
        mount -o remount,size=50m {disk} && {train} && cp {disk}/out/metrics.json {tmp_path}
    """
    with Command(["unshare", "--mount", "sh", "-c", script], tmp_path) as run:
        assert run.wait() == 0 and run.leaves_nothing()
    assert "first status 1" in run.log() and "No space left on device" in run.log() and "Traceback" not in run.log()
    assert "Resuming after step 10" in run.log() and results(tmp_path) == unbroken


ON_SMALL_DISKS = """
import json, subprocess, sys
from ordray.cli import main

for kilobytes, words in json.loads(sys.argv[1]):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "none", "disk"], check=True)
    print(main([*words, "output=disk/out"]))
"""


@pytest.mark.skipif(not can_mount(), reason="needs the right to mount a folder in a namespace")
@pytest.mark.parametrize("with_ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_full_disk_gets_one_plain_line_and_nothing_from_a_library(settings, tiny_model, tmp_path, with_ray):
    data = f"data.path={settings['data.path']}"
    model = f"model.name={settings['model.name']}"
    jobs = [
        (16, ["audit", data]),
        (12, ["score", tiny_model("llama", True), data]),
        (200, ["train", model, data, "train.checkpoint_steps=1"]),  # TensorBoard's file is open by then
    ]
    if with_ray:
        jobs = [(60, ["sweep", model, data, "model.tuning=head", "model.head_penalty=auto", "sweep.seeds=3"])]
    (tmp_path / "disk").mkdir()
    words = ["unshare", "--mount", sys.executable, "-c", ON_SMALL_DISKS, json.dumps(jobs)]
    with Command(words, tmp_path, cwd=tmp_path) as run:
        assert run.wait() == 0 and run.leaves_nothing()
    assert run.out.read_text() == "1\n" * len(jobs)
    errors = [line for line in run.err.read_text().splitlines() if not re.match(r"\[\d+:\d\d\] ", line)]
    assert len(errors) == len(jobs)
    assert all(re.fullmatch(r"ordray: [^[]*No space left on device\. Free some [^[]*", line) for line in errors)
