"""Metrics that come closer to a reward model's use than a pair's accuracy does: the best-of-n curve, and RM-Bench."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal, TypeVar

import numpy as np
from scipy.special import gammaln

from ordray.metrics.figure import Figure
from ordray.metrics.paired import Difference, Terms, compare, summarise

_STYLES = 3
_FEWEST_KEPT = 0.9
"""The curve goes no further than this share of the prompts have answers."""

Name = TypeVar("Name")
Rule = Literal["model", "longest", "random", "best"]


@dataclass(frozen=True)
class Answers:
    """Scored answers with known gold values, in arrays with an entry for each answer, in any order."""

    prompt: np.ndarray
    """An integer that is the same for the answers to one prompt, in every seed and arm."""
    group: np.ndarray
    """The like for the prompt's group. Groups are the independent units of an interval."""
    gold: np.ndarray
    """A rating, or a rank scaled from 0 to 1. Higher is better."""
    score: np.ndarray
    length: np.ndarray

    def where(self, keep: np.ndarray) -> "Answers":
        return Answers(*(getattr(self, field.name)[keep] for field in fields(self)))

    @property
    def counts(self) -> np.ndarray:
        """For each answer, how many answers its prompt has."""
        _, prompt, counts = np.unique(self.prompt, return_inverse=True, return_counts=True)
        return counts[prompt]


@dataclass(frozen=True)
class Picks:
    """The expected gold value of each rule's pick among n answers, with an entry for each seed, prompt and n."""

    seed: np.ndarray
    prompt: np.ndarray
    group: np.ndarray
    n: np.ndarray
    model: np.ndarray
    longest: np.ndarray
    random: np.ndarray
    best: np.ndarray
    best_of: int = 1
    """Among how many settings the model was chosen, by its validation results on these same seeds."""

    @classmethod
    def join(cls, parts: Sequence["Picks"], best_of: int = 1) -> "Picks":
        """Join the picks of several seeds."""
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(**columns, best_of=best_of)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "best_of"}

    @property
    def sizes(self) -> list[int]:
        """The values of n that every seed has."""
        of_seeds = [set(self.n[self.seed == seed].tolist()) for seed in np.unique(self.seed)]
        return sorted(set.intersection(*of_seeds))

    def terms(self, rule: Rule, n: int) -> Terms:
        """Return one rule's picks among n, in the form that paired comparisons take."""
        at_n = self.n == n
        gold = getattr(self, rule)[at_n]
        if_reversed = 2 * self.random[at_n] - gold  # had the prompt's gold values been mirrored about their mean
        return Terms(
            seed=self.seed[at_n],
            pair=self.prompt[at_n],
            group=self.group[at_n],
            total=gold,
            weight=np.ones(len(gold)),
            swing=if_reversed - gold,
            best_of=self.best_of if rule == "model" else 1,
        )


@dataclass(frozen=True, kw_only=True)
class BestOfN:
    """One point of the curve: the mean gold value of the answer that each rule picks among n."""

    n: int
    model: Figure
    longest: Figure
    random: Figure
    best: Figure
    over_longest: Difference | None = None
    """The model's pick minus the longest, adjusted over n. There is none at n = 1."""
    gain: Difference | None = None
    """The model's pick minus its pick at the n before, adjusted likewise."""


def picks(answers: Answers, seed: int = 0) -> Picks:
    """Return each prompt's picks for n = 1, 2, 4, ..., as exact means over all subsets of n of its answers.

    Every n has the same prompts. The last power of two is the largest that nine prompts in ten have answers for, and
    the other prompts are left out. The curve then ends at the fewest answers that any remaining prompt has.
    """
    _, counts = np.unique(answers.prompt, return_counts=True)
    sizes = [1]
    while (counts >= 2 * sizes[-1]).mean() >= _FEWEST_KEPT:
        sizes.append(2 * sizes[-1])
    answers = answers.where(answers.counts >= sizes[-1])
    sizes = sorted({*sizes, int(answers.counts.min())})

    prompts, first, prompt = np.unique(answers.prompt, return_index=True, return_inverse=True)
    same_for_all = np.zeros(len(prompt))
    return Picks(
        seed=np.full(len(sizes) * len(prompts), seed),
        prompt=np.tile(prompts, len(sizes)),
        group=np.tile(answers.group[first], len(sizes)),
        n=np.repeat(sizes, len(prompts)),
        model=_expected_gold(prompt, answers.gold, answers.score, sizes),
        longest=_expected_gold(prompt, answers.gold, answers.length, sizes),
        random=_expected_gold(prompt, answers.gold, same_for_all, sizes),
        best=_expected_gold(prompt, answers.gold, answers.gold, sizes),
    )


