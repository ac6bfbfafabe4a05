import pytest

from ordray.errors import RunError
from ordray.sweeps.ledger import best_arm, choose

SEEDS_DISAGREE = {("a", 1, 0): 0.1, ("a", 1, 1): 0.9, ("a", 2, 0): 0.4, ("a", 2, 1): 0.4}


def rates(chosen):
    return {arm: [trial.point["train.lr"] for trial in trials.values()] for arm, trials in chosen.items()}


@pytest.mark.parametrize(
    ("metric", "fixed_split", "expected"),
    [
        ("cross_entropy", True, [2, 2]),
        ("cross_entropy", False, [1, 2]),
        ("accuracy", True, [1, 1]),
        ("accuracy", False, [2, 1]),
    ],
)
def test_seeds_choose_together_only_if_they_share_a_split(sweep_of, metric, fixed_split, expected):
    assert rates(choose(*sweep_of(SEEDS_DISAGREE, metric, fixed_split=fixed_split))) == {"a": expected}


@pytest.mark.parametrize(("fixed_split", "expected"), [(True, {"a": 2, "b": 1}), (False, {"a": 1, "b": 1})])
def test_an_arm_on_which_a_key_has_no_effect_was_not_chosen_among_settings(sweep_of, fixed_split, expected):
    idle = {("b", rate, seed): 0.5 + seed for rate in (1, 2) for seed in (0, 1)}
    plan, ledger = sweep_of(SEEDS_DISAGREE | idle, fixed_split=fixed_split)
    assert {arm: ledger.best_of(trials) for arm, trials in choose(plan, ledger).items()} == expected


def test_a_setting_that_finished_only_its_luckiest_seed_is_not_chosen(sweep_of):
    plan, ledger = sweep_of({("a", 1, 0): 0.1, ("a", 2, 0): 0.4, ("a", 2, 1): 0.4})
    assert rates(choose(plan, ledger)) == {"a": [2, 2]}


def test_arms_are_ranked_on_the_seeds_that_all_have(sweep_of):
    plan, ledger = sweep_of({("a", 1, 0): 0.3, ("b", 1, 0): 0.2, ("b", 1, 1): 0.9})
    assert best_arm(plan, ledger, choose(plan, ledger)) == "b"


def test_with_no_finished_trial_the_first_cause_is_given(sweep_of):
    plan, ledger = sweep_of({})
    for number, trial in enumerate(plan.all_trials()):
        ledger.ended(trial, f"cause {number}")
    with pytest.raises(RunError, match="The first cause: cause 0"):
        choose(plan, ledger)
