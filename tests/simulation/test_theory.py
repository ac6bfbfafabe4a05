import json
from io import BytesIO, StringIO
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.image import imread
from rich.console import Console
from scipy.optimize import minimize

from ordray.documents import from_json, to_json
from ordray.errors import UserError
from ordray.reporting.simulation import plot, tables
from ordray.simulation.regression import fit_logistic
from ordray.simulation.theory import Simulation, is_finer, simulate

REFERENCE = {
    "best guess": (0.0440, 0.0039),
    "binary": (0.0125, 0.0005),
    "3-level": (0.0056, 0.0002),
    "4 samples": (0.0053, 0.0002),
    "5-level": (0.0034, 0.0001),
    "soft": (0.0026, 0.0001),
}
"""A reference implementation's mean and standard error for the same set-up."""
QUARTERS = [0, 0.25, 0.5, 0.75, 1]


@pytest.fixture(scope="module")
def result():
    return json.loads(json.dumps(to_json(simulate()), allow_nan=False))


def test_carpenters_comparison_agrees_with_a_reference_implementation(result):
    assert [row["name"] for row in result["carpenter"]] == list(REFERENCE)
    for row in result["carpenter"]:
        mean, error = REFERENCE[row["name"]]
        assert abs(row["mean"] - mean) < 3 * np.hypot(error, row["standard_error"]), row


def test_sampling_costs_a_student_whether_from_the_truth_or_from_a_teacher(result):
    error = {row["name"]: row["mean"] for row in result["distillation"]}
    assert error["true shares"] < error["sampled labels"] < error["sampled from teacher"]
    assert error["true shares"] < error["teacher's shares"] < error["sampled from teacher"]


def test_a_finer_scale_has_a_smaller_rademacher_complexity(result):
    assert [row["name"] for row in result["rademacher"]] == ["soft", "5-level", "3-level", "binary"]
    for finer, coarser in pairwise(result["rademacher"]):
        assert coarser["mean"] - finer["mean"] > 3 * coarser["standard_error"]


@pytest.mark.parametrize("p", [0.1, 0.45, 0.7])
def test_more_levels_are_finer_and_fewer_are_not(p):
    for finer, coarser in pairwise(["soft", "5-level", "3-level", "binary"]):
        assert is_finer(finer, coarser, p)
        assert is_finer(finer, finer, p)
        assert not is_finer(coarser, finer, p)


@pytest.mark.parametrize(("p", "expected"), [(0.1, [True, False]), (0.6, [False, True]), (0.22, [False, False])])
def test_of_two_scales_the_finer_has_its_neighbouring_levels_inside_the_others(p, expected):
    assert [is_finer("5-level", QUARTERS, p), is_finer(QUARTERS, "5-level", p)] == expected


def test_a_share_beyond_a_scale_cannot_be_compared():
    with pytest.raises(UserError, match="no unbiased label"):
        is_finer([0.2, 0.8], "binary", 0.9)


def test_the_fit_finds_the_optimum_that_scipy_does():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(50, 3)), random.random(50)
    best = minimize(lambda w: np.logaddexp(0, rows @ w).sum() - labels @ rows @ w + w @ w / 2, np.zeros(3))
    np.testing.assert_allclose(fit_logistic(rows, labels), best.x, atol=1e-5)


def test_the_tables_hold_every_figure_and_the_plot_is_a_png(result):
    simulation = from_json(Simulation, result)
    console = Console(file=StringIO(), width=80)
    console.print(*tables(simulation))
    for row in result["carpenter"] + result["distillation"] + result["rademacher"]:
        assert f"{row['mean']:.4f} ± {row['standard_error']:.4f}" in console.file.getvalue()
    assert imread(BytesIO(plot(simulation)), format="png").std() > 0
