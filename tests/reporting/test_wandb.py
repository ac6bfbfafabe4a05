import pytest

import ordray
from ordray.reporting import tracking


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("HOME", "WANDB_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield ordray.load_config({"train.wandb": "project"})
    pytest.importorskip("wandb").teardown()


def test_a_missing_key_is_found_before_the_job(config):
    with pytest.raises(ordray.UserError, match="Set WANDB_API_KEY"):
        tracking.require_usable(config, "train")


def test_runs_are_logged_side_by_side_offline(config, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    tracking.require_usable(config, "train")
    services = tracking.Services(config, "train", group="sweep")
    with services.open_run("first", {}) as first, services.open_run("second", {}) as second:
        first([(3, {"loss of the first": 0.625})])
        second([(3, {"loss of the second": 0.875})])
    logs = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    assert sorted((b"of the first" in log, b"of the second" in log) for log in logs) == [(False, True), (True, False)]
    assert "failed" not in caplog.text
