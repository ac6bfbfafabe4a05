"""The ordered logit model of votes, with learned thresholds between the levels of the scale."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ordray.errors import UserError
from ordray.labels.votes import LevelVotes
from ordray.training.objectives.objective import Objective, PairLoss
from ordray.training.progress import Learned


class OrderedLogit(PairLoss):
    """P(vote ≤ k) = σ(t_k - margin), with thresholds that rise and are symmetric about 0."""

    def __init__(self, votes: LevelVotes) -> None:
        super().__init__()
        self._votes = votes
        counts = np.bincount(votes.level, minlength=len(votes.levels))
        below = torch.from_numpy(np.cumsum(counts + counts[::-1]) / (2 * counts.sum()))
        positive = below[len(counts) // 2 : -1].logit().float()  # the best fit if all margins are 0
        self.log_gaps = nn.Parameter(positive.diff(prepend=torch.zeros(1)).log())

    @property
    def thresholds(self) -> Tensor:
        """The rising thresholds between the levels, shape (levels - 1,), mirrored from the positive ones."""
        positive = self.log_gaps.exp().cumsum(0)
        return torch.cat([-positive.flip(0), positive.new_zeros(1 - len(self._votes.levels) % 2), positive])

    def forward(self, margin: Tensor, label: Tensor, rows: np.ndarray) -> Tensor:
        """Return the mean negative log-likelihood of each pair's votes."""
        thresholds = self.thresholds.to(margin)
        gaps = thresholds - margin[:, None]  # (pairs, levels - 1)
        # σ(b) - σ(a) = σ(b) σ(-a) (1 - e^(a - b)), which stays exact far from the thresholds.
        widths = F.pad(torch.log(-torch.expm1(-thresholds.diff())), (1, 1))
        logp = F.pad(F.logsigmoid(gaps), (0, 1)) + F.pad(F.logsigmoid(-gaps), (1, 0)) + widths  # (pairs, levels)
        pair, _, level = (torch.from_numpy(array).to(margin.device) for array in self._votes.of(rows))
        total = torch.zeros_like(margin).index_add(0, pair, logp[pair, level])
        return -total / torch.bincount(pair, minlength=len(rows))

    def learned(self) -> Learned:
        return Learned(levels=self._votes.levels.tolist(), thresholds=self.thresholds.tolist())


def _check_votes(votes: LevelVotes) -> None:
    if len(votes.levels) < 3:
        raise UserError(
            "loss.name=ordered-logit has nothing to learn from fewer than 3 levels, and these labels have "
            f"{len(votes.levels)}. Use loss.name=cross-entropy."
        )


OBJECTIVE = Objective(lambda job: OrderedLogit(job.level_votes), check_votes=_check_votes)
