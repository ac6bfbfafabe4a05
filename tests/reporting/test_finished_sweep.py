import math
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from planted_sweeps import Planted, picks_among_answers
from result_folders import run, write

from ordray.documents import to_json
from ordray.metrics.selection import curve
from ordray.outputs.folder import File
from ordray.reporting import terminal
from ordray.reporting.page import write_report

SKILLS = {"binary": 1.0, "3-level": 0.7, "5-level": 1.0, "soft": 2.0}
SKILLS_ELSEWHERE = {"binary": 1.0, "3-level": 2.0, "5-level": 1.0, "soft": 0.5}


def luck(trial):
    return math.exp(0.02 * np.random.default_rng(zlib.crc32(trial.name.encode())).normal())


def by_rate(trial):
    return math.exp(-0.1 * math.log(trial.point["train.lr"] / 1e-3) ** 2) * luck(trial)


@pytest.fixture(scope="module")
def scales(tmp_path_factory):
    sweep = {"arms": {scale: {"labels.scale": scale} for scale in SKILLS}, "seeds": 5}
    sets = {"elsewhere": lambda trial: SKILLS_ELSEWHERE[trial.arm]}
    planted = Planted(tmp_path_factory.mktemp("scales"), sweep, lambda trial: SKILLS[trial.arm], sets).run()
    return planted, planted.finish()


def test_a_comparison_of_scales_opens_with_the_winner_and_gives_their_order_with_verdicts(scales):
    _, summary = scales
    lead = summary["arms"][3]["difference"]["calibrated_cross_entropy"]["mean"]
    first, order, on_model = re.split(r"(?<=\.) ", summary["decision"])
    assert first.startswith("soft is best on validation, and its lead over binary is real") and f"{lead:.4f}" in first
    assert order == (
        "From best to worst on test: soft, binary, 5-level, 3-level; "
        "soft beats binary, and 3-level loses to it, and 5-level cannot be told from it."
    )
    assert on_model == summary["exported"]["decision"] and summary["next"].startswith("ordray check")
    assert summary["cost"] == {"seconds": pytest.approx(20 * 3.2), "tokens": 20 * 6400}


def test_the_decision_and_the_verdict_give_one_answer_on_length_though_the_exported_seed_was_lucky(tmp_path):
    planted = Planted(tmp_path, {"seeds": 3}, lambda trial: 3 if trial.seed == 0 else 0.3).run()
    summary = planted.finish()
    assert {each["verdict"] for each in summary["exported"]["differences"].values()} == {"better"}
    assert "is not detectably better than a coin or length alone" in summary["verdict"]
    assert "its lead could be chance" in summary["decision"] and summary["decision"] == summary["exported"]["decision"]


def test_an_extra_set_gets_its_own_paired_verdicts(scales):
    planted, summary = scales
    on_set = {arm["name"]: arm["sets"]["elsewhere"] for arm in summary["arms"]}
    assert on_set.pop("binary")["difference"] is None
    verdicts = {arm: each["difference"]["accuracy"]["verdict"] for arm, each in on_set.items()}
    assert verdicts == {"3-level": "better", "5-level": "no detectable difference", "soft": "worse"}
    losses = {arm: [] for arm in SKILLS}
    for trial in planted.ledger.trials.values():
        losses[trial.arm].append(planted.ledger.metrics(trial).sets["elsewhere"].quality.calibrated_cross_entropy)
    expected = np.mean(losses["soft"]) - np.mean(losses["binary"])
    assert on_set["soft"]["difference"]["calibrated_cross_entropy"]["mean"] == pytest.approx(expected)
    assert "On elsewhere, soft loses to binary, and 3-level and 5-level cannot be told from it." in summary["verdict"]


def test_arms_get_paired_verdicts_on_the_best_of_n(scales):
    def gold_of_four(arm):
        by_seed = [picks_among_answers(SKILLS_ELSEWHERE[arm], seed) for seed in range(5)]
        return np.mean([picks.model[picks.n == 4] for picks in by_seed])

    at_four = {arm["name"]: arm["sets"]["elsewhere"]["selection"][2] for arm in scales[1]["arms"]}
    assert at_four["soft"]["n"] == 4 and at_four["soft"]["model"]["value"] == pytest.approx(gold_of_four("soft"))
    assert at_four["soft"]["difference"]["mean"] == pytest.approx(gold_of_four("soft") - gold_of_four("binary"))
    verdicts = [at_four[arm]["difference"]["verdict"] for arm in ("3-level", "5-level", "soft")]
    assert verdicts == ["better", "no detectable difference", "worse"] and at_four["binary"]["difference"] is None


