"""The two things that can be trained: a model that reads tokens, and a linear head on cached features."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ordray.models.head import pooled_head, trained_head
from ordray.models.inference import costs_of
from ordray.models.loading import DTYPES, load_trainable
from ordray.models.memory import measured_budget
from ordray.models.packing.balance import balance
from ordray.models.packing.collate import Padded
from ordray.models.packing.probe import choose_path
from ordray.models.scorer import Output, Scorer
from ordray.tokens.tokenizer import Tokens
from ordray.training import engine as engines
from ordray.training.group import of_all_ranks, of_any_rank
from ordray.training.job import Job
from ordray.training.recovery.restart import out_of_memory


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
    """It starts in training mode, with its optimizer's state allocated."""

    engine: Any
    device: torch.device
    compute_path: str
    arithmetic: str
    new_weights: list[str]
    budget: int
    """The most tokens in a micro-batch; the same on all ranks."""

    def smaller_budget(self) -> int:
        """To try after running out of memory."""

    def idle(self) -> None:
        """A forward and a backward pass that add nothing to the gradient."""

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        """This rank's part of the pairs."""

    def outputs(self, batch: MicroBatch) -> Tensor:
        """What the model gives for each of the batch's sequences."""

    def weights(self) -> dict[str, Tensor]:
        """The trained weights. All ranks must call it; rank 0 gets them."""


class ModelLearner:
    def __init__(self, job: Job, device: torch.device) -> None:
        config, sequences = job.config, job.sequences
        settings, longest = config.train, int(sequences.length.max())
        precision, sharded = engines.weights_precision(settings), partial(engines.sharded_loading, settings, device)
        model, _, self.new_weights = load_trainable(
            job.source, config.model, precision, config.seed, sharded, engines.gathered
        )
        if settings.gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": settings.zero_stage == 3})
        output: Output = "logprob" if config.model.kind == "dpo" else "score"
        self._scorer = scorer = Scorer(model, output, job.source.causal, pooled_head(job.source))
        self._sequences, self._most_tokens = sequences, 1
        self.engine = engines.start(scorer, settings, device)
        self.device = scorer.device = device
        self.compute_path = str(choose_path(scorer, DTYPES[settings.precision], True, of_any_rank))
        self.arithmetic = scorer.arithmetic
        self.engine.train()
        engines.allocate_state(self.engine, self.idle)
        self.budget = self._measure(settings.gpus) if settings.token_budget == "auto" else settings.token_budget
        scorer.lockstep = max(self.budget, 2 * longest) if settings.zero_stage == 3 else None
        self._costs = costs_of(
            scorer, sequences.prompt, sequences.start, sequences.length, lambda index: sequences.tokens([index])[0]
        )
        if settings.zero_stage in (2, 3):  # each micro-batch ends in a reduction of all gradients, so few are best
            self._costs = replace(self._costs, enough=math.inf)

    def _measure(self, gpus: float) -> int:
        """From a real pass over the longest sequence. All of it counts as response, which for DPO takes logits."""
        ids = self._sequences.tokens([int(self._sequences.length.argmax())])[0].ids
        self.idle()  # so that the gradients' own memory is not taken for the tokens'
        budget = measured_budget(lambda: self._pass(Tokens(ids, 1)), len(ids), self._scorer, self.device, gpus or 1)
        engines.drop_gradients(self.engine)
        return min(of_all_ranks(budget))

    def smaller_budget(self) -> int:
        if self.budget <= self._sequences.length.max():  # no micro-batch is then larger than the longest pair
            raise out_of_memory() from None
        return math.ceil(min(self.budget, self._most_tokens) / 2)

    def idle(self) -> None:
        self._pass(Tokens(self._sequences.tokens([0])[0].ids[:2], 1))

    def _pass(self, tokens: Tokens) -> None:
        self.engine.backward(0 * self.engine(self._scorer.collate([tokens])).sum(), scale_wrt_gas=False)

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        batches = []
        for rows in balance(pairs, self._costs, dist.get_world_size(), budget)[dist.get_rank()]:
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
        self._most_tokens = max(self._most_tokens, batch.tokens)
        return self.engine(batch.inputs)

    def weights(self) -> dict[str, Tensor]:
        weights = {}
        engines.release_weights(self.engine)
        head = {"head": self._scorer.head.weight} if self._scorer.head else {}
        for name, weight in (dict(self._scorer.model.named_parameters()) | head).items():
            if weight.requires_grad:
                with engines.gathered(weight, change=False):
                    if dist.get_rank() == 0:
                        weights[name] = weight.detach().to("cpu", copy=True)
        return weights


class HeadLearner:
    """It learns a change to the head of the run that it starts from, or to one of zeros."""

    compute_path = arithmetic = "cached features"
    budget = 0  # it reads no tokens

    def __init__(self, job: Job, features: np.ndarray, device: torch.device) -> None:
        self.device, self.new_weights = device, list[str]()
        seen = features[np.unique(job.train)]
        spread = torch.from_numpy(seen.std(0, dtype=np.float64)).float()
        # A constant feature is left out. No mean is subtracted: it would cancel in every margin.
        self._scale = torch.where(spread > 1e-6, 1 / spread, 0.0)
        self._features = torch.from_numpy(features)
        self._head = nn.Linear(features.shape[1], 1, bias=False)
        nn.init.zeros_(self._head.weight)
        has_head = job.source.continues_head
        self._start, bias = (
            trained_head(job.source, DTYPES[job.config.train.precision])
            if has_head
            else (torch.zeros(1, features.shape[1]), 0.0)
        )
        self._first_scores = (self._features @ self._start[0] + bias).to(device) if has_head else None
        self.engine = engines.start(self._head, job.config.train.model_copy(update={"precision": "fp32"}), device)
        engines.allocate_state(self.engine, self.idle)

    def smaller_budget(self) -> int:
        raise out_of_memory() from None

    def idle(self) -> None:
        self.engine.backward(0 * self.engine(self._features[:1].to(self.device)).sum(), scale_wrt_gas=False)

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        rows = np.arange(dist.get_rank(), len(pairs), dist.get_world_size())
        sequences, sides = _distinct(pairs[rows], pairs.flat[0])
        inputs = self._features.index_select(0, torch.from_numpy(sequences)) * self._scale
        return [MicroBatch(rows, sequences, sides, inputs)]

    def outputs(self, batch: MicroBatch) -> Tensor:
        change = self.engine(batch.inputs.to(self.device))[:, 0]
        return change if self._first_scores is None else change + self._first_scores[batch.sequences]

    def weights(self) -> dict[str, Tensor]:
        engines.release_weights(self.engine)
        with engines.gathered(self._head.weight, change=False):
            return {"head": self._start + self._head.weight.detach().cpu() * self._scale}


def _distinct(pairs: np.ndarray, stand_in: int) -> tuple[np.ndarray, Tensor]:
    sequences, sides = np.unique(pairs, return_inverse=True)
    return sequences if len(pairs) else np.array([stand_in]), torch.from_numpy(sides.reshape(pairs.shape))
