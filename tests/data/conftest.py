import json
from dataclasses import dataclass

import pyarrow as pa
import pytest

from ordray.config.data import Data
from ordray.data.reading import read_pairs
from ordray.data.types import Pairs


@dataclass
class Read:
    """What `read_pairs` gave, in forms that are easy to compare with literals."""

    pairs: Pairs
    tables: list[pa.Table]

    @property
    def turns(self):
        """For each pair, its prompt and responses as lists of (role, content)."""
        rows = [row for table in self.tables for row in table.to_pylist()]
        parts = ("prompt", "response_a", "response_b")
        return [tuple([(turn["role"], turn["content"]) for turn in row[part]] for part in parts) for row in rows]

    @property
    def texts(self):
        return [tuple("|".join(content for _, content in part) for part in pair) for pair in self.turns]

    @property
    def labels(self):
        return self.pairs.given.value.tolist()

    @property
    def votes(self):
        """Each vote as (pair, rater, value)."""
        votes = self.pairs.votes
        raters = [votes.raters[rater] if rater >= 0 else None for rater in votes.rater]
        return list(zip(votes.pair.tolist(), raters, votes.value.tolist(), strict=True))


@pytest.fixture(scope="session")
def read_path():
    def read(path, **settings):
        tables = []
        return Read(read_pairs(Data(path=path and str(path), **settings), tables.append), tables)

    return read


@pytest.fixture
def write_file(tmp_path):
    """Writes bytes or text as they are, and a list of rows as JSON Lines."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def read_file(read_path, write_file):
    def read(content, name=None, **settings):
        name = name or ("pairs.jsonl" if isinstance(content, list) else "pairs.csv")
        return read_path(write_file(name, content), **settings)

    return read
