import socket

import pytest

import ordray
from ordray.reporting.tracking import Services


def test_a_dead_mlflow_server_is_named_before_any_work(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(ordray.UserError, match="MLflow does not answer"):
            ordray.sweep({"data.path": "example", "sweep.mlflow": uri, "output": tmp_path / "out"})
    assert not (tmp_path / "out").exists()


def test_a_service_that_dies_gets_one_warning_and_no_more_calls(caplog):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        config = ordray.load_config({"sweep.mlflow": f"http://127.0.0.1:{unanswered.getsockname()[1]}"})
        services = Services(config, "sweep")
        for name in ("first", "second"):
            with services.open_run(name, {}) as track:
                track([(1, {"loss": 0.5})])
    assert caplog.text.count("MLflow failed") == 1
