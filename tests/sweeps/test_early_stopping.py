import pytest

from ordray.sweeps.search import MedianRule


@pytest.fixture
def behind(sweep_of):
    """Tells the rule each (learning rate, value) in turn, and gives the rates that it would stop."""

    def tell(reports, metric="cross_entropy", last=None):
        plan, ledger = sweep_of({}, metric, rates=(1, 2, 3, 4))
        rule, stopped = MedianRule(ledger), []
        for place, (rate, value) in enumerate(reports, 1):
            where = {"arm": "a", "seed": 0, "progress": 0.5} | (last if last and place == len(reports) else {})
            if rule.is_behind(plan.trial(where["arm"], {"train.lr": rate}, where["seed"]), where["progress"], value):
                stopped.append(rate)
        return stopped

    return tell


def test_a_trial_is_stopped_if_it_is_worse_than_the_median_of_two_others(behind):
    reports = [(1, 0.5), (2, 0.9), (3, 0.71), (4, 0.7)]
    assert behind(reports) == [3] and behind(reports, "accuracy") == [4]


def test_an_arms_first_setting_is_never_stopped(behind):
    assert behind([(2, 0.1), (3, 0.1), (1, 0.9)]) == []


@pytest.mark.parametrize("last", [{"arm": "b"}, {"seed": 1}, {"progress": 0.25}, {"progress": 0}, {"progress": 1}])
def test_only_the_same_arm_seed_and_progress_are_compared(behind, last):
    reports = [(1, 0.1), (2, 0.1), (3, 0.9)]
    assert behind(reports) == [3] and behind(reports, last=last) == []
