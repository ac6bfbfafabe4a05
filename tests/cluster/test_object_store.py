import io
import json
import socket
import sys

import boto3
import pytest
import tiny
from processes import Command, environment, ordray, until

pytestmark = pytest.mark.cluster


@pytest.fixture
def store(tmp_path):
    """An S3 server on loopback: a client of it, and the environment that points at it."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url, keys = f"http://127.0.0.1:{port}", {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    with Command([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], tmp_path) as server:
        server.until(lambda: "Running on" in server.log(), "the server's start")
        client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="bucket")
        env = {key.upper(): value for key, value in keys.items()} | {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}
        yield client, environment(**env, AWS_EC2_METADATA_DISABLED="true", XDG_CACHE_HOME=str(tmp_path / "node"))
        server.err.write_text("")


def test_a_sweep_with_data_cache_and_output_on_s3_survives_a_killed_driver_and_a_second_job(
    store, tiny_model, tmp_path
):
    client, env = store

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
    with ordray("sweep", remote, tmp_path, env) as first:
        first.until(lambda: "Writing to" in first.log(), "the first job's start")
        with ordray("sweep", remote, tmp_path, env) as second:
            assert second.wait() == 2 and "Another job is writing" in second.log()
        first.until(lambda: any(name.endswith("metrics.json") for name in names()), "a finished trial", every=0.3)
        first.process.kill()
        until(lambda: not first.family(), "the end of every process", 60)
    with ordray("sweep", remote, tmp_path, env) as again:
        assert again.wait() == 0 and "Scoring" not in again.log()
    assert {name.split("/")[2] for name in names() if name.startswith("runs/cache/") and name[-1] != "/"} == {
        "texts",
        "tokens",
        "scores",
        "models",
    }
    assert {"runs/out/model/model.safetensors", "runs/out/report.html", "runs/out/trials.csv"} <= set(names())

    with ordray(
        "sweep", settings | {"data.path": tmp_path / "pairs.jsonl", "output": tmp_path / "out"}, tmp_path
    ) as local:
        assert local.wait() == 0
    summaries = read("runs/out/summary.json"), json.loads((tmp_path / "out/summary.json").read_text())
    found, expected = (summary["arms"][0]["test"] for summary in summaries)
    assert found == {metric: pytest.approx(result, abs=1e-5) for metric, result in expected.items()}
