from pathlib import Path

import numpy as np
import pytest
import tiny

from ordray.cache.corpus import read_corpus
from ordray.cache.tokens import tokenize
from ordray.config.data import Data
from ordray.data.splits import Splitter
from ordray.evaluation.leaks import count_leaks, groups_by_tokens
from ordray.models.files.lookup import find_model

CASES = Path(__file__).parents[1] / "data/cases"


@pytest.fixture
def seen(tiny_model, tmp_path):
    def read(data, family="bert", max_length=None):
        path = str(data) if isinstance(data, Path) else tiny.write(tmp_path / "pairs.jsonl", data)
        corpus = read_corpus(Data(path=path), str(tmp_path))
        tokens = tokenize([corpus], find_model(tiny_model(family), "model.name"), max_length, str(tmp_path))
        return corpus.pairs, tokens.sides[0], groups_by_tokens(corpus.pairs, tokens)

    return read


def leaks(pairs, sides, groups):
    pairs.group[:] = groups
    split = Splitter(pairs, Data(test=0.2)).split(0)
    return count_leaks(sides[split == 0], sides[split > 0])


def test_prompts_that_differ_in_spaces_stay_in_one_split(seen):
    pairs, sides, groups = seen(CASES / "leak-trailing-space.jsonl")
    assert leaks(pairs, sides, pairs.group) > 0 == leaks(pairs, sides, groups)


def test_the_users_groups_stand_and_their_leaks_are_counted(seen):
    pairs, sides, groups = seen(CASES / "leak-two-groups.jsonl")
    assert np.array_equal(groups, pairs.group) and leaks(pairs, sides, groups) > 0


@pytest.mark.parametrize(("family", "groups"), [("bert", 24), ("llama", 48)])
def test_case_counts_as_the_tokenizer_has_it(seen, family, groups):
    rows = tiny.rows()
    assert len(set(seen(rows + [row | {"prompt": row["prompt"].upper()} for row in rows], family)[2])) == groups


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_prompts_that_differ_only_in_what_is_cut_are_one(seen, family):
    rows = [row | {"prompt": f"{index} {'cat ' * 60}{row['prompt']}"} for index, row in enumerate(tiny.rows())]
    assert [len(set(seen(rows, family, limit)[2])) for limit in (48, 512)] == [24, 72]


@pytest.mark.parametrize(("prompt", "max_length"), [(None, None), ("", None), (" the end of it all", 8)])
def test_other_data_keeps_its_groups(seen, prompt, max_length):
    """Also without prompts, and where too little of them is left to split by."""
    rows = [
        row
        | {"response_a": f"{index} a", "prompt": row["prompt"] if prompt is None else prompt and row["prompt"] + prompt}
        for index, row in enumerate(tiny.rows())
    ]
    pairs, _, groups = seen(rows, "bert", max_length)
    assert np.array_equal(groups, pairs.group)
