"""Running a frozen model over many sequences."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ordray import hashing
from ordray.data.tokens.tokenizer import Tokens
from ordray.errors import RunError, UserError
from ordray.models import token_budget
from ordray.models.files.source import ModelSource
from ordray.models.files.weights import DTYPES, load_frozen, weight_bytes
from ordray.models.packing.balance import Costs, balance
from ordray.models.packing.probe import choose_path, try_compiling
from ordray.models.process import scoring_device
from ordray.models.scorer import Output, Scorer

_CPU_PACK_TOKENS = 768
_LONGEST_MEASURED = 2048
_WEIGHTS_FRACTION = 0.85  # of a GPU's memory; activations need the rest


def sequence_costs(
    scorer: Scorer,
    prompt: np.ndarray,
    start: np.ndarray,
    length: np.ndarray,
    tokens: Callable[[int], Tokens],
    widest: int | None = None,
) -> Costs:
    """Return each sequence's cost in tokens on the scorer's compute path, for planning micro-batches.

    `prompt` holds hashes of the prompts, `start` where the responses begin, and `tokens` fetches a sequence by index.
    In the result, `shared` tokens are paid for once per prompt and `own` tokens once per sequence, and a micro-batch
    of more than `enough` tokens is no faster. `widest` is the length of the longest sequence that shares a micro-batch.
    """
    if scorer.compute_path.kernel:  # packed, so a prompt is computed once for all its responses
        return Costs(
            prompt,
            shared=start,
            own=length - start,
            enough=_CPU_PACK_TOKENS if scorer.device.type == "cpu" else math.inf,
            prompt_ids=lambda index: tokens(index).ids[: start[index]],
        )
    nothing = np.zeros_like(length)
    if scorer.lockstep:  # under ZeRO-3 a micro-batch is one rectangle, which may be as wide as the longest sequence
        return Costs(prompt, shared=nothing, own=np.full_like(length, widest or length.max()))
    return Costs(prompt, shared=nothing, own=length)


class Frozen:
    """A model loaded for inference, on its fastest compute path, with a token budget per micro-batch."""

    @torch.inference_mode(False)  # under a caller's inference mode, the probe could not run backward
    def __init__(
        self,
        source: ModelSource,
        output: Output,
        precision: str,
        longest: int,
        device_map: str = "cpu",
        gpus: float = 1,
        compiled: bool = False,
    ) -> None:
        """Load the model. `longest` is the most tokens in a sequence, and `gpus` the share of GPUs that it may use.

        The compute path is the way that batches run: padded, or packed with some attention kernel. The budget is the
        most tokens in a micro-batch.
        """
        self._name = source.name
        self.scorer = load_frozen(source, output, precision, device_map)
        # Log-probabilities may be a DPO reference's, which must use the same kernel as the policy in training. So its
        # kernels must pass the same checks, including those of gradients.
        self.compute_path = choose_path(self.scorer, DTYPES[precision], backward=output == "logprob")
        if compiled:
            self.compute_path = try_compiling(self.scorer, backward=False)
        self.budget = token_budget.CPU_BUDGET
        if self.scorer.device.type == "cuda":
            self.budget = _measure_gpu_budget(self.scorer, min(longest, _LONGEST_MEASURED), gpus)

    @torch.no_grad()
    def __call__(self, sequences: Sequence[Tokens]) -> np.ndarray:
        """Return a value or a row of features per sequence. Running out of memory halves the budget and retries.

        A sequence is its token ids and the index at which its response starts. The budget is the most tokens in a
        micro-batch.
        """
        prompts = np.array([hashing.key_of(ids[:start].tobytes()) for ids, start in sequences], np.uint64)
        starts = np.array([start for _, start in sequences])
        lengths = np.array([len(ids) for ids, _ in sequences])
        costs = sequence_costs(self.scorer, prompts, starts, lengths, lambda index: sequences[index])

        values: dict[int, torch.Tensor] = {}
        initial_budget = self.budget
        while len(values) < len(sequences):
            pending = np.array([index for index in range(len(sequences)) if index not in values])
            # `balance` divides rows of sequence indices, usually pairs, into micro-batches. Here a row is one sequence.
            (micro_batches,) = balance(pending[:, None], costs, ranks=1, budget=self.budget)
            for rows in micro_batches:
                indices = pending[rows].tolist()
                try:
                    outputs = self.scorer(self.scorer.collate([sequences[index] for index in indices]))
                except torch.OutOfMemoryError:
                    if len(indices) == 1:
                        self.budget = initial_budget  # the budget was not at fault, and a server keeps running
                        raise RunError(
                            f"{self._name} runs out of memory on one text of {lengths[indices[0]]} tokens. "
                            "Raise oracle.gpus, or set data.max_length to cut long texts."
                        ) from None
                    self.budget //= 2
                    break  # and plan the rest anew
                values.update(zip(indices, outputs, strict=True))

        result = torch.stack([values[index] for index in range(len(sequences))]).cpu().numpy()
        if not np.isfinite(result).all():
            raise RunError(
                f"{self._name} gives a value that is not finite. Check its weights, or use train.precision=fp32."
            )
        return result


def _measure_gpu_budget(scorer: Scorer, tokens: int, gpus: float) -> int:
    """Return how many tokens fit a micro-batch, from a forward pass over one made-up sequence of `tokens` tokens."""
    made_up = Tokens(np.arange(tokens) % scorer.config.vocab_size, start=1)
    batches = scorer.collate([made_up])
    with torch.no_grad():
        return token_budget.measured_budget(lambda: scorer(batches), tokens, scorer, scorer.device, gpus)


def start_frozen(
    source: ModelSource, output: Output, precision: str, longest: int, threads: int, gpus: float, compiled: bool = False
) -> Frozen:
    """Load a frozen model on the threads and GPUs assigned to this process. Raises UserError if it does not fit.

    `gpus` is a fraction of one GPU, or a number of GPUs to spread the layers over. `longest` is the most tokens in a
    sequence.
    """
    device = scoring_device(threads, gpus)
    if device == "cpu":
        return Frozen(source, output, precision, longest, compiled=compiled)
    size = weight_bytes(source, precision)
    first_gpu = torch.device("cuda", 0)
    room = token_budget.free_bytes(first_gpu)
    own_room = token_budget.free_bytes(first_gpu, gpus)  # less than `room` if this process has a fraction of the GPU
    gpu_count = max(gpus, 1)
    if size > gpu_count * own_room:  # each GPU is taken to have as much room as the first
        raise _too_few_gpus_error(source.name, size, room, gpus)
    try:
        return Frozen(source, output, precision, longest, device, gpus, compiled)
    except torch.OutOfMemoryError:
        raise _too_few_gpus_error(source.name, size, room, gpus) from None


def _too_few_gpus_error(name: str, size: int, room: int, gpus: float) -> UserError:
    """Build the error that says how many GPUs, each with `room` free bytes, `size` bytes of weights need."""
    needed = max(math.ceil(size / (_WEIGHTS_FRACTION * room)), math.floor(gpus) + 1)
    return UserError(
        f"{name} has {size / 1e9:.1f} GB of weights, and does not fit oracle.gpus={gpus:g} with "
        f"{room / 1e9:.1f} GB free on a GPU. Set oracle.gpus={needed}, on nodes that have so many."
    )
