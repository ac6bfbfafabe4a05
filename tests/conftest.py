import functools
import os

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and torch's idle threads spin
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # for the workers, which set their own number of threads
os.environ.setdefault("RAY_enable_metrics_collection", "0")  # it takes a tenth of a core on each node
os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny model of a family in `tiny.CONFIGS`."""
    import tiny

    @functools.cache
    def make(family, scorer=False, seed=0):
        return tiny.save(tmp_path_factory.mktemp(family), family, scorer, seed)

    return make


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps ordray's cache apart from the user's, and the downloaded models where they are."""
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def settings(tiny_model, tmp_path_factory):
    """Of a small run that works."""
    import tiny

    path = tiny.write(tmp_path_factory.mktemp("data") / "pairs.jsonl", tiny.rows(60))
    return {
        "data.path": path,
        "data.test": 0.2,
        "data.validation": 0.2,
        "model.name": tiny_model("llama"),
        "train.lr": 3e-3,
    }


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster, a group of ranks or a port run in one process. The slowest come first.

    Those that ask for a cluster or for ranks are left to `make test-cluster`.
    """
    slowest = ["training", "test_server", "fixed ports", "test_sweeps", "test_faults", "test_object_store"]
    slowest += ["test_loop_page", "test_commands", "test_architectures", "test_judge", "test_first_model"]

    def group(item):
        if marker := item.get_closest_marker("xdist_group"):
            return marker.args[0]
        return "training" if item.path.parent.name == "training" else item.path.stem

    items.sort(key=lambda item: slowest.index(group(item)) if group(item) in slowest else len(slowest))
    for item in items:
        if {"cluster", "ranks"} & set(item.fixturenames):
            item.add_marker(pytest.mark.cluster)
        if not item.get_closest_marker("xdist_group") and group(item) != "test_faults":  # whose tests stand alone
            item.add_marker(pytest.mark.xdist_group(group(item)))
