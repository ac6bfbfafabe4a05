"""Running a frozen model over many sequences."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from ordray import chance
from ordray.errors import RunError
from ordray.models.loading import load_frozen
from ordray.models.microbatches import Costs, share_out
from ordray.models.paths import choose_path
from ordray.models.process import tune_process
from ordray.models.scorer import Output, Scorer
from ordray.models.source import ModelSource
from ordray.pairs.encoding import Tokens

CPU_BUDGET = 4096
_GPU_BUDGET = 32768
_CPU_BYTES = 4 << 30
_CPU_PACK = 768


def token_budget(scorer: Scorer, training: bool, reserved: int = 0, gpus: float = 1) -> int:
    """The most tokens in a micro-batch: on a GPU, what half of the free memory beyond `reserved` bytes holds."""
    config, checkpointing = scorer.config, scorer.model.is_activation_checkpointing
    state = config.hidden_size * scorer.model.dtype.itemsize
    layer = 30 * state  # bytes of one token's activations
    per_token = 2 * layer + training * config.num_hidden_layers * (state if checkpointing else layer)
    if scorer.output == "logprob" and training and not checkpointing:
        per_token += 4 * config.vocab_size
    if scorer.device.type != "cuda":
        return int(np.clip(_CPU_BYTES // per_token, 256, CPU_BUDGET))
    free, total = torch.cuda.mem_get_info(scorer.device)
    room = min(free, gpus * total - torch.cuda.memory_reserved(scorer.device)) - reserved  # trials may share a GPU
    return int(np.clip(room // 2 // per_token, 256, _GPU_BUDGET))


def costs_of(scorer: Scorer, prompt: np.ndarray, start: np.ndarray, length: np.ndarray) -> Costs:
    if scorer.packed:
        return Costs(prompt, start, length - start, _CPU_PACK if scorer.device.type == "cpu" else math.inf)
    # In lockstep a micro-batch is one rectangle, which may be as wide as the longest sequence.
    return Costs(prompt, np.zeros_like(length), np.full_like(length, length.max()) if scorer.lockstep else length)


class Frozen:
    """A loaded model on its fastest path."""

    def __init__(
        self, source: ModelSource, output: Output, precision: str, longest: int, device_map: str = "cpu"
    ) -> None:
        self.scorer = load_frozen(source, output, precision, device_map)
        self.path = choose_path(self.scorer, longest, precision)
        self.budget = token_budget(self.scorer, training=False)
        self._name = source.name

    @torch.inference_mode()
    def __call__(self, sequences: Sequence[Tokens]) -> np.ndarray:
        """A value or a row of features for each sequence. Running out of memory halves the budget and goes on."""
        prompts = np.array([chance.key_of(ids[:start].tobytes()) for ids, start in sequences], np.uint64)
        starts, lengths = np.array([(start, len(ids)) for ids, start in sequences]).T
        costs = costs_of(self.scorer, prompts, starts, lengths)
        values: dict[int, torch.Tensor] = {}
        while len(left := np.array([index for index in range(len(sequences)) if index not in values])):
            for rows in share_out(left[:, None], costs, 1, self.budget)[0]:
                try:
                    found = self.scorer(self.scorer.collate([sequences[index] for index in left[rows]]))
                except torch.OutOfMemoryError:
                    if len(rows) == 1:
                        raise RunError(
                            f"{self._name} runs out of memory on one text of {lengths[left[rows[0]]]} tokens. "
                            "Lower data.max_length, or raise oracle.gpus."
                        ) from None
                    self.budget //= 2
                    break
                values.update(zip(left[rows].tolist(), found, strict=True))
        result = torch.stack([values[index] for index in range(len(sequences))]).cpu().numpy()
        if not np.isfinite(result).all():
            raise RunError(
                f"{self._name} gives a value that is not finite. Check its weights, or use train.precision=fp32."
            )
        return result


def start_frozen(
    source: ModelSource, output: Output, precision: str, longest: int, threads: int, gpus: float
) -> Frozen:
    """Load a model on what this process was given. With several GPUs its layers are spread over them."""
    tune_process(threads)
    device_map = "cpu" if not gpus or not torch.cuda.is_available() else "auto" if gpus > 1 else "cuda"
    return Frozen(source, output, precision, longest, device_map)
