"""The two things that can be trained: a model that reads tokens, and a linear head on cached features."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ordray.models.batches import Padded
from ordray.models.inference import costs_of, token_budget
from ordray.models.loading import load_trainable
from ordray.models.microbatches import share_out
from ordray.models.paths import choose_path
from ordray.models.scorer import Scorer
from ordray.training import engine as engines
from ordray.training.group import device
from ordray.training.job import Job


@dataclass(frozen=True)
class MicroBatch:
    rows: np.ndarray
    """Of the pairs that were planned. With none, it only keeps this rank in step with the others."""
    sequences: np.ndarray
    sides: Tensor
    """Each pair's two places among `sequences`."""
    inputs: Any
    tokens: int = 0
    padding: int = 0


class Learner(Protocol):
    engine: Any
    path: str

    def plan(self, pairs: np.ndarray) -> list[MicroBatch]:
        """This rank's share of the pairs."""

    def outputs(self, batch: MicroBatch) -> Tensor:
        """What the model gives for each of the batch's sequences."""

    def weights(self) -> dict[str, Tensor]:
        """The trained weights. All ranks must call it; rank 0 gets them."""


class ModelLearner:
    def __init__(self, job: Job) -> None:
        config, sequences = job.config, job.sequences
        settings = config.train
        with engines.sharded_loading(settings):
            precision = engines.weights_precision(settings)
            model, _ = load_trainable(job.source, config.model, precision, config.seed, engines.gathered)
        if settings.gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": settings.zero_stage == 3})
        self._scorer = scorer = Scorer(model, "logprob" if config.model.kind == "dpo" else "score", job.source.causal)
        self._sequences = sequences
        self.engine = engines.start(scorer, settings)
        scorer.device = device()
        longest = int(sequences.length.max())
        self.path = choose_path(scorer, longest, settings.precision, self.engine)
        self._budget = (
            self._agreed_budget(float(settings.gpus)) if settings.token_budget == "auto" else settings.token_budget
        )
        scorer.lockstep = max(self._budget, 2 * longest) if settings.zero_stage == 3 else None
        self._costs = costs_of(scorer, sequences.prompt, sequences.start, sequences.length)
        if settings.zero_stage in (2, 3):  # each micro-batch ends in a reduction of all gradients, so few are best
            self._costs = replace(self._costs, enough=math.inf)

    def plan(self, pairs: np.ndarray) -> list[MicroBatch]:
        batches = []
        for rows in share_out(pairs, self._costs, dist.get_world_size(), self._budget)[dist.get_rank()]:
            stand_in = pairs.flat[self._sequences.length[pairs].argmin()]
            sequences, sides = _distinct(pairs[rows], stand_in)
            inputs = self._scorer.collate(self._sequences.tokens(sequences))
            tokens = sum(part.ids.numel() for part in inputs)
            padding = sum(int((part.mask == 0).sum()) for part in inputs if isinstance(part, Padded))
            batches.append(
                MicroBatch(np.array(rows, int), sequences, sides, inputs, tokens, padding if rows else tokens)
            )
        return batches

    def outputs(self, batch: MicroBatch) -> Tensor:
        return self.engine(batch.inputs)

    def weights(self) -> dict[str, Tensor]:
        weights = {}
        for name, weight in self._scorer.model.named_parameters():
            if weight.requires_grad:
                with engines.gathered(weight, change=False):
                    if dist.get_rank() == 0:
                        weights[name] = weight.detach().to("cpu", copy=True)
        return weights

    def _agreed_budget(self, gpus: float) -> int:
        trained = sum(
            getattr(weight, "ds_numel", weight.numel()) for weight in self._scorer.parameters() if weight.requires_grad
        )
        sharers = dist.get_world_size() if self.engine.zero_optimization_stage() else 1
        # The gradients and Adam's two moments are not allocated until the first step.
        budget = torch.tensor(token_budget(self._scorer, True, 12 * trained // sharers, gpus), device=device())
        dist.all_reduce(budget, dist.ReduceOp.MIN)
        return int(budget)


class HeadLearner:
    path = "cached features"

    def __init__(self, job: Job, features: np.ndarray) -> None:
        seen = features[np.unique(job.train)]
        spread = torch.from_numpy(seen.std(0, dtype=np.float64)).float()
        # A constant feature is left out. No mean is subtracted: it would cancel in every margin.
        self._scale = torch.where(spread > 1e-6, 1 / spread, 0.0)
        self._features = torch.from_numpy(features)
        self._head = nn.Linear(features.shape[1], 1, bias=False)
        nn.init.zeros_(self._head.weight)
        self.engine = engines.start(self._head, job.config.train.model_copy(update={"precision": "fp32"}))

    def plan(self, pairs: np.ndarray) -> list[MicroBatch]:
        rows = np.arange(dist.get_rank(), len(pairs), dist.get_world_size())
        sequences, sides = _distinct(pairs[rows], pairs.flat[0])
        inputs = self._features.index_select(0, torch.from_numpy(sequences)) * self._scale
        return [MicroBatch(rows, sequences, sides, inputs)]

    def outputs(self, batch: MicroBatch) -> Tensor:
        return self.engine(batch.inputs.to(device()))[:, 0]

    def weights(self) -> dict[str, Tensor]:
        with engines.gathered(self._head.weight, change=False):
            return {"head": self._head.weight.detach().cpu() * self._scale}


def _distinct(pairs: np.ndarray, stand_in: int) -> tuple[np.ndarray, Tensor]:
    sequences, sides = np.unique(pairs, return_inverse=True)
    return sequences if len(pairs) else np.array([stand_in]), torch.from_numpy(sides.reshape(pairs.shape))
