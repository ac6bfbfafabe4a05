import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray.errors import UserError
from ordray.labels.labelling import largest_size, pick_tied

LABELS = np.array([0.5] * 30 + [0] * 20 + [1] * 40 + [np.nan] * 5)
KEYS = np.arange(len(LABELS))


@pytest.mark.parametrize(("ratio", "size"), [(0, 60), (0.25, 80), (0.5, 61), (0.75, 40), (1, 30)])
def test_the_scarcer_kind_limits_the_size(ratio, size):
    assert largest_size(LABELS, ratio) == size


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0, 1), st.integers(0, 99))
def test_the_largest_size_can_be_filled_in_any_row_order_and_one_more_cannot(ratio, seed):
    size, order = largest_size(LABELS, ratio), np.random.default_rng(seed).permutation(len(LABELS))
    picked = pick_tied(LABELS, KEYS, seed, ratio, size)
    assert len(set(picked)) == size
    assert not np.isnan(LABELS[picked]).any()
    assert abs((LABELS[picked] == 0.5).sum() - ratio * size) <= 0.5
    assert set(order[pick_tied(LABELS[order], KEYS[order], seed, ratio, size)]) == set(picked)
    with pytest.raises(UserError, match=f"largest possible size is {size},"):
        pick_tied(LABELS, KEYS, seed, ratio, size + 1)


def test_labels_without_ties_cannot_fill_any_ratio_above_zero():
    with pytest.raises(UserError, match=r"0 ties .* largest possible size is 0\. Change"):
        pick_tied(np.ones(9), np.arange(9), 0, 0.1, largest_size(np.ones(9), 0.1))
