"""The parts of a step that only DPO has: the SFT term, and the metrics that TRL logs. Side 0 is response A."""

import numpy as np
import torch
from torch import Tensor

METRICS = ("rewards/chosen", "rewards/rejected", "logps/chosen", "logps/rejected")


def preferred_logprob(logprobs: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """Sum the responses' log-probabilities, shape (pairs, 2), each weighted by the share of people who prefer it."""
    return (weight * (label * logprobs[:, 0] + (1 - label) * logprobs[:, 1])).sum()


def preferred_tokens(tokens: np.ndarray, label: np.ndarray, weight: np.ndarray) -> float:
    """Sum the responses' token counts, shape (pairs, 2), each weighted by the share of people who prefer it."""
    return float(weight @ (label * tokens[:, 0] + (1 - label) * tokens[:, 1]))


def metric_sums(rewards: Tensor, logprobs: Tensor, label: Tensor) -> Tensor:
    """Sum each of `METRICS` over the pairs, from values of shape (pairs, 2). A tie counts half to each side."""
    a_won = (1 + torch.sign(label - 0.5)[:, None]) / 2
    return torch.cat([(a_won * values + (1 - a_won) * values.flip(1)).sum(0) for values in (rewards, logprobs)])
