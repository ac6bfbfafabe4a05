import pytest

import ordray
from ordray.reporting import tracking
from ordray.runs.folder import Folder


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


def test_a_run_is_logged_offline(config, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    tracking.require_usable(config, "train")
    with tracking.tracking(config, Folder(str(tmp_path / "run"))) as track:
        track([(3, {"train/loss": 0.625})])
    logged = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"train/loss" in logged and b"0.625" in logged and "failed" not in caplog.text
