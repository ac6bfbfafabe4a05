"""Proving that an exported model scores as the trained one did."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordray.config import Config
from ordray.data.tokens.tokenizer import Tokens
from ordray.errors import RunError
from ordray.models.files.lookup import find_model
from ordray.models.files.weights import DTYPES, weight_bytes
from ordray.models.inference import Frozen
from ordray.models.packing.checks import agree
from ordray.models.scorer import Output
from ordray.models.token_budget import free_bytes

_WEIGHTS_FRACTION = 0.7  # of a GPU's free memory; activations need the rest
_ROUNDING_ERRORS = 4
"""How many times its own rounding error an export may differ from the trained model."""


def verify(folder: Path, config: Config, sequences: list[Tokens], expected: np.ndarray, device: torch.device) -> None:
    """Reload the export, and raise RunError unless its outputs for `sequences` match `expected`.

    It runs on the training device, whose kernels gave the expected values, or on the CPU if it does not fit there. The
    outputs are a reward model's scores, or a policy's log-probabilities.
    """
    source = find_model(str(folder), "the export", config.trust_remote_code)
    precision = config.train.precision
    output: Output = "logprob" if config.model.kind == "dpo" else "score"
    fits = device.type == "cpu" or weight_bytes(source, precision) < _WEIGHTS_FRACTION * free_bytes(device)
    device_map = str(device) if fits else "cpu"
    longest = max(len(ids) for ids, _ in sequences)
    model = Frozen(source, output, precision, longest, device_map)

    actual = model(sequences)
    if agree(torch.from_numpy(actual), torch.from_numpy(expected), output, DTYPES[precision], device):
        return
    # They differ by more than is usual. That still passes if rounding alone moves this model's outputs about as far.
    difference = np.abs(actual - expected).max()
    tolerance = _ROUNDING_ERRORS * _rounding_error(model, sequences)
    if difference > tolerance:
        raise RunError(f"The exported model gives {actual.tolist()} where the trained one gave {expected.tolist()}.")


def _rounding_error(model: Frozen, sequences: list[Tokens]) -> float:
    """Return how far the model's outputs move when its embeddings are changed in their last bit.

    Every later layer then rounds otherwise, as it does once LoRA is merged. The effect grows with the model's depth.
    """
    generator = torch.Generator().manual_seed(0)

    def change_last_bit(embedding: nn.Module, inputs: Any, states: Tensor) -> Tensor:
        steps = torch.randint(-1, 2, states.shape, generator=generator).to(states)
        return states + states * steps * torch.finfo(states.dtype).eps

    unchanged = model(sequences)
    with model.scorer.model.get_input_embeddings().register_forward_hook(change_last_bit):
        changed = np.stack([model(sequences) for _ in range(3)])
    return float(np.abs(changed - unchanged).max())
