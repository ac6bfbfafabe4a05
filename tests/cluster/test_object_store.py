import contextlib
import io
import json
import signal
import socket
import sys
import time

import boto3
import pytest
import tiny
from processes import Command, environment, ordray, until
from stores import DyingMlflow, FaultyS3, Hub, serving


@pytest.fixture
def store(tmp_path):
    """An S3 server on loopback: a client of it, the environment that points at it, and the faults between them."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url, keys = f"http://127.0.0.1:{port}", {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    with Command([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], tmp_path) as server:
        server.until(lambda: "Running on" in server.log(), "the server's start")
        client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="bucket")
        faults = FaultyS3(port)
        with serving(faults.handler) as faulty:
            env = {key.upper(): value for key, value in keys.items()} | {
                "AWS_ENDPOINT_URL": faulty,
                "AWS_REGION": "us-east-1",
            }
            yield (
                client,
                environment(**env, AWS_EC2_METADATA_DISABLED="true", XDG_CACHE_HOME=str(tmp_path / "node")),
                faults,
            )
        server.err.write_text("")


WRITES = """
import pytest
from ordray import RunError, s3, storage

s3._PART_BYTES = 5 << 20
storage.write_bytes("s3://bucket/whole", bytes(12 << 20))
with pytest.raises(KeyboardInterrupt), storage.open_output("s3://bucket/interrupted") as stream:
    stream.write(bytes(12 << 20))
    raise KeyboardInterrupt
with pytest.raises(RunError, match="Cannot write s3://bucket/refused"):
    storage.write_bytes("s3://bucket/refused", bytes(12 << 20))
assert storage.glob("s3://bucket/", "w*") == storage.glob("s3://bucket", "**/?hole") == ["whole"]
assert storage.read_bytes("s3://bucket/whole") == bytes(12 << 20)
with storage.open_input("s3://bucket/whole") as stream:
    assert all(stream.read(8) == bytes(8) for _ in range(20)) and stream.tell() == 160  # shorter than an error's body
"""
STALLS = """
import time
from ordray.outputs import lock
from ordray.outputs.folder import Folder

lock._BEAT_SECONDS, lock._STALE_SECONDS = 0.2, 2
with lock.locked(Folder("s3://bucket/out")):
    print("holding", flush=True)
    while True:
        time.sleep(0.1)
"""


def test_a_write_copies_nothing_and_one_that_is_cut_short_leaves_nothing(store, tmp_path):
    client, env, faults = store
    faults.every, faults.refuses = 5, lambda request: "refused" in request.path and "partNumber=2" in request.path
    with Command([sys.executable, "-c", WRITES], tmp_path, env) as writes:
        assert writes.wait(60) == 0
    assert [entry["Key"] for entry in client.list_objects_v2(Bucket="bucket")["Contents"]] == ["whole"]
    assert not faults.copies and not client.list_multipart_uploads(Bucket="bucket").get("Uploads")


def test_a_job_that_stalled_stops_once_it_has_a_successor(store, tmp_path):
    with Command([sys.executable, "-c", STALLS], tmp_path, store[1]) as first:
        first.until(lambda: "holding" in first.log(), "the first lease", seconds=30)
        first.process.send_signal(signal.SIGSTOP)
        with Command([sys.executable, "-c", STALLS], tmp_path, store[1]) as second:
            second.until(lambda: "holding" in second.log(), "the second lease", seconds=30)
            first.process.send_signal(signal.SIGCONT)
            assert first.wait(30) == 1 and "another has taken over" in first.log() and second.process.poll() is None


@pytest.mark.slow
def test_a_sweep_survives_a_killed_driver_a_second_job_and_a_failing_s3_hub_and_mlflow(
    store, tiny_model, tmp_path, request
):
    (client, env, faults), hub, servers = store, Hub(tiny_model("llama")), contextlib.ExitStack()
    request.addfinalizer(servers.close)
    env |= {"HF_ENDPOINT": servers.enter_context(serving(hub.handler)), "HF_HOME": str(tmp_path / "hub")}
    env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}

    def names():
        return [
            entry["Key"]
            for page in client.get_paginator("list_objects_v2").paginate(Bucket="bucket")
            for entry in page["Contents"]
        ]

    def read(name):
        return json.load(io.BytesIO(client.get_object(Bucket="bucket", Key=name)["Body"].read()))

    client.upload_file(tiny.write(tmp_path / "pairs.jsonl", tiny.rows(60)), "bucket", "data/pairs.jsonl")
    settings = {"model.name": tiny_model("llama"), "oracle.model": tiny_model("bert", True), "sweep.seeds": 3}
    settings |= {"train.lr": 1e-3, "train.batch_size": 4, "train.checkpoint_steps": 20}
    remote = settings | {"data.path": "s3://bucket/data/*.jsonl", "output": "s3://bucket/runs/out"}
    remote |= {"model.name": "owner/model", "sweep.mlflow": servers.enter_context(serving(DyingMlflow))}
    hub.failures = 3
    with ordray("sweep", remote, tmp_path, env) as first:
        first.until(lambda: "Writing to" in first.log(), "the first job's start")
        with ordray("sweep", remote, tmp_path, env) as second:
            assert second.wait() == 2 and "Another job is writing" in second.log()
        first.until(lambda: any(name.endswith("metrics.json") for name in names()), "a finished trial", every=0.3)
        first.process.kill()
        until(lambda: not first.family(), "the end of every process", 60)
    faults.every = 5
    with ordray("sweep", remote, tmp_path, env) as again:
        again.until(lambda: "Training on" in again.log(), "a trial")
        faults.away_until = time.time() + 60
        assert again.wait() == 0 and "Scoring" not in again.log() and not faults.copies
    assert "MLflow failed" in again.log() and not hub.failures
    cached = {name.split("/")[2] for name in names() if name.startswith("runs/cache/")}
    assert {"texts", "tokens", "scores", "models"} <= cached
    assert {"runs/out/model/model.safetensors", "runs/out/report.html", "runs/out/trials.csv"} <= set(names())

    with ordray(
        "sweep", settings | {"data.path": tmp_path / "pairs.jsonl", "output": tmp_path / "out"}, tmp_path
    ) as local:
        assert local.wait() == 0
    summaries = read("runs/out/summary.json"), json.loads((tmp_path / "out/summary.json").read_text())
    found, expected = (summary["arms"][0]["test"] for summary in summaries)
    assert found == {metric: pytest.approx(result, abs=1e-5) for metric, result in expected.items()}
