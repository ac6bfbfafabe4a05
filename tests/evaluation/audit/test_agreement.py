import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from simulated_votes import blank_pairs, real_data, simulated_crowd, votes_of

import ordray
from ordray.evaluation.audit import agreement
from ordray.evaluation.audit.systems import system_table


def peers_alpha(pair, value):
    counts = pd.crosstab(pair, value)
    return pytest.importorskip("krippendorff").alpha(
        value_counts=counts.to_numpy(), value_domain=counts.columns.to_numpy(), level_of_measurement="interval"
    )


@pytest.mark.parametrize("seed", range(3))
def test_alpha_is_krippendorffs(seed):
    votes, _ = simulated_crowd(["honest", "honest", "spammer"], levels=5, seed=seed)
    votes = votes.where(np.random.default_rng(seed).random(len(votes)) < 0.5)
    assert agreement.alpha(votes, np.arange(400)).value == pytest.approx(peers_alpha(votes.pair, votes.value))


def test_llmfao_gives_the_alpha_and_the_systems_of_the_peers(tmp_path):
    evalica, path = pytest.importorskip("evalica"), real_data("llmfao/votes.csv")
    found = ordray.audit(
        {"data.path": path, "data.columns": {"model_a": "left", "model_b": "right"}, "output": tmp_path}
    )
    table = pd.read_csv(path)
    assert found["alpha"]["value"] == pytest.approx(
        peers_alpha(table.id, table.winner.map({"left": 1, "tie": 0.5, "right": 0}))
    )
    winners = table.winner.map({"left": evalica.Winner.X, "tie": evalica.Winner.Draw, "right": evalica.Winner.Y})
    expected = np.log(evalica.bradley_terry(table.left, table.right, winners, tolerance=1e-12, limit=10_000).scores)
    assert {each["name"]: each["value"] for each in found["systems"]} == pytest.approx(
        dict(expected - expected.mean()), abs=1e-6
    )


@pytest.mark.parametrize("each", [2, 3, 9])
@pytest.mark.parametrize("shares", [[0.5], [0.3, 0.7], [0.02, 0.5, 0.98], np.linspace(0, 1, 101)], ids=len)
def test_the_ceiling_holds_the_accuracy_of_the_true_shares(shares, each):
    random, pair = np.random.default_rng(0), np.repeat(np.arange(3000), each)
    share = random.choice(shares, 3000)
    found = agreement.ceiling(votes_of(pair, random.random(len(pair)) < share[pair]), np.arange(3000))
    truth = np.maximum(share, 1 - share).mean()
    assert found.low <= truth <= found.high and found.value == pytest.approx(truth, abs=0.06)


def test_intervals_cover_when_the_pairs_of_a_group_go_together():
    random, pair, covered = np.random.default_rng(0), np.repeat(np.arange(200), 3), 0
    for _ in range(400):
        votes = votes_of(pair, random.random(600) < random.uniform(0.3, 0.9, 20)[pair // 10])
        found = agreement.first_side(votes, np.arange(200) // 10)
        covered += found.low <= 0.6 <= found.high
    assert 0.92 <= covered / 400 <= 0.98


def test_systems_intervals_cover_their_true_strengths():
    random, strength, covered = np.random.default_rng(0), np.array([-1, -0.2, 0.2, 1]), []
    for _ in range(150):
        a, b = random.integers(4, size=(2, 400))
        pairs = blank_pairs(400, model_a=a.astype(str), model_b=b.astype(str))
        votes = votes_of(np.repeat(range(400), 3), np.repeat(random.random(400) < expit(strength[a] - strength[b]), 3))
        table = system_table(votes, pairs, np.arange(400)).rows
        covered += [each.low <= strength[int(each.name)] <= each.high for each in table]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_system_that_never_lost_gets_a_finite_strength_and_a_note(tmp_path):
    rows = [{"id": pair, "rater": "one", "vote": "a", "model_a": "strong", "model_b": "weak"} for pair in range(10)]
    found = ordray.audit({"output": tmp_path}, data=rows)
    first, _ = found["systems"]
    assert first["name"] == "strong" and 0 < first["value"] < first["high"] < 5 and "never lost" in found["notes"][-1]
