import math

import numpy as np
import pytest
import torch

from ordray import cross_entropy, hinge, margin_loss, rao_kupper, scaled_loss


def softplus(x):
    return math.log1p(math.exp(x))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def side(z):
    return (z > 0.5) - (z < 0.5)


def rao_kupper_formula(d, z, threshold=1.7):
    a, b = sigmoid(d - math.log(threshold)), sigmoid(-d - math.log(threshold))
    return -math.log({1: a, 0: b, 0.5: 1 - a - b}[z])


LOSSES = {
    "cross-entropy": (cross_entropy, lambda d, z: -z * math.log(sigmoid(d)) - (1 - z) * math.log(sigmoid(-d))),
    "hinge": (lambda d, z: hinge(d, z, 1.5), lambda d, z: z * max(0, 1.5 - d) + (1 - z) * max(0, 1.5 + d)),
    "margin": (lambda d, z: margin_loss(d, z, 3), lambda d, z: softplus(3 * abs(2 * z - 1) - side(z) * d) * (z != 0.5)),
    "scaled": (scaled_loss, lambda d, z: abs(2 * z - 1) * softplus(-side(z) * d)),
    "rao-kupper": (lambda d, z: rao_kupper(d, z, 1.7), rao_kupper_formula),
}


def examples(name):
    rng = np.random.default_rng(0)
    levels = [0, 0.5, 1] if name == "rao-kupper" else [0, 0.5, 1, *rng.random(20)]
    return torch.tensor([0.0, *rng.normal(0, 3, 199)], requires_grad=True, dtype=torch.float64), torch.tensor(
        rng.choice(levels, 200)
    )


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_gradients_equal_their_formulas(name):
    (loss, formula), (margin, label) = LOSSES[name], examples(name)
    values = loss(margin, label)
    values.sum().backward()
    points = list(zip(margin.tolist(), label.tolist(), strict=True))
    assert values.tolist() == pytest.approx([formula(d, z) for d, z in points], abs=1e-8)
    slopes = [(formula(d + 1e-5, z) - formula(d - 1e-5, z)) / 2e-5 for d, z in points]
    assert margin.grad.tolist() == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_swapping_the_sides_changes_no_loss(name):
    loss, (margin, label) = LOSSES[name][0], examples(name)
    torch.testing.assert_close(loss(-margin, 1 - label), loss(margin, label))


@pytest.mark.parametrize("name", LOSSES)
def test_shapes_that_would_broadcast_are_refused(name):
    with pytest.raises(ValueError, match="must match"):
        LOSSES[name][0](torch.zeros(4, 1), torch.zeros(4))


def test_cross_entropy_stays_finite_at_extreme_margins():
    assert cross_entropy(torch.tensor([1e4, -1e4]), torch.tensor([0.25, 0.0])).tolist() == [7500, 0]