def _expected_gold(prompt: np.ndarray, gold: np.ndarray, value: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return the mean gold of the answer with the highest `value` in a subset, for each size and then each prompt.

    `prompt` counts from 0. Answers that tie in value form a level, and are equally likely to be picked. A subset's pick
    is from a level if all its answers are at or below that level, and not all are below.
    """
    order = np.lexsort((value, prompt))
    prompt = prompt[order]
    value = value[order]
    is_new_level = np.append(True, (prompt[1:] != prompt[:-1]) | (value[1:] != value[:-1]))
    starts = np.flatnonzero(is_new_level)
    tied = np.diff(starts, append=len(order))
    level_gold = np.add.reduceat(gold[order], starts) / tied
    level_prompt = prompt[starts]
    below = starts - np.searchsorted(prompt, level_prompt)
    total = np.bincount(prompt)[level_prompt]

    by_size = []
    for n in sizes:
        chance = _chance_within(below + tied, total, n) - _chance_within(below, total, n)
        by_size.append(np.bincount(level_prompt, chance * level_gold))
    return np.concatenate(by_size).round(10)  # so that picks which differ by rounding error alone are equal


def _chance_within(some: np.ndarray, total: np.ndarray, n: int) -> np.ndarray:
    """Return the chance that n answers, drawn from `total` without replacement, are all among `some` of them."""
    log_ways = gammaln(some + 1) - gammaln(np.maximum(some - n, 0) + 1)
    log_all_ways = gammaln(total + 1) - gammaln(total - n + 1)
    return np.where(some >= n, np.exp(log_ways - log_all_ways), 0)


def curve(picked: Picks) -> list[BestOfN]:
    """Return the means over prompts, and over seeds if there are several, with 95% intervals and verdicts."""
    sizes = picked.sizes
    model = {n: picked.terms("model", n) for n in sizes}
    against_longest = {n: (picked.terms("longest", n), model[n]) for n in sizes[1:]}
    against_fewer = {n: (model[fewer], model[n]) for fewer, n in itertools.pairwise(sizes)}
    over_longest = compare(against_longest, lower_is_better=False, fewest_seeds=1)
    gain = compare(against_fewer, lower_is_better=False, fewest_seeds=1)

    def mean(rule: Rule, n: int) -> Figure:
        summary = summarise(picked.terms(rule, n))
        return Figure(value=summary.mean, low=summary.low, high=summary.high)

    return [
        BestOfN(
            n=n,
            model=mean("model", n),
            longest=mean("longest", n),
            random=mean("random", n),
            best=mean("best", n),
            over_longest=over_longest.get(n),
            gain=gain.get(n),
        )
        for n in sizes
    ]


def rises_until(points: Sequence[BestOfN]) -> int:
    """Return the largest n at which the model's pick is detectably better than at the n before; 1 if there is none."""
    return max((point.n for point in points if point.gain and point.gain.verdict == "better"), default=1)


def compare_picks(rivals: Mapping[Name, tuple[Picks, Picks]]) -> dict[Name, dict[int, Difference]]:
    """Test each (first, second) of `rivals` for second - first at each n above 1, adjusted over rivals and n."""
    tests = {}
    for name, (first, second) in rivals.items():
        for n in sorted({*first.sizes} & {*second.sizes} - {1}):
            tests[name, n] = (first.terms("model", n), second.terms("model", n))
    results: dict[Name, dict[int, Difference]] = {name: {} for name in rivals}
    for (name, n), difference in compare(tests, lower_is_better=False).items():
        results[name][n] = difference
    return results


def share_beaten(
    prompt: np.ndarray, value: np.ndarray, rival_prompt: np.ndarray, rival_value: np.ndarray
) -> np.ndarray:
    """Return for each answer the share of its prompt's rivals that have a lower value, with a tie counting half.

    Prompts count from 0, and each must have a rival.
    """
    values = np.unique(np.concatenate([value, rival_value]))
    rivals = np.sort(rival_prompt * len(values) + np.searchsorted(values, rival_value))  # by prompt, then by value
    place = prompt * len(values) + np.searchsorted(values, value)
    middle = (np.searchsorted(rivals, place, "left") + np.searchsorted(rivals, place, "right")) / 2
    return (middle - np.searchsorted(rivals, prompt * len(values))) / np.bincount(rival_prompt)[prompt]


def scaled_ranks(prompt: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return each answer's rank in its prompt, from 0 for the lowest value to 1 for the highest; NaN if it is alone."""
    _, prompt, counts = np.unique(prompt, return_inverse=True, return_counts=True)
    others_beaten = share_beaten(prompt, value, prompt, value) * counts[prompt] - 0.5  # it ties with itself
    with np.errstate(invalid="ignore"):
        return (others_beaten / (counts[prompt] - 1)).round(10)


def top_pick_rate(answers: Answers) -> float:
    """Return how often a prompt's top-scored answer has its highest gold value. Equal top scores share the credit."""
    prompts, prompt = np.unique(answers.prompt, return_inverse=True)

    def is_highest(values: np.ndarray) -> np.ndarray:
        highest = np.full(len(prompts), -np.inf)
        np.maximum.at(highest, prompt, values)
        return values == highest[prompt]

    is_picked = is_highest(answers.score)
    return float((np.bincount(prompt, is_picked & is_highest(answers.gold)) / np.bincount(prompt, is_picked)).mean())


@dataclass(frozen=True, kw_only=True)
class RmBench:
    easy: float
    normal: float
    hard: float
    total: float


def rm_bench(ids: np.ndarray, domains: np.ndarray, is_right: np.ndarray) -> RmBench | None:
    """Return RM-Bench's accuracies, each a mean over its domains; None unless every domain has all nine style pairs.

    An id ends in `/i/j`: the styles of the right and of the wrong answer, from 0 (plainest) to 2. A pair is hard if the
    right answer is the plainer one. `is_right` says that the right answer scored strictly higher.
    """
    right_style, wrong_style = np.array([name.rsplit("/", 2)[1:] for name in ids], int).T
    main_domains = [name.partition("-")[0] for name in domains]  # joins the two `safety-...` domains
    names, domain = np.unique(main_domains, return_inverse=True)
    cell = (domain, right_style, wrong_style)
    right = np.zeros((len(names), _STYLES, _STYLES))
    seen = np.zeros_like(right)
    np.add.at(right, cell, is_right)
    np.add.at(seen, cell, 1)
    if not seen.all():
        return None

    accuracy = (right / seen).mean(axis=0)  # by the right answer's style, then the wrong one's
    easy = float(np.tril(accuracy, -1).sum() / _STYLES)
    normal = float(np.diag(accuracy).sum() / _STYLES)
    hard = float(np.triu(accuracy, 1).sum() / _STYLES)
    return RmBench(easy=easy, normal=normal, hard=hard, total=(easy + normal + hard) / 3)