def test_the_page_and_the_terminal_show_all_that_and_two_baselines_at_first_sight(scales, capsys):
    planted, summary = scales
    page = Path(write_report(planted.path)).read_text()
    assert "<h1>soft is best on validation" in page and page.count("is best on validation") == 1
    assert '<section id="sets">' in page and '<section id="best-of-n">' in page
    first_sight = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    terminal.show("sweep", summary)
    printed = capsys.readouterr().out
    assert "On elsewhere, paired against binary" in printed and "Best of n, on elsewhere" in printed
    assert printed.count("is best on validation") == 1 and "The best model beats a coin" in printed
    for shown in (first_sight, printed):
        assert "length model" in shown and "shorter wins" not in shown and "Brier" not in shown
    assert "shorter wins" in page


def test_a_runs_page_plots_its_best_of_n(tmp_path):
    points = curve(picks_among_answers(2, seed=0))
    ranked = {"gold": "rating", "prompts": 60, "too_few_answers": 0}
    page = Path(write_report(write(tmp_path, "train", run(selection=to_json(points), ranked=ranked)))).read_text()
    assert "Chart of mean rating of the pick" in page and f"{points[-1].model.value:.4f}" in page


def test_trials_that_kept_no_predictions_on_a_set_give_its_score_and_no_verdict(tmp_path):
    sweep = {"arms": {"a": {}, "b": {"train.lr": 0.1}}, "seeds": 2}
    planted = Planted(tmp_path, sweep, luck, sets={"elsewhere": luck}).run()
    for path in tmp_path.glob(f"trials/a_*/{File.SET_PREDICTIONS}"):
        path.unlink()
    on_set = planted.finish()["arms"][1]["sets"]["elsewhere"]
    assert on_set["mean"] > 0.6 and on_set["difference"] is None
    assert f"{on_set['mean']:.4f}" in Path(write_report(planted.path)).read_text()


def test_a_grid_opens_with_its_best_setting_and_names_the_key_that_matters(tmp_path):
    space = {"train.lr": [1e-2, 1e-3, 3e-5], "train.batching": ["by-prompt", "shuffled"], "train.epochs": [2, 3]}
    summary = Planted(tmp_path, {"space": space, "seeds": 2}, by_rate).run().finish()
    assert re.match(r"The best setting is train.lr=0.001 .* no detectable difference from the", summary["decision"])
    assert "train.lr matters most" in summary["decision"]
    rate, *idle = summary["effects"].values()
    assert rate["importance"] > 0.8 and all(effect["importance"] < 0.1 for effect in idle)
    assert [level["value"] for level in rate["levels"]] == [3e-5, 1e-3, 1e-2]
    assert rate["levels"][1]["high"] < rate["levels"][2]["low"] < rate["levels"][0]["low"]
    assert [level["value"] for level in idle[0]["levels"]] == ["by-prompt", "shuffled"]
    assert summary["warnings"] == []  # train.epochs is at an edge, but does not matter


def test_a_random_search_finds_the_key_that_matters_on_its_log_scale(tmp_path):
    space = {"train.warmup_ratio": {"uniform": [0, 0.3]}, "train.lr": {"loguniform": [1e-5, 1e-1]}}
    planted = Planted(tmp_path, {"space": space, "search": "random", "samples": 14, "seeds": 2}, by_rate).run()
    effects = planted.finish()["effects"]
    assert effects["train.lr"]["importance"] > 0.8 and effects["train.warmup_ratio"]["importance"] < 0.1
    assert "train.lr matters most" in Path(write_report(planted.path)).read_text()


def test_a_setting_that_is_really_better_has_a_real_lead_and_equal_ones_have_no_importance(tmp_path):
    sweep = {"space": {"train.lr": [1e-3, 1e-1]}, "seeds": 5}
    decision = Planted(tmp_path / "apart", sweep, by_rate).run().finish()["decision"]
    assert decision.startswith(
        "train.lr=0.001 is best on validation, and its lead over the runner-up (train.lr=0.1) is"
    )
    equal = Planted(tmp_path / "equal", sweep, lambda trial: 1).run().finish()
    assert equal["effects"]["train.lr"]["importance"] is None
    assert "The settings differ by no more than seeds do." in equal["decision"]
