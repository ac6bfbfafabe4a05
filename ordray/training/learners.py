"""The two things that can be trained: a model that reads tokens, and a linear head on cached features."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ordray.data.tokens.tokenizer import Tokens
from ordray.models.files.head import initial_head, inverse_std, pooled_head
from ordray.models.files.weights import DTYPES, load_trainable
from ordray.models.inference import sequence_costs
from ordray.models.packing.balance import balance
from ordray.models.packing.collate import Padded
from ordray.models.packing.probe import choose_path, try_compiling
from ordray.models.scorer import Output, Scorer
from ordray.models.token_budget import GPU_BUDGET, measured_budget
from ordray.training import engine as engines
from ordray.training.group import all_gather, first_of_any_rank
from ordray.training.job import Job
from ordray.training.recovery.retries import out_of_memory


@dataclass(frozen=True)
class MicroBatch:
    rows: np.ndarray
    """Indices into the pairs given to `plan`. If empty, the batch only keeps this rank in step with the others."""
    sequences: np.ndarray
    """The distinct sequences of those pairs, as indices into the job's sequences."""
    sides: Tensor
    """The positions in `sequences` of each pair's responses A and B, shape (pairs, 2)."""
    inputs: Any
    tokens: int = 0
    padding: int = 0


class Learner(Protocol):
    """A model in a DeepSpeed engine. It starts in training mode, with its optimizer's state allocated."""

    engine: Any
    device: torch.device
    compute_path: str
    arithmetic: str
    """The device type, kernel and dtype, which together decide how the outputs are rounded."""
    new_weights: list[str]
    """The names of the weights that the pretrained model lacked, and that start at random."""
    budget: int
    """The most tokens in a micro-batch; the same on all ranks."""

    def smaller_budget(self) -> int:
        """Return the token budget to try after running out of memory. Raise RunError if none would help."""

    def idle(self) -> None:
        """Run a forward and a backward pass that add nothing to the gradient, but take part in the collectives."""

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        """Return this rank's part of `pairs`, collated into micro-batches. All ranks get equally many."""

    def outputs(self, batch: MicroBatch) -> Tensor:
        """Return the model's score or log-probability for each of the batch's sequences, shape (sequences,)."""

    def weights(self) -> dict[str, Tensor]:
        """Return the trained weights by name, on the CPU. All ranks must call it; only rank 0 is sure to get them."""


