"""`gs://`, with Arrow's real client sent to a server on loopback. It is anonymous, so it seeks no credentials."""

import http.server
import threading
import time
from types import SimpleNamespace

import pyarrow.fs
import pytest

from ordray import storage
from ordray.errors import UserError


class Refusing(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the bucket is named after."""

    def do_GET(self):
        self.send_error(int(self.path.partition("/b/status-")[2][:3]))

    def log_message(self, *_):
        pass


@pytest.fixture
def on_loopback(monkeypatch):
    from_uri = pyarrow.fs.FileSystem.from_uri
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:

        def redirected(uri):
            bucket, _, options = uri.removeprefix("gs://").partition("?")
            endpoint = f"scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
            return from_uri(f"gs://anonymous@{bucket}?{endpoint}&{options}".rstrip("&"))

        monkeypatch.setattr(pyarrow.fs, "FileSystem", SimpleNamespace(from_uri=redirected))
        monkeypatch.setattr(storage, "_GCS_PROBE_SECONDS", 1)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def test_a_failure_that_arrow_would_retry_for_minutes_is_reported_in_seconds(on_loopback):
    began = time.monotonic()
    with pytest.raises(UserError, match=r"(?s)Cannot reach gs://status-503.*GOOGLE_APPLICATION_CREDENTIALS"):
        storage.exists("gs://status-503/pairs.jsonl")
    assert time.monotonic() - began < 20


@pytest.mark.parametrize("status", [403, 404])
def test_once_it_answers_later_requests_keep_their_long_retries(on_loopback, status):
    filesystem, _ = storage.locate(f"gs://status-{status}/pairs.jsonl")
    assert filesystem.__reduce__()[1][0]["retry_time_limit"] is None
