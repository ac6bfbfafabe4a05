"""Measuring policies against a baseline: reward, win rate, what length explains, and the file's own ratings."""

from dataclasses import replace

import numpy as np
from scipy import stats

from ordray.evaluation.policies.answers import PolicyAnswers, flaw_of
from ordray.evaluation.policies.results import Policy
from ordray.metrics.figure import Figure
from ordray.metrics.paired import ALPHA, FEWEST_GROUPS, Difference, Terms, compare, summarise
from ordray.metrics.selection import share_beaten


def compare_policies(policies: dict[str, PolicyAnswers], baseline: str) -> dict[str, Policy]:
    """Measure each policy against the baseline. All must have answered the same prompts, which count from 0."""
    base = policies[baseline]
    leads = {}
    for name, answers in policies.items():
        wins = answers.by_prompt(share_beaten(answers.prompt, answers.score, base.prompt, base.score))
        leads[name] = (wins - 0.5).round(10)
    of_baseline = _tested({baseline: leads.pop(baseline)})  # apart, so that it widens no other interval
    tests = of_baseline | _tested(leads)

    results = {}
    for name, answers in policies.items():
        flaw = flaw_of(answers, base)
        win_rate = _win_rate(tests[name])
        results[name] = Policy(
            reward=mean_over_prompts(answers.by_prompt(answers.score)),
            win_rate=win_rate,
            length=answers.mean(answers.wording["length"]),
            distinct=answers.distinct,
            distinct_phrases=answers.distinct_phrases,
            repetition=answers.repetition,
            looping=answers.looping,
            verdict="degenerate" if flaw else tests[name].verdict,
            flaw=flaw,
            explained_by_length=_explained_by_length(answers, base, win_rate),
        )
    return _with_gold(results, policies, baseline)


def mean_over_prompts(values: np.ndarray) -> Figure:
    """Return the mean of a value that each prompt has, with its 95% interval."""
    summary = summarise(_terms(values))
    return Figure(value=summary.mean, low=summary.low, high=summary.high)


def _terms(values: np.ndarray) -> Terms:
    """Return a value of each prompt in the form that paired comparisons take. Its opposite outcome is its negative."""
    prompt = np.arange(len(values))
    return Terms(np.zeros_like(prompt), prompt, prompt, total=values, weight=np.ones(len(values)), swing=-2 * values)


def _tested(leads: dict[str, np.ndarray]) -> dict[str, Difference]:
    """Test whether each policy's mean lead on the prompts is above or below 0, adjusted over the policies."""
    rivals = {name: (_terms(np.zeros(len(lead))), _terms(lead)) for name, lead in leads.items()}
    return compare(rivals, lower_is_better=False, fewest_seeds=1)


def _against(rival: str, values: dict[str, np.ndarray]) -> dict[str, Difference]:
    """Test each other policy's values on the prompts against the rival's."""
    return _tested({name: own - values[rival] for name, own in values.items() if name != rival})


def _win_rate(lead: Difference) -> Figure:
    assert lead.mean is not None
    rate = round(0.5 + lead.mean, 10)
    if lead.low is None or lead.high is None:
        return Figure(value=rate, low=None, high=None)
    return Figure(value=rate, low=max(0.5 + lead.low, 0.0), high=min(0.5 + lead.high, 1.0))


def _explained_by_length(answers: PolicyAnswers, base: PolicyAnswers, win_rate: Figure) -> Figure | None:
    """Return the share of a policy's lead in reward that would be gone at equal lengths; None if it has no lead.

    Each prompt's lead is regressed on its lead in length, or in log length if that fits better. The intercept is the
    lead at equal lengths.
    """
    lead = answers.by_prompt(answers.score) - base.by_prompt(base.score)
    if lead.mean() <= 0 or (win_rate.value or 0) <= 0.5 or len(lead) < FEWEST_GROUPS:
        return None
    length = answers.wording["length"].astype(float)
    base_length = base.wording["length"].astype(float)
    extra = answers.by_prompt(length) - base.by_prompt(base_length)
    if not extra.any():
        return Figure(value=0.0, low=0.0, high=0.0)
    if np.allclose(extra, extra[0]):  # longer by as much on every prompt, so length cannot be told from the policy
        return Figure(value=None, low=None, high=None)

    extra_log = answers.by_prompt(np.log1p(length)) - base.by_prompt(np.log1p(base_length))
    fits = [stats.linregress(gap, lead) for gap in (extra, extra_log) if np.ptp(gap) > 0]
    fit = max(fits, key=lambda fit: abs(fit.rvalue))
    half_width = np.nan_to_num(fit.intercept_stderr) * stats.t.ppf(1 - ALPHA / 2, len(lead) - 2)
    at_equal_lengths = fit.intercept + np.array([0, half_width, -half_width])
    value, low, high = np.clip(1 - at_equal_lengths / lead.mean(), 0, 1).tolist()
    return Figure(value=value, low=low, high=high)


def _with_gold(results: dict[str, Policy], policies: dict[str, PolicyAnswers], baseline: str) -> dict[str, Policy]:
    """Add the gold figures of the policies that have ratings, on the prompts where all of those have one."""
    by_prompt = {name: answers.by_prompt(answers.gold) for name, answers in policies.items()}
    rated = {name: values for name, values in by_prompt.items() if not np.isnan(values).all()}
    is_rated_in_all = ~np.isnan(list(rated.values())).any(axis=0)
    if not rated or not is_rated_in_all.any():
        return results
    gold = {name: values[is_rated_in_all] for name, values in rated.items()}

    differences = {}
    if baseline in gold:
        differences = _against(baseline, gold)
    overoptimised = set()
    sound = [name for name in gold if not results[name].flaw]
    if sound:
        peak = max(sound, key=lambda name: gold[name].mean())
        in_reward = _against(peak, {name: policies[name].by_prompt(policies[name].score) for name in gold})
        more_reward = {name for name, gap in in_reward.items() if gap.verdict == "better"}
        overoptimised = more_reward & {name for name, gap in _against(peak, gold).items() if gap.verdict == "worse"}

    return results | {
        name: replace(
            results[name],
            gold=mean_over_prompts(values),
            gold_difference=differences.get(name),
            overoptimised=name in overoptimised,
        )
        for name, values in gold.items()
    }
