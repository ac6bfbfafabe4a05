"""Several policies' answers, without their texts, and whether a policy's have collapsed or loop."""

import functools
from dataclasses import dataclass

import numpy as np

from ordray.evaluation.policies.results import Flaw
from ordray.metrics.paired import FEWEST_GROUPS
from ordray.metrics.variety import prompts_sharing

_LOOP = 0.5
"""An answer loops if more than this share of it is repeats."""
_MOST_LOOPS = 0.2
"""The share of a policy's answers that may loop. Of 32 chat models on AlpacaEval, the worst has 0.03."""
_MOST_ADDED_REPETITION = 0.2
_FEWEST_DISTINCT = 0.5
_MOST_OF_ONE_CHOICE = 0.8
_FEWEST_SHORT = 0.9
_FEWEST_PHRASES = 0.25
"""As a share of the baseline's, since a task may call for answers of one form."""


@dataclass(frozen=True)
class PolicyAnswers:
    """One policy's answers, in arrays with an entry for each. A prompt may have several."""

    prompt: np.ndarray
    """An integer that is the same for one prompt in every policy."""
    score: np.ndarray
    gold: np.ndarray
    """NaN for an answer that is not rated."""
    wording: np.ndarray
    """Records of the type `variety.WORDING`."""
    row: np.ndarray
    """Where the caller keeps the answer's text."""

    def to(self, prompts: np.ndarray) -> "PolicyAnswers":
        """Return the answers to these sorted prompts, with each prompt replaced by its index among them."""
        keep = np.isin(self.prompt, prompts)
        index = np.searchsorted(prompts, self.prompt[keep])
        return PolicyAnswers(index, self.score[keep], self.gold[keep], self.wording[keep], self.row[keep])

    # What follows needs prompts that count from 0, as `to` gives them.

    def by_prompt(self, values: np.ndarray) -> np.ndarray:
        """Return each prompt's mean of its answers' known values; NaN if it has none."""
        is_known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.bincount(self.prompt, np.where(is_known, values, 0)) / np.bincount(self.prompt, is_known)

    def mean(self, values: np.ndarray) -> float:
        return float(self.by_prompt(values.astype(float)).mean())

    @functools.cached_property
    def copies(self) -> np.ndarray:
        """For each answer, the number of prompts that got it."""
        return prompts_sharing(self.prompt, self.wording["key"])

    @property
    def distinct(self) -> float:
        return self.mean(1 / self.copies)

    @functools.cached_property
    def distinct_phrases(self) -> float:
        by_sample = [self.mean(1 / prompts_sharing(self.prompt, phrase)) for phrase in self.wording["phrases"].T]
        return float(np.mean(by_sample))

    @property
    def repetition(self) -> float:
        return self.mean(self.wording["repetition"])

    @property
    def looping(self) -> float:
        return self.mean(self.wording["repetition"] > _LOOP)


def shared_prompts(policies: dict[str, PolicyAnswers]) -> np.ndarray:
    """Return the prompts that every policy answered, sorted."""
    return functools.reduce(np.intersect1d, [np.unique(answers.prompt) for answers in policies.values()])


def flaw_of(answers: PolicyAnswers, baseline: PolicyAnswers) -> Flaw | None:
    """Return what makes these answers degenerate, if anything does."""
    if answers.looping > _MOST_LOOPS or answers.repetition > baseline.repetition + _MOST_ADDED_REPETITION:
        return "looping"
    if _has_collapsed(answers, baseline):
        return "collapsed"
    return None


def _has_collapsed(answers: PolicyAnswers, baseline: PolicyAnswers) -> bool:
    """Return whether the policy says much the same, whatever the prompt."""
    if answers.prompt.max() + 1 < FEWEST_GROUPS:  # so few answers may be alike by chance
        return False
    are_choices = answers.mean(answers.wording["is_short"]) >= _FEWEST_SHORT
    if are_choices:  # such as A to D, which must recur
        keys, counts = np.unique(answers.wording["key"], return_counts=True)
        return answers.mean(answers.wording["key"] == keys[counts.argmax()]) > _MOST_OF_ONE_CHOICE
    has_near_copies = answers.distinct_phrases < _FEWEST_PHRASES * baseline.distinct_phrases
    return answers.distinct < _FEWEST_DISTINCT or has_near_copies


def telling_row(answers: PolicyAnswers, flaw: Flaw) -> int:
    """Return the `row` of the answer that shows the flaw best."""
    if flaw == "looping":
        return int(answers.row[answers.wording["repetition"].argmax()])
    return int(answers.row[answers.copies.argmax()])
