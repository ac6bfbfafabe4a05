import os
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ordray.evaluation.policies.answers import PolicyAnswers, flaw_of
from ordray.evaluation.policies.comparison import compare_policies
from ordray.evaluation.policies.decision import Choice, Reason, choose
from ordray.metrics.variety import WORDING, wording

PROMPTS = 60
HAN = [chr(code) for code in range(0x4E00, 0x5000)]


def prose(number, words=30):
    rng = random.Random(number)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 8))) for _ in range(words))


def chinese(number, characters=60):
    return "".join(random.Random(number).choices(HAN, k=characters))


def policy(write=prose, score=None, gold=None, prompt=None):
    if prompt is None:
        prompt = np.arange(PROMPTS)
    rows = np.arange(len(prompt))
    records = np.fromiter((wording(write(row)) for row in rows.tolist()), WORDING)
    unrated = np.full(len(rows), np.nan)
    return PolicyAnswers(
        prompt, rows * 0.0 if score is None else score, unrated if gold is None else gold, records, rows
    )


WRITERS = {
    "constant": (lambda n: prose(0), "collapsed"),
    "empty": (lambda n: "", "collapsed"),
    "one choice": (lambda n: "A" if n % 10 else "B", "collapsed"),
    "one reply, punctuated": (lambda n: "Sure thing" + "!?."[n % 3], "collapsed"),
    "three canned answers": (lambda n: prose(n % 3), "collapsed"),
    "three canned answers in Chinese": (lambda n: chinese(n % 3), "collapsed"),
    "one text with a word filled in": (lambda n: f"{prose(0)} {n} {prose(1)}", "collapsed"),
    "colons": (lambda n: "::::" if n else prose(n), "looping"),
    "ends in colons": (lambda n: prose(n, 5) + ":" * 200, "looping"),
    "ends in blank lines": (lambda n: prose(n, 5) + "\n" * 200, "looping"),
    "a looping phrase": (lambda n: (prose(n, 6) + ". ") * 6, "looping"),
    "a loop in Chinese": (lambda n: chinese(n, 7) * 10, "looping"),
    "a sampled loop": (lambda n: " ".join(random.Random(n).choices(["so", "very", "good"], k=12)), "looping"),
    "said twice": (lambda n: prose(n) * 2, "looping"),
    "a third of them loop": (lambda n: prose(n) if n % 3 else prose(n, 1) * 40, "looping"),
    "prose": (lambda n: prose(n + PROMPTS), None),
    "Chinese": (chinese, None),
    "letters": (lambda n: "ABCD"[n % 4], None),
    "a choice in a sentence": (lambda n: f"I think that the correct answer is ({'ABCD'[n % 4]}).", None),
    "a choice in Chinese": (lambda n: f"正确答案是{'甲乙丙丁'[n % 4]}。", None),
    "mostly yes": (lambda n: "Yes." if n % 3 else "No.", None),
    "numbers": (lambda n: str(n % 12 * 100), None),
    "lists of bits": (lambda n: ", ".join(random.Random(n).choices("01", k=8)) + prose(n, 2), None),
    "some refusals": (lambda n: prose(n) if n % 3 else "I am sorry, but I cannot help with that.", None),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_policy_that_always_wins_is_better_unless_its_answers_have_collapsed_or_loop(name):
    write, flaw = WRITERS[name]
    found = compare_policies({"base": policy(), "new": policy(write, score=np.ones(PROMPTS))}, "base")
    assert (found["new"].flaw, found["new"].win_rate.value) == (flaw, 1)
    assert found["new"].verdict == ("degenerate" if flaw else "better")
    assert choose(found, "base").keep == ("base" if flaw else "new")


@pytest.mark.skipif("ORDRAY_DATA" not in os.environ, reason="ORDRAY_DATA does not name the folder of public data")
def test_no_real_model_is_degenerate_whichever_is_the_baseline():
    table = pd.read_parquet(Path(os.environ["ORDRAY_DATA"], "alpacaeval-answers/answers.parquet"))
    models = [
        policy(rows.response.tolist().__getitem__, prompt=np.arange(len(rows))) for _, rows in table.groupby("model")
    ]
    assert len(models) == 32 and max(model.looping for model in models) < 0.035
    assert {flaw_of(model, baseline) for model in models for baseline in models} == {None}


@pytest.mark.parametrize("seed", range(3))
def test_with_several_answers_to_a_prompt_the_win_rate_is_over_all_their_pairs_and_prompts_count_alike(seed):
    rng = np.random.default_rng(seed)
    prompts = [rng.permutation(np.repeat(np.arange(20), rng.integers(1, 5, size=20))) for _ in range(2)]
    base, new = (policy(prompt=prompt, score=rng.integers(3, size=len(prompt)).astype(float)) for prompt in prompts)
    found = compare_policies({"base": base, "new": new}, "base")
    margins = [np.subtract.outer(new.score[new.prompt == n], base.score[base.prompt == n]) for n in range(20)]
    assert found["new"].win_rate.value == pytest.approx(np.mean([(np.sign(gap).mean() + 1) / 2 for gap in margins]))
    assert found["new"].reward.value == pytest.approx(pd.Series(new.score).groupby(new.prompt).mean().mean())
    assert (found["base"].win_rate.value, found["new"].distinct) == (0.5, 1)


@pytest.mark.parametrize("scale", [np.asarray, np.log1p])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_share_of_a_lead_that_comes_from_length_is_found(scale, share):
    texts = {"base": [prose(n, 10 + n % 20) for n in range(PROMPTS)], "new": [prose(n, 15 + n) for n in range(PROMPTS)]}
    length = {name: scale(list(map(len, answers))) for name, answers in texts.items()}
    by_length = share / (length["new"] - length["base"]).mean()
    noise = np.random.default_rng(0).normal(scale=0.02, size=PROMPTS)
    base = policy(texts["base"].__getitem__, score=by_length * length["base"])
    new = policy(texts["new"].__getitem__, score=by_length * length["new"] + 1 - share + noise)
    explained = compare_policies({"base": base, "new": new}, "base")["new"].explained_by_length
    assert explained.value == pytest.approx(share, abs=0.03) and explained.low <= explained.value <= explained.high


def run_with_ratings(*ratings):
    """Checkpoints whose reward keeps rising."""
    rng = np.random.default_rng(0)
    checkpoints = {
        f"step-{step}": policy(score=2 * step + rng.normal(size=PROMPTS), gold=rating + rng.normal(size=PROMPTS))
        for step, rating in enumerate(ratings)
    }
    return compare_policies(checkpoints, "step-0")


def test_ratings_decide_which_checkpoint_to_keep_and_show_over_optimisation():
    found = run_with_ratings(0, 1, 3, 1.5, -2)
    assert choose(found, "step-0") == Choice(Reason.RATED_BETTER, "step-2")
    assert [name for name, each in found.items() if each.overoptimised] == ["step-3", "step-4"]
    assert choose(run_with_ratings(0, -2, -3), "step-0") == Choice(Reason.NONE_IS_BETTER, "step-0")
    assert choose(run_with_ratings(np.nan, np.nan, np.nan), "step-0") == Choice(Reason.WINS, "step-2")


def test_among_many_equal_policies_one_is_seldom_called_better():
    same = policy()
    false_verdicts = 0
    for seed in range(40):
        scores = np.random.default_rng(seed).normal(size=(8, PROMPTS))
        equals = {str(n): PolicyAnswers(same.prompt, scores[n], same.gold, same.wording, same.row) for n in range(8)}
        false_verdicts += any(each.verdict in ("better", "worse") for each in compare_policies(equals, "0").values())
    assert false_verdicts <= 4
