import functools
import os

import pytest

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
