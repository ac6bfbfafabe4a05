import json
from pathlib import Path

import pytest
from planted_sweeps import Planted

from ordray.errors import UserError
from ordray.outputs.lock import locked
from ordray.outputs.origin import tested_run as run_with_test_results
from ordray.outputs.ownership import holds_results
from ordray.reporting import rendering
from ordray.reporting.page import write_report
from ordray.reporting.words.standing import leaders_text
from ordray.sweeps.standing import unfinished, write_standing


@pytest.fixture
def sweep(tmp_path):
    """Twelve trials, run seed by seed. The arm `soft` and the higher rate are better."""
    arms = {"binary": {"labels.scale": "binary"}, "soft": {"labels.scale": "soft"}}
    plan = {"arms": arms, "space": {"train.lr": [0.5, 1.0]}, "seeds": 3}
    return Planted(tmp_path, plan, lambda trial: trial.point["train.lr"] * (1.5 if trial.arm == "soft" else 1))


def write_unfinished(plan, ledger, seconds_left):
    standing = write_standing(plan, ledger, seconds_left)
    write_report(ledger.output.path)
    return standing


def read(sweep, name):
    return Path(sweep.path, name).read_text()


def test_an_unfinished_sweep_shows_validation_only_and_no_verdict(sweep):
    standing = write_unfinished(sweep.run(5).plan, sweep.ledger, seconds_left=130)
    summary = json.loads(read(sweep, "summary.json"))
    assert summary["finished"] is False and summary["trials"]["waiting"] == 7
    assert not {"verdict", "decision", "best"} & summary.keys()
    assert "5 of 12 trials have ended" in read(sweep, "report.html")

    written = "".join(read(sweep, name) for name in ("summary.json", "trials.csv", "report.html"))
    for trial in list(sweep.ledger.trials.values())[:5]:
        held_out = sweep.ledger.metrics(trial).held_out
        assert str(held_out.validation.cross_entropy) in written
        assert str(held_out.test.cross_entropy) not in written
        assert f"{held_out.test.calibrated_cross_entropy:.4f}" not in read(sweep, "report.html")

    soft, binary = (f"{arm.validation:.4f}" for arm in standing.arms)
    assert leaders_text(standing) == (
        f"Leading in validation calibrated cross-entropy: soft {soft} (train.lr=1), binary {binary} (train.lr=1); "
        "about 2 min left"
    )


def test_a_setting_does_not_lead_because_it_is_the_first_to_reach_the_next_seed(sweep):
    standing = unfinished(sweep.run(5).plan, sweep.ledger, None)
    assert [(arm.settings, arm.seeds) for arm in standing.arms] == [({"train.lr": 1.0}, [0])] * 2


def test_a_sweep_without_a_finished_trial_has_a_page_and_blocks_no_corrected_config(sweep):
    standing = write_unfinished(sweep.plan, sweep.ledger, None)
    assert leaders_text(standing) == "No trial has a result yet" and "0 of 12" in read(sweep, "report.html")
    assert not holds_results(sweep.ledger.output)
    with pytest.raises(UserError, match="that has not finished"):
        run_with_test_results(sweep.ledger.output)
    assert holds_results(sweep.run(1).ledger.output)


def test_a_report_on_a_running_sweep_says_the_same_and_writes_only_the_page(sweep):
    with locked(sweep.ledger.output):
        write_unfinished(sweep.run(5).plan, sweep.ledger, 130)
        page = read(sweep, "report.html")
        Path(sweep.path, "report.html").unlink()
        stamps = {path: path.stat().st_mtime_ns for path in Path(sweep.path).rglob("*")}
        assert Path(write_report(sweep.path)).read_text() == page
        assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_a_report_does_not_hide_a_sweep_that_finishes_while_the_page_is_drawn(sweep, monkeypatch):
    write_unfinished(sweep.run().plan, sweep.ledger, None)
    render = rendering.render

    def finish_and_render(results):
        assert sweep.finish()["finished"] is True
        return render(results)

    monkeypatch.setattr(rendering, "render", finish_and_render)
    assert "soft is best on validation" in Path(write_report(sweep.path)).read_text()