class ModelLearner:
    """A transformers model that reads tokens, with all its weights trained or with LoRA."""

    def __init__(self, job: Job, device: torch.device) -> None:
        settings = job.config.train
        sequences = job.sequences
        self.device = device
        self._sequences = sequences
        self._longest = int(job.train.flat[sequences.length[job.train].argmax()])
        """The index of the longest training sequence. Held-out ones may be far longer, and are scored one at a time."""
        self._most_tokens = 1
        """The tokens in the largest micro-batch so far."""

        self._scorer, self.new_weights = _load_scorer(job, device)  # new: the names of weights that start at random
        self.engine = engines.start(self._scorer, settings, device)
        self._scorer.device = device

        # Choose how to compute: padded or packed batches, and compiled or not. If any rank objects, all fall back.
        choose_path(self._scorer, DTYPES[settings.precision], backward=True, of_any_rank=first_of_any_rank)
        if settings.compile is True:
            try_compiling(self._scorer, backward=True, of_any_rank=first_of_any_rank)
        self.compute_path = str(self._scorer.compute_path)
        self.arithmetic = self._scorer.arithmetic

        self.engine.train()
        engines.allocate_state(self.engine, self.idle)
        if settings.token_budget == "auto":
            self.budget = self._measure_budget(settings.gpus)
        else:
            self.budget = settings.token_budget
        if settings.zero_stage == 3:
            # All ranks must call each layer equally often, so all plan for the largest possible micro-batch:
            # the token budget, or one pair of the longest sequences if that is more.
            self._scorer.lockstep = max(self.budget, 2 * int(sequences.length[self._longest]))

        self._costs = sequence_costs(  # what each sequence takes of a micro-batch's token budget
            self._scorer,
            sequences.prompt,
            sequences.start,
            sequences.length,
            tokens=lambda index: sequences.tokens([index])[0],
            widest=int(sequences.length[self._longest]),
        )
        if settings.zero_stage in (2, 3):
            # Each micro-batch ends in a reduction of all gradients, so make few: no size below the budget is `enough`.
            self._costs = replace(self._costs, enough=math.inf)

    def _measure_budget(self, gpus: float) -> int:
        """Return the token budget that fits on all ranks, measured with real passes over the longest sequence.

        The whole sequence counts as response, which is the worst case for DPO, where response tokens need logits.
        """
        ids = self._sequences.tokens([self._longest])[0].ids

        def measure(copies: int) -> int:
            # Each copy is rotated differently, because a packed batch would compute identical ones only once.
            sequences = [Tokens(np.roll(ids, shift), start=1) for shift in range(copies)]
            work = partial(self._null_pass, sequences)
            own_budget = measured_budget(work, copies * len(ids), self._scorer, self.device, gpus or 1)
            return min(all_gather(own_budget))

        self.idle()  # allocate the gradients first, so that their memory is not counted as the tokens'
        budget = measure(copies=1)
        # A GPU's peak includes costs that do not grow with the tokens, such as the embedding's gradient. They make the
        # first budget too small, but safe to try, and a pass of that size spreads them over many tokens.
        holds_more_copies = budget >= 2 * len(ids)
        is_capped = budget >= GPU_BUDGET
        if self.device.type == "cuda" and holds_more_copies and not is_capped:
            budget = measure(copies=min(budget // len(ids), len(ids)))  # there are only len(ids) rotations
        engines.drop_gradients(self.engine)
        return budget

    def smaller_budget(self) -> int:
        if self.budget <= self._sequences.length[self._longest]:  # no micro-batch is then larger than the longest pair
            raise out_of_memory() from None
        return math.ceil(min(self.budget, self._most_tokens) / 2)

    def idle(self) -> None:
        self._null_pass([Tokens(self._sequences.tokens([0])[0].ids[:2], 1)])

    def _null_pass(self, sequences: list[Tokens]) -> None:
        """Run the sequences forward and backward, with their loss multiplied by zero."""
        self.engine.backward(0 * self.engine(self._scorer.collate(sequences)).sum(), scale_wrt_gas=False)

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        rows_by_rank = balance(pairs, self._costs, dist.get_world_size(), budget)
        return [self._micro_batch(pairs, rows) for rows in rows_by_rank[dist.get_rank()]]

    def _micro_batch(self, pairs: np.ndarray, rows: list[int]) -> MicroBatch:
        """Collate the pairs at `rows`. With no rows, the batch has the step's shortest sequence, as padding."""
        shortest = pairs.flat[self._sequences.length[pairs].argmin()]
        sequences, sides = _distinct_sequences(pairs[rows], stand_in=shortest)
        inputs = self._scorer.collate(self._sequences.tokens(sequences))
        tokens = sum(part.ids.numel() for part in inputs)
        if rows:
            padding = sum(int((part.mask == 0).sum()) for part in inputs if isinstance(part, Padded))
        else:
            padding = tokens
        return MicroBatch(np.array(rows, int), sequences, sides, inputs, tokens, padding)

    def outputs(self, batch: MicroBatch) -> Tensor:
        self._most_tokens = max(self._most_tokens, batch.tokens)
        return self.engine(batch.inputs)

    def weights(self) -> dict[str, Tensor]:
        weights = {}
        engines.release_weights(self.engine)
        parameters = dict(self._scorer.model.named_parameters())
        if self._scorer.head:
            parameters["head"] = self._scorer.head.weight
        for name, weight in parameters.items():
            if weight.requires_grad:
                with engines.gathered(weight, change=False):
                    if dist.get_rank() == 0:
                        weights[name] = weight.detach().to("cpu", copy=True)
        return weights


def _load_scorer(job: Job, device: torch.device) -> tuple[Scorer, list[str]]:
    """Load the job's model for training. Returns it with the names of the weights that start at random."""
    config = job.config
    trainable = load_trainable(
        job.source,
        config.model,
        engines.weights_precision(config.train),
        config.seed,
        sharded=partial(engines.sharded_loading, config.train, device),
        gathered=engines.gathered,
    )
    if config.train.gradient_checkpointing:
        trainable.model.activation_checkpointing_enable({"use_reentrant": config.train.zero_stage == 3})
    output: Output = "logprob" if config.model.kind == "dpo" else "score"
    return Scorer(trainable.model, output, job.source.causal, pooled_head(job.source)), trainable.new


class HeadLearner:
    """A linear head on scaled, cached features, learned as a change to the model's existing head or to zeros."""

    compute_path = arithmetic = "cached features"
    budget = 0  # it reads no tokens

    def __init__(self, job: Job, features: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.new_weights: list[str] = []
        self._feature_scale = inverse_std(features[np.unique(job.train)])  # a mean would cancel in every margin
        self._features = torch.from_numpy(features)
        self._head = nn.Linear(features.shape[1], 1, bias=False)
        nn.init.zeros_(self._head.weight)
        self._initial_head, bias = initial_head(job.source, job.config.train.precision, features.shape[1])
        self._initial_scores: Tensor | None = None
        if job.source.continues_head:
            self._initial_scores = (self._features @ self._initial_head[0] + bias).to(device)
        self.engine = engines.start(self._head, job.config.train.model_copy(update={"precision": "fp32"}), device)
        engines.allocate_state(self.engine, self.idle)

    def smaller_budget(self) -> int:
        raise out_of_memory() from None

    def idle(self) -> None:
        self.engine.backward(0 * self.engine(self._features[:1].to(self.device)).sum(), scale_wrt_gas=False)

    def plan(self, pairs: np.ndarray, budget: int) -> list[MicroBatch]:
        rows = np.arange(dist.get_rank(), len(pairs), dist.get_world_size())
        sequences, sides = _distinct_sequences(pairs[rows], pairs.flat[0])
        inputs = self._features.index_select(0, torch.from_numpy(sequences)) * self._feature_scale
        return [MicroBatch(rows, sequences, sides, inputs)]

    def outputs(self, batch: MicroBatch) -> Tensor:
        change = self.engine(batch.inputs.to(self.device))[:, 0]
        if self._initial_scores is None:
            return change
        return change + self._initial_scores[batch.sequences]

    def weights(self) -> dict[str, Tensor]:
        engines.release_weights(self.engine)
        with engines.gathered(self._head.weight, change=False):
            return {"head": self._initial_head + self._head.weight.detach().cpu() * self._feature_scale}


def _distinct_sequences(pairs: np.ndarray, stand_in: int) -> tuple[np.ndarray, Tensor]:
    """Return the distinct sequences of `pairs`, and each pair's positions among them.

    With no pairs, the only sequence is `stand_in`, so that the rank still has something to run.
    """
    sequences, sides = np.unique(pairs, return_inverse=True)
    if len(pairs) == 0:
        sequences = np.array([stand_in])
    return sequences, torch.from_numpy(sides.reshape(pairs.shape))
