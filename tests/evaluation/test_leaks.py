import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import tiny

from ordray.cache.corpus import read_corpus
from ordray.cache.tokens import tokenize
from ordray.config.data import Data
from ordray.data.splits import Splitter
from ordray.evaluation.leaks import count_leaks, groups_by_texts, groups_by_tokens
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


def test_given_groups_are_joined_by_their_sides_alone(seen, tmp_path):
    pairs, sides, groups = seen(CASES / "leak-two-groups.jsonl")
    by_texts = groups_by_texts(read_corpus(Data(path=str(CASES / "leak-two-groups.jsonl")), str(tmp_path)))
    assert np.array_equal(groups, by_texts)
    assert leaks(pairs, sides, pairs.group) > 0 == leaks(pairs, sides, groups)


@pytest.mark.parametrize("has_prompts", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_groups_are_the_sets_of_pairs_that_sides_link(tmp_path, seed, has_prompts):
    rng = random.Random(seed)
    rows = []
    for index in range(40):
        a, b = rng.sample(range(120), 2)
        rows.append({"id": str(index), "chosen": f"cat {a}", "rejected": f"Cat  {b} "})
        if has_prompts:
            rows[-1] |= {"prompt": f"dog {index % 2}", "group": str(rng.randrange(60))}
    linked = [{index} for index in range(40)]
    for first, second in itertools.combinations(range(40), 2):
        one, other = rows[first], rows[second]
        numbers = [{row["chosen"].split()[1], row["rejected"].split()[1]} for row in (one, other)]
        share_a_side = one.get("prompt") == other.get("prompt") and numbers[0] & numbers[1]
        if share_a_side or (has_prompts and one["group"] == other["group"]):
            both = linked[first] | linked[second]
            linked = [both if index in both else old for index, old in enumerate(linked)]
    groups = groups_by_texts(read_corpus(Data(path=tiny.write(tmp_path / "pairs.jsonl", rows)), str(tmp_path)))
    assert [set(np.flatnonzero(groups == name)) for name in groups] == linked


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
        | {"response_a": f"{index} a", "response_b": f"{index} b"}
        | {"prompt": row["prompt"] if prompt is None else prompt and row["prompt"] + prompt}
        for index, row in enumerate(tiny.rows())
    ]
    pairs, _, groups = seen(rows, "bert", max_length)
    assert np.array_equal(groups, pairs.group)
