import pytest


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    """A group of one rank and a group of two."""
    from ranks import Ranks

    groups = {count: Ranks(count, tmp_path_factory.mktemp("group")) for count in (1, 2)}
    yield groups
    for group in groups.values():
        group.close()
