import contextlib
import ipaddress
import json
import socketserver
import tempfile
import threading
import time

import psutil
import pytest
import requests
from processes import environment, ordray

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
    assert run.out.read_text().startswith("180 rows read")
    assert json.loads((tmp_path / "é/metrics.json").read_text())["test"]["accuracy"] > 0.75
