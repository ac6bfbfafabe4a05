"""`ordray serve` itself."""

import contextlib
import os
import re
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from processes import Command
from ray import serve
from test_routes import PROMPTS, A, check_awkward_rollouts, check_every_route

import ordray
from ordray.cluster.runtime import private_api
from ordray.cluster.runtime.connect import connect
from ordray.config import Config


def test_another_host_needs_a_key_and_a_port_in_use_is_named(monkeypatch):
    monkeypatch.delenv("ORDRAY_API_KEY", raising=False)
    with pytest.raises(ordray.UserError, match="Set ORDRAY_API_KEY"):
        ordray.serve("any", {"serve.host": "0.0.0.0"})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ordray.UserError, match=r"Change serve\.port"):
        ordray.serve("any", {"serve.port": taken.getsockname()[1]})


def listening(command):
    found = set()
    for process in command.family():
        with contextlib.suppress(psutil.Error):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


@pytest.mark.cluster
@pytest.mark.parametrize("count", [1500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_it_listens_on_loopback_outlasts_a_killed_replica_and_finishes_its_requests(exported, tmp_path, count):
    model, url = ordray.load_reward_model(exported["reward"]), "http://127.0.0.1:8137"
    expected = model.score(PROMPTS, A)

    def ask(number, copies=1):
        body = {"prompts": [PROMPTS[number % 6]] * copies, "responses": [A[number % 6]] * copies}
        reply = requests.post(f"{url}/score", json=body, timeout=120)
        assert not reply.ok or reply.json()["scores"] == pytest.approx([expected[number % 6]] * copies, abs=1e-4)
        return reply.status_code

    def memory():
        return {each.pid: each.memory_info().rss for each in server.family("ray::")}

    words = ["ordray", "serve", exported["reward"], "serve.port=8137", "serve.replicas=2"]
    with Command(words, tmp_path) as server, ThreadPoolExecutor(32) as pool:
        early = set()
        while "Serving" not in server.log() and server.process.poll() is None:
            with contextlib.suppress(requests.RequestException):
                early.add(requests.get(f"{url}/health", timeout=0.2).status_code)
            time.sleep(0.01)
        assert early <= {200, 503}
        assert listening(server) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        check_every_route(url, model)
        check_awkward_rollouts(url, model, count // 5)
        for _ in range(2):
            requests.post(f"{url}/score", json={"prompts": ["<|human_turn|>cat"], "responses": ["dog"]})
        server.until(lambda: "does not know" in server.log(), "a warning")
        replies = [pool.submit(ask, number) for number in range(count)]
        replies[count // 5].result()
        before = memory()
        replies[count // 2].result()
        server.family("ray::ServeReplica")[0].kill()
        statuses = Counter(reply.result() for reply in replies)
        assert statuses.keys() <= {200, 500, 503} and statuses[200] > count - 100
        assert all(size < before.get(pid, size) + 30e6 for pid, size in memory().items())

        replies = [pool.submit(ask, number, 1000) for number in range(4)]
        (stalled := socket.create_connection(("127.0.0.1", 8137))).sendall(
            b"POST /score HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"
        )
        time.sleep(0.3)
        server.process.terminate()
        assert not all(reply.done() for reply in replies) and [reply.result() for reply in replies] == [200] * 4
        assert server.wait(60) == 0 and server.leaves_nothing() and "Traceback" not in server.log()
        stalled.close()
    assert server.out.read_text() == "Stopped.\n"


@pytest.mark.cluster
@pytest.mark.slow
def test_ctrl_c_prints_nothing_of_a_library(exported, tmp_path):
    with Command(["ordray", "serve", exported["reward"], "serve.port=8142"], tmp_path) as server:
        server.until(lambda: "Serving" in server.log(), "the start")
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.wait(60) == 0 and server.leaves_nothing()
    assert server.out.read_text() == "Stopped.\n"
    assert all(re.match(r"\[\d+:\d\d\] (?!Warning)", line) for line in server.err.read_text().splitlines())


@pytest.mark.cluster
def test_another_serve_without_a_proxy_is_refused_and_left_alone(exported):
    with connect(Config()):
        serve.start("Disabled")
        with pytest.raises(ordray.UserError, match="already runs"):
            ordray.serve(exported["reward"], {"serve.port": 8141})
        assert private_api.is_serve_running()
        serve.shutdown()
