import sys

import pytest

from ordray.cluster.runtime.connect import connect
from ordray.config import Config


@pytest.fixture(scope="module")
def cluster():
    """One private cluster for a file's tests; the commands use the one that they find."""
    with connect(Config()):
        yield


@pytest.fixture(scope="module", autouse=True)
def no_process_group():
    """Another file's tests may have left one, which would send `train` to a cluster."""
    if "ordray.training.group" in sys.modules:
        sys.modules["ordray.training.group"].leave_group()
