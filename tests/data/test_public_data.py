"""Public data sets as published. The expected counts are their publishers'."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(os.environ.get("ORDRAY_DATA", ""))
pytestmark = pytest.mark.skipif(not os.environ.get("ORDRAY_DATA"), reason="ORDRAY_DATA names no folder of public data")


def summary(pairs):
    ties = round(100 * np.mean(pairs.votes.value == 0.5))
    return len(pairs), len(set(pairs.group)), len(pairs.votes), len(pairs.votes.raters), ties


def test_ukpconvarg1_needs_no_settings(read_path):
    pairs = read_path(ROOT / "ukpconvarg1").pairs
    assert summary(pairs) == (16_927, 16, 84_445, 3_815, 23)
    decisive = pairs.votes.where(pairs.votes.value != 0.5)
    longer_wins = (pairs.length_a > pairs.length_b)[decisive.pair] == decisive.value
    assert longer_wins.mean() == pytest.approx(0.69, abs=0.01)


def test_llmfao_needs_only_column_names(read_path):
    columns = {"prompt": "text", "response_a": "result_x", "response_b": "result_y"}
    found = read_path(ROOT / "llmfao/pairs.jsonl.gz", columns=columns, votes=str(ROOT / "llmfao/votes.csv"))
    assert summary(found.pairs) == (2_139, 13, 8_931, 124, 39)
    assert sum(not a.strip() or not b.strip() for _, a, b in found.texts) == 289


def test_hh_transcripts_become_turns(read_path):
    found = read_path(ROOT / "hh-harmless")
    assert (found.pairs.layout, found.labels) == ("hh", [1] * 2_312)
    assert sum(len(a) > 1 or len(b) > 1 for _, a, b in found.turns) == 5


def test_llmbar_is_rewardbench(read_path):
    pairs = read_path(ROOT / "llmbar").pairs
    assert (pairs.layout, len(pairs), len(set(pairs.subset))) == ("rewardbench", 419, 5)


def test_rte_has_votes_and_gold_but_no_texts(read_path):
    pairs = read_path(ROOT / "rte/votes.csv", columns={"id": "item", "vote": "rating", "gold": "gold_rating"}).pairs
    assert (pairs.has_texts, len(pairs), len(pairs.votes), set(pairs.gold)) == (False, 800, 8_000, {0, 1})


@pytest.mark.parametrize(("name", "groups", "votes"), [("webis-rag", 65, 6_760), ("tulu-eval", 332, 1_150)])
def test_votes_on_answers_need_no_settings(read_path, name, groups, votes):
    pairs = read_path(ROOT / name).pairs
    assert (len(set(pairs.group)), len(pairs.votes), pairs.reading["warnings"]) == (groups, votes, [])
    assert all(pairs.model_a) and all(pairs.model_b)


def test_finegrained_qa_has_six_comparisons_a_question(read_path):
    pairs = read_path(ROOT / "finegrained-qa").pairs
    assert (len(set(pairs.group)), len(pairs.given)) == (478, 6 * 478)


def test_alpacaeval_s_answers_make_a_pair_of_every_two_distinct_texts(read_path):
    texts = pd.read_parquet(ROOT / "alpacaeval-answers/answers.parquet").groupby("prompt").response.nunique()
    pairs = read_path(ROOT / "alpacaeval-answers").pairs
    assert (len(set(pairs.group)), len(pairs.given)) == (305, (texts * (texts - 1) // 2).sum())
