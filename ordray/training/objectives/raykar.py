"""Raykar et al.'s model of votes, which learns each rater's confusion matrix beside the reward model."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ordray.config import Config
from ordray.errors import UserError
from ordray.labels.votes import LevelVotes
from ordray.training.objectives.objective import Objective, PairLoss
from ordray.training.progress import Learned, RaterAnswers

_INITIAL_AGREEMENT = 0.7
"""The initial probability that a rater's vote agrees with the hidden winner, on a scale of two levels."""


class Raykar(PairLoss):
    """A pair has a hidden winner, A with probability σ(margin), and each rater their own answers to a winner.

    The answers to B are the mirror image of those to A, so that it does not matter which response is called A.
    """

    def __init__(self, votes: LevelVotes, prior: float) -> None:
        super().__init__()
        self._votes = votes
        self._prior = prior
        leaning = torch.linspace(1 - _INITIAL_AGREEMENT, _INITIAL_AGREEMENT, len(votes.levels))
        self.logits = nn.Parameter(leaning.log().repeat(len(votes.raters), 1))  # (raters, levels), if A wins
        self._vote_counts = torch.from_numpy(np.bincount(votes.rater, minlength=len(votes.raters))).float()

    def forward(self, margin: Tensor, label: Tensor, rows: np.ndarray) -> Tensor:
        """Return the negative log-likelihood of each pair's votes, with its hidden winner summed out."""
        pair, rater, level = (torch.from_numpy(array).to(margin.device) for array in self._votes.of(rows))
        logp = self.logits.log_softmax(1).to(margin)
        if_a = F.logsigmoid(margin).index_add(0, pair, logp[rater, level])
        if_b = F.logsigmoid(-margin).index_add(0, pair, logp.flip(1)[rater, level])
        return -torch.logaddexp(if_a, if_b)

    def penalty(self) -> Tensor:
        """Return a prior that pulls each rater toward all of them pooled, with the weight of `prior` votes."""
        logp = self.logits.log_softmax(1)
        pooled = self._vote_counts.to(logp) @ logp.detach().exp() / self._vote_counts.sum()
        return -self._prior * (logp @ pooled).sum()

    def learned(self) -> Learned:
        rows = zip(self._votes.raters, self._vote_counts.tolist(), self.logits.softmax(1).tolist(), strict=True)
        raters = [
            RaterAnswers(rater=name, votes=int(cast), model_labelled=name in self._votes.models, if_a_wins=answers)
            for name, cast, answers in sorted(rows, key=lambda row: -row[1])
        ]
        return Learned(levels=self._votes.levels.tolist(), raters=raters)


def _check_config(config: Config) -> None:
    if (config.labels.aggregate, config.labels.scale, config.labels.tied_ratio) != ("mean", "soft", None):
        raise UserError("loss.name=raykar reads each vote. Leave labels.aggregate, scale and tied_ratio unset.")


def _check_votes(votes: LevelVotes) -> None:
    if "" in votes.raters or len(votes.raters) < 2 or len(votes.levels) < 2:
        raise UserError(
            "loss.name=raykar needs two or more raters and levels, and to know who cast each vote. "
            "Set data.columns.rater or data.vote_columns.rater, or use loss.name=cross-entropy."
        )


OBJECTIVE = Objective(
    lambda job: Raykar(job.level_votes, job.config.labels.prior), check_config=_check_config, check_votes=_check_votes
)
