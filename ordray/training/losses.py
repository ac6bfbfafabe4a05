"""Each loss gives one value for each pair, from its margin and its label: the share of people who prefer A."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(margin: Tensor, label: Tensor) -> Tensor:
    """Return the Bradley-Terry loss with soft labels, which is smallest where sigmoid(margin) equals the label."""
    _require_same_shape(margin, label)
    return label * F.softplus(-margin) + (1 - label) * F.softplus(margin)


def hinge(margin: Tensor, label: Tensor, target: float = 2.0) -> Tensor:
    """Return the hinge loss, which is smallest at a margin of ±target, however strong the preference."""
    _require_same_shape(margin, label)
    return label * F.relu(target - margin) + (1 - label) * F.relu(target + margin)


def margin_loss(margin: Tensor, label: Tensor, target: float = 2.0) -> Tensor:
    """Return Llama 2's loss, which demands a wider margin of a stronger preference. A tie costs nothing."""
    side, strength = _side_and_strength(margin, label)
    return side.abs() * F.softplus(target * strength - side * margin)


def scaled_loss(margin: Tensor, label: Tensor) -> Tensor:
    """Return HelpSteer2-Preference's loss: the binary loss, weighted by the strength of the preference."""
    side, strength = _side_and_strength(margin, label)
    return strength * F.softplus(-side * margin)


def rao_kupper(margin: Tensor, label: Tensor, threshold: float = 2.0) -> Tensor:
    """Return the negative log-likelihood of a label in {0, 0.5, 1}, where a tie is an outcome of its own."""
    _require_same_shape(margin, label)
    a_wins = F.softplus(math.log(threshold) - margin)
    b_wins = F.softplus(math.log(threshold) + margin)
    tie = a_wins + b_wins - math.log(threshold**2 - 1)
    return torch.where(label > 0.5, a_wins, torch.where(label < 0.5, b_wins, tie))


def ipo(margin: Tensor, label: Tensor, beta: float) -> Tensor:
    """Return the IPO loss, which pulls the difference of per-token log-ratios to 1 / (2β) for a label of 1.

    `margin` is β times that difference.
    """
    _require_same_shape(margin, label)
    return (label * (margin - 0.5).square() + (1 - label) * (margin + 0.5).square()) / beta**2


def _side_and_strength(margin: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Return the preferred side (1 for A, -1 for B, 0 for a tie), and the preference's strength from 0 to 1."""
    _require_same_shape(margin, label)
    return torch.sign(label - 0.5), (2 * label - 1).abs()


def _require_same_shape(margin: Tensor, label: Tensor) -> None:
    # (B, 1) against (B,) would broadcast, and train every pair on its batch's mean label.
    if margin.shape != label.shape:
        raise ValueError(f"margin has shape {tuple(margin.shape)} but label has {tuple(label.shape)}; they must match")
