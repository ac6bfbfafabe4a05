"""The batch and learning rate of each step. Both follow from the seed and the step, so a resume is exact."""

import math

import numpy as np

from ordray import hashing
from ordray.config.training import Train


class Schedule:
    def __init__(
        self, settings: Train, seed: int, keys: np.ndarray, prompts: np.ndarray, are_rankings: bool = False
    ) -> None:
        """Schedule the training pairs whose hashed ids are `keys` and whose prompts' hashes are `prompts`.

        With `are_rankings`, the pairs of one prompt stay in one batch where they can.
        """
        self._are_rankings = are_rankings
        self._settings = settings
        self._seed = seed
        self._keys = keys
        self._prompts = prompts
        self._steps_per_epoch = math.ceil(len(keys) / settings.batch_size)
        self.steps = settings.epochs * self._steps_per_epoch
        if settings.max_steps:
            self.steps = min(self.steps, settings.max_steps)
        self._cached_epoch: tuple[int, list[np.ndarray]] = (-1, [])

    def epoch(self, step: int) -> int:
        return step // self._steps_per_epoch

    def pairs(self, step: int) -> np.ndarray:
        """Return a step's batch, as indices of training pairs. Steps count from 0; an epoch holds every pair once."""
        epoch, index = divmod(step, self._steps_per_epoch)
        if self._cached_epoch[0] != epoch:
            self._cached_epoch = epoch, self._epoch_batches(epoch)
        return self._cached_epoch[1][index]

    def lr(self, step: int) -> float:
        """Return a step's learning rate: a linear warm-up, then a cosine decay toward zero. It is never zero."""
        peak = float(self._settings.lr)
        warmup = math.ceil(self._settings.warmup_ratio * self.steps)
        if step < warmup:
            return peak * (step + 1) / warmup
        return peak * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def evaluations(self) -> set[int]:
        """Return the step counts after which the model is evaluated, evenly spaced from 0 to the last step."""
        points = self._settings.evaluations
        if points == 0:
            return set()
        return {round(self.steps * point / points) for point in range(points + 1)}

    def _epoch_batches(self, epoch: int) -> list[np.ndarray]:
        """Return an epoch's batches, of shuffled pairs or of pairs grouped by prompt, in a seeded order."""
        draw = hashing.uniform(self._keys, self._seed, f"order/{epoch}")
        cuts = range(self._settings.batch_size, len(draw), self._settings.batch_size)
        if self._settings.batching == "shuffled" and not self._are_rankings:
            return np.split(draw.argsort(), cuts)
        order = np.lexsort((draw, hashing.uniform(self._prompts, self._seed, f"prompts/{epoch}")))
        if self._are_rankings:
            steps = np.split(order, _cut_between_prompts(cuts, self._prompts[order]))
        else:
            steps = np.split(order, cuts)
        step_order = hashing.uniform(np.arange(len(steps)), self._seed, f"steps/{epoch}").argsort()
        return [steps[index] for index in step_order]


def _cut_between_prompts(cuts: range, prompts: np.ndarray) -> list[int]:
    """Move each batch boundary in `cuts` to the nearest change of prompt that leaves no batch empty.

    A boundary stays where it is if no such change is less than one batch away.
    """
    changes = np.flatnonzero(prompts[1:] != prompts[:-1]) + 1
    moved = [0]
    for cut in cuts:
        after = np.searchsorted(changes, cut)
        near = [int(row) for row in changes[max(after - 1, 0) : after + 1] if abs(row - cut) < cuts.step]
        moved.append(min((row for row in near if row > moved[-1]), key=lambda row: abs(row - cut), default=cut))
    return moved[1:]
