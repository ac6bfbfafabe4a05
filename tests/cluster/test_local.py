import contextlib
import ipaddress
import json
import os
import socketserver
import tempfile
import threading
import time

import psutil
import pytest
import requests
from processes import Command, environment, ordray

pytestmark = pytest.mark.cluster


class Recorder(socketserver.StreamRequestHandler):
    """A proxy that forwards nothing."""

    def handle(self):
        self.server.requests.append(self.rfile.readline().decode())


def test_a_private_cluster_stays_on_loopback_asks_nobody_and_leaves_nothing(settings, tmp_path):
    """Also with a long TMPDIR, and an output whose name is not ASCII."""
    (tmp_path / "home").mkdir()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as recorder:
        recorder.requests = []
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        proxy = f"http://127.0.0.1:{recorder.server_address[1]}"
        env = {
            key: value
            for key, value in environment().items()
            if not key.upper().startswith(("RAY_", "GLOO_", "NO_PROXY"))
        }
        env |= {"HOME": str(tmp_path / "home"), "http_proxy": proxy, "https_proxy": proxy}
        env["TMPDIR"] = tempfile.mkdtemp("too long for a socket", dir=tmp_path)
        listening = set()
        with ordray("train", settings | {"output": tmp_path / "é", "train.workers": 2}, tmp_path, env) as run:
            while run.process.poll() is None:
                for process in run.family():
                    with contextlib.suppress(psutil.Error):
                        sockets = [each for each in process.net_connections() if each.status == "LISTEN"]
                        listening |= {(process.name(), each.laddr.ip.removeprefix("::ffff:")) for each in sockets}
                time.sleep(1)
            assert run.wait() == 0 and run.leaves_nothing()
        with contextlib.suppress(requests.ConnectionError):
            requests.get("http://127.0.0.1:1/control", proxies={"http": proxy})
        recorder.shutdown()
    assert recorder.requests == ["GET http://127.0.0.1:1/control HTTP/1.1\r\n"]
    assert len(listening) > 3 and not {each for each in listening if not ipaddress.ip_address(each[1]).is_loopback}
    assert all(line.startswith("[") for line in run.err.read_text().splitlines()), "only ordray's own progress is shown"
    assert run.out.read_text().splitlines()[3].startswith("180 rows read")
    assert json.loads((tmp_path / "é/metrics.json").read_text())["test"]["accuracy"] > 0.75


def test_a_start_that_times_out_is_told_in_one_message(settings, tmp_path):
    with ordray("train", settings | {"output": tmp_path / "out", "cluster.address": "local"}, tmp_path) as run:
        run.until(lambda: run.family("raylet/raylet"), "the raylet's start", every=0.01)[0].suspend()
        assert run.wait() == 1 and run.leaves_nothing()
    assert "Ray did not start" in run.log() and "Traceback" not in run.log()


def test_sigterm_to_every_process_saves_a_checkpoint_and_ends_promptly(long_run, tmp_path):
    """As Slurm, systemd and `timeout` send it; here twice."""
    settings = long_run | {"oracle.model": "null", "train.max_steps": 2000, "output": tmp_path / "out"}
    with ordray("train", settings | {"cluster.address": "local"}, tmp_path) as run:
        run.until(lambda: "Training on" in run.log(), "the first step")
        (worker,) = run.family("ray::RayTrainWorker")
        worker.suspend()
        for _ in range(2):
            for process in run.family():
                process.terminate()
            run.until(lambda: "Saving a checkpoint" in run.log(), "the answer to the signal")
        worker.resume()
        assert run.wait(20) == 130 and run.leaves_nothing()
    assert "Saved a checkpoint" in run.log() and "cut short" not in run.log()


def test_a_private_cluster_counts_only_the_cores_that_it_may_use(settings, tmp_path):
    words = ["ordray", "train", "train.workers=2", *(f"{key}={value}" for key, value in settings.items())]
    with Command(["taskset", "-c", str(min(os.sched_getaffinity(0))), *words], tmp_path, cwd=tmp_path) as run:
        assert run.wait() == 2 and "its nodes are at most 1 × (1 CPUs" in run.log()
