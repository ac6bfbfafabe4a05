"""Choosing the fastest way to run a model that gives its plain results, by trying each on a few sequences."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ordray.errors import UserError
from ordray.models.batches import Batch
from ordray.models.scorer import Output, Scorer
from ordray.pairs.encoding import Tokens


def choose_path(
    scorer: Scorer, longest: int, precision: str = "fp32", run: Callable[[list[Batch]], Tensor] | None = None
) -> str:
    """Set the scorer's path for sequences of up to `longest` tokens, and describe it.

    `run` is what calls the scorer, if that is an engine.
    """
    scorer.use(packed=False)
    if not scorer.causal:
        return "padded (an encoder)"
    probes = _probes(scorer.config.vocab_size, min(longest, 24))

    def values() -> Tensor:
        with torch.no_grad():
            return (run or scorer)(scorer.collate(probes))

    plain = values()
    if scorer.output == "logprob" and not agree(plain, _own_logprobs(scorer, probes), scorer.output, precision):
        raise UserError(f"{type(scorer.model).__name__} changes its logits in a way that ordray cannot follow for DPO.")
    windows = (getattr(scorer.config, name, None) for name in ("sliding_window", "attention_chunk_size"))
    if (window := min(filter(None, windows), default=longest)) < longest:
        return f"padded (the text is longer than the attention window of {window})"
    reason = "packs give other values"
    for trimmed in (True, False):
        try:
            scorer.use(packed=True, trimmed=trimmed)
            if agree(values(), plain, scorer.output, precision):
                return "packed" if trimmed else "packed (with the whole last layer)"
        except (AttributeError, IndexError, TypeError, ValueError, RuntimeError) as error:
            reason = f"packs fail with {type(error).__name__}: {str(error).partition(chr(10))[0]}"
    scorer.use(packed=False)
    return f"padded ({reason})"


def agree(found: Tensor, expected: Tensor, output: Output, precision: str) -> bool:
    """Equal but for rounding. A GPU rounds even in fp32, and a sum of log-probabilities is large beside its errors."""
    exact = precision == "fp32" and not torch.cuda.is_available()
    tolerance = 1e-4 if exact else 1e-2 if output == "logprob" else 5e-2
    found, expected = found.float().cpu(), expected.float().cpu()
    return bool((found - expected).abs().max() <= tolerance * expected.abs().max().clamp(min=1.0))


def _probes(vocabulary: int, length: int) -> list[Tokens]:
    """Two prompts with three responses each: a model that lets one leak into the next shows it here."""
    chance = np.random.default_rng(0)
    start = max(length // 3, 1)
    probes = []
    for _ in range(2):
        prompt = chance.integers(vocabulary, size=start)
        for size in (1, max(length // 3, 1), max(length - start, 1)):
            probes.append(Tokens(np.concatenate([prompt, chance.integers(vocabulary, size=size)]), start))
    return probes


@torch.no_grad()
def _own_logprobs(scorer: Scorer, probes: list[Tokens]) -> Tensor:
    totals = []
    for ids, start in probes:
        row = torch.from_numpy(ids).to(scorer.device)
        logprobs = scorer.model(input_ids=row[None], use_cache=False).logits[0, start - 1 : -1].float().log_softmax(-1)
        totals.append(logprobs.gather(1, row[start:, None].to(logprobs.device)).sum())
    return torch.stack(totals)
