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
    scorer: Scorer, prompt: np.ndarray, start: np.ndarray, length: np.ndarray, tokens: Callable[[int], Tokens]
) -> Costs:
    """Return each sequence's cost in tokens on the scorer's compute path, for planning micro-batches.

    `prompt` holds hashes of the prompts, `start` where the responses begin, and `tokens` fetches a sequence by index.
    """
    if scorer.compute_path.kernel:
        enough = _CPU_PACK_TOKENS if scorer.device.type == "cpu" else math.inf
        return Costs(prompt, start, length - start, enough, lambda index: tokens(index).ids[: start[index]])
    # Under ZeRO-3 a micro-batch is one rectangle, which may be as wide as the longest sequence.
    return Costs(prompt, np.zeros_like(length), np.full_like(length, length.max()) if scorer.lockstep else length)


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
        self.scorer = scorer = load_frozen(source, output, precision, device_map)
        # A reference is probed as its policy is, backward too, so that both come to the same kernel.
        self.compute_path = choose_path(scorer, DTYPES[precision], backward=output == "logprob")
        if compiled:
            self.compute_path = try_compiling(scorer, backward=False)
        self.budget, self._name = token_budget.CPU_BUDGET, source.name
        if scorer.device.type == "cuda":
            tokens = min(longest, _LONGEST_MEASURED)
            batches = scorer.collate([Tokens(np.arange(tokens) % scorer.config.vocab_size, 1)])
            with torch.no_grad():
                self.budget = token_budget.measured_budget(lambda: scorer(batches), tokens, scorer, scorer.device, gpus)

    @torch.no_grad()
    def __call__(self, sequences: Sequence[Tokens]) -> np.ndarray:
        """Return a value or a row of features per sequence. Running out of memory halves the budget and retries."""
        prompts = np.array([hashing.key_of(ids[:start].tobytes()) for ids, start in sequences], np.uint64)
        starts, lengths = np.array([(start, len(ids)) for ids, start in sequences]).T
        costs = sequence_costs(self.scorer, prompts, starts, lengths, sequences.__getitem__)
        values: dict[int, torch.Tensor] = {}
        initial_budget = self.budget
        while len(pending := np.array([index for index in range(len(sequences)) if index not in values])):
            for rows in balance(pending[:, None], costs, 1, self.budget)[0]:
                try:
                    outputs = self.scorer(self.scorer.collate([sequences[index] for index in pending[rows]]))
                except torch.OutOfMemoryError:
                    if len(rows) == 1:
                        self.budget = initial_budget  # the budget was not at fault, and a server keeps running
                        raise RunError(
                            f"{self._name} runs out of memory on one text of {lengths[pending[rows[0]]]} tokens. "
                            "Lower data.max_length, or raise oracle.gpus."
                        ) from None
                    self.budget //= 2
                    break
                values.update(zip(pending[rows].tolist(), outputs, strict=True))
        result = torch.stack([values[index] for index in range(len(sequences))]).cpu().numpy()
        if not np.isfinite(result).all():
            raise RunError(
                f"{self._name} gives a value that is not finite. Check its weights, or use train.precision=fp32."
            )
        return result


def start_frozen(
    source: ModelSource, output: Output, precision: str, longest: int, threads: int, gpus: float, compiled: bool = False
) -> Frozen:
    """Load a frozen model on the threads and GPUs assigned to this process. Raises UserError if it does not fit."""
    if (device := scoring_device(threads, gpus)) == "cpu":
        return Frozen(source, output, precision, longest, compiled=compiled)
    size = weight_bytes(source, precision)
    first_gpu = torch.device("cuda", 0)
    room = token_budget.free_bytes(first_gpu)
    if size > max(gpus, 1) * token_budget.free_bytes(first_gpu, gpus):  # other processes may hold part of the GPU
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
