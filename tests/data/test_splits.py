import dataclasses

import numpy as np
import pytest
import tiny

from ordray.config.data import Data
from ordray.data.reading import read_pairs
from ordray.data.splits import Splitter
from ordray.errors import UserError


@pytest.fixture
def read(tmp_path):
    return lambda rows: read_pairs(Data(path=tiny.write(tmp_path / "pairs.jsonl", rows)))


def test_no_prompt_is_in_two_splits_and_sizes_follow_shares_or_counts(read):
    rows = tiny.rows(100)
    split = Splitter(read(rows), Data(validation=0.2, test=30)).split(3)
    assert np.bincount(split).tolist() == [210, 60, 30]
    assert len({(row["prompt"], part) for row, part in zip(rows, split, strict=True)}) == 100


def test_row_order_and_sides_change_nothing(read):
    rows = tiny.rows()
    splits = [Splitter(read(each), Data()).split(1).tolist() for each in (rows, tiny.swapped(rows)[::-1])]
    assert splits[0] == splits[1][::-1]


def test_the_split_follows_the_seed_unless_it_is_fixed(read):
    pairs = read(tiny.rows())
    free, fixed = Splitter(pairs, Data()), Splitter(pairs, Data(split_seed=1))
    assert free.split(0).tolist() != free.split(1).tolist() == fixed.split(0).tolist()


def test_pairs_that_the_file_holds_out_are_never_trained_on(read):
    pairs = read(tiny.rows())
    marked = np.arange(len(pairs)) < 12
    split = Splitter(dataclasses.replace(pairs, split=marked.astype(np.int8)), Data()).split(0)
    assert np.bincount(split[marked]).tolist() == [0, 6, 6] and not split[~marked].any()


def test_a_files_own_validation_and_test_are_kept(read):
    names = ["train", "dev", "test"] * 8
    splitter = Splitter(read([row | {"split": names[index // 3]} for index, row in enumerate(tiny.rows())]), Data())
    assert splitter.split(5)[::3].tolist() == [0, 1, 2] * 8 and splitter.is_fixed


def test_an_empty_split_is_refused(read):
    with pytest.raises(UserError, match=r"train split is empty.*6 pairs in 2 groups"):
        Splitter(read(tiny.rows(2)), Data()).split(0)


@pytest.mark.parametrize("seed", range(20))
def test_what_the_model_trained_on_goes_to_train_whatever_the_file_says(read, seed):
    rng = np.random.default_rng(seed)
    pairs = read(tiny.rows(30))
    trained_on = np.repeat(rng.permutation(30) >= rng.integers(2, 30), 3)
    marked = np.repeat(rng.integers(seed % 3 + 1, size=30), 3).astype(np.int8)
    split = Splitter(dataclasses.replace(pairs, split=marked, trained_on=trained_on), Data()).split(seed)
    assert not split[trained_on].any() and np.bincount(split, minlength=3).all()


def test_a_second_round_on_the_same_seed_has_the_same_split(read):
    pairs = read(tiny.rows(50))
    first = Splitter(pairs, Data()).split(4)
    second = Splitter(dataclasses.replace(pairs, trained_on=first == 0), Data()).split(4)
    assert first.tolist() == second.tolist()


def test_data_with_under_two_new_prompts_is_refused(read):
    pairs = read(tiny.rows())
    with pytest.raises(UserError, match=r"Nothing is left .* 23 of the 24 groups"):
        Splitter(dataclasses.replace(pairs, trained_on=np.arange(72) >= 3), Data()).split(0)
