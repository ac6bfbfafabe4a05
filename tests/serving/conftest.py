import pytest
import tiny
from small_jobs import make_job, run

from ordray.models.files import stored

KINDS = {"reward": ("llama", {}), "head": ("bert", {"model.tuning": "head"}), "dpo": ("llama", {"model.kind": "dpo"})}


@pytest.fixture(scope="session")
def exported(tiny_model, tmp_path_factory):
    """A run's folder for each kind of model, which was trained on 64 tokens."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    for kind, (family, settings) in KINDS.items():
        run(make_job(folders[kind], tiny_model(family), settings | {"data.max_length": 64}, tiny.rows(7)))
        stored.add_metadata(f"{folders[kind]}/model", {"calibration": 1.7, "score_mean": 0.3, "score_std": 2.0})
    return folders
