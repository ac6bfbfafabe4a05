import pytest

from ordray.cluster.connect import connect
from ordray.config import Config


@pytest.fixture(scope="module")
def cluster():
    """One private cluster for a file's tests; the commands use the one that they find."""
    with connect(Config()):
        yield
