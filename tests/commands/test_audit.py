import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import ordray
from ordray.cli import main
from ordray.errors import UserError

HOSTILE = "<script>alert('x')</script>, \"{{ 7 * 7 }}\""


@pytest.fixture(scope="module")
def votes(tmp_path_factory):
    """By simulated raters. The longer response is the better one, and is by the strong system."""
    random, rows = np.random.default_rng(0), []
    for index in range(300):
        better = bool(random.integers(2))
        sides = [(f"{HOSTILE} longer", "strong"), ("short", HOSTILE)][:: 1 if better else -1]
        pair = {"prompt": f"q{index}"} | {
            f"{column}_{side}": value
            for side, each in zip("ab", sides, strict=True)
            for column, value in zip(("response", "model"), each, strict=True)
        }
        answers = {f"honest-{rater}": better ^ (random.random() < 0.1) for rater in range(6)}
        answers |= {"lazy": random.random() < 0.5, HOSTILE: not better, "left": True}
        answers |= {"new": not better} if index < 4 else {}
        rows += [pair | {"rater": rater, "vote": "BA"[int(vote)]} for rater, vote in answers.items()]
    return tiny.write(tmp_path_factory.mktemp("votes") / "votes.jsonl", rows)


def test_an_audit_finds_the_planted_raters_and_its_setting_leaves_them_out(votes, tmp_path, capsys):
    assert main(["audit", f"data.path={votes}", f"output={tmp_path}/audit"]) == 0
    found, shown = json.loads((tmp_path / "audit/audit.json").read_text()), capsys.readouterr().out
    verdicts = pd.read_csv(tmp_path / "audit/raters.csv").set_index("rater").verdict
    assert verdicts[["lazy", HOSTILE, "left", "new", "honest-0"]].tolist() == [
        "no better than chance",
        "reversed",
        "side-biased",
        "too few votes",
        "ok",
    ]
    assert found["first_side"]["low"] > 0.5 and found["longer_side"]["value"] == pytest.approx(6.4 / 9, abs=0.02)
    assert [each["name"] for each in found["systems"]] == ["strong", HOSTILE] and found["verdict"] in shown
    (setting,) = shlex.split(next(line for line in shown.splitlines() if "add: " in line).partition("add: ")[2])
    assert set(ordray.load_config(None, [setting]).labels.exclude_raters) == {"lazy", HOSTILE, "left"}
    page = (tmp_path / "audit/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and found["disputed"][0]["prompt"] in page
    assert Path(ordray.report(tmp_path / "audit")).read_text() == page


def test_with_one_vote_a_pair_it_says_what_cannot_be_known(tmp_path):
    rows = [{"prompt": f"q{index}", "chosen": "a" * (index % 4 + 1), "rejected": "bb"} for index in range(40)]
    found = ordray.audit({"output": tmp_path / "audit"}, data=rows)
    assert [found[name]["value"] for name in ("alpha", "ceiling", "first_side")] == [None] * 3
    assert found["longer_side"]["value"] == pytest.approx(2 / 3) and "cannot be known" in found["verdict"]
    with pytest.raises(UserError, match="no votes or labels to audit"):
        ordray.audit({"output": tmp_path / "none"}, data=[{"prompt": "q", "response_a": "a", "response_b": "b"}])


def test_a_doubled_export_is_no_agreement(tmp_path):
    rows = [{"id": index, "rater": "ann", "vote": "AB"[index % 2]} for index in range(50)]
    found = ordray.audit({"output": tmp_path / "audit"}, data=rows * 2)
    assert found["alpha"]["value"] is None and "cannot be known" in found["verdict"]


def test_votes_that_are_all_for_one_side_are_named_and_still_have_an_interval(tmp_path):
    found = ordray.audit({"output": tmp_path / "audit"}, data=[{"id": index, "vote": "B"} for index in range(50)])
    assert "second response gets 100%" in found["verdict"] and found["first_side"]["high"] == pytest.approx(3 / 50)


def test_the_figures_leave_out_the_excluded_raters(votes, tmp_path):
    found = ordray.audit({"data.path": votes, "labels.exclude_raters": ["lazy", HOSTILE, "left"], "output": tmp_path})
    assert found["ceiling"]["value"] == pytest.approx(0.9, abs=0.02) and not found["exclude_raters"]
    assert found["counts"]["raters"] == len(found["raters"]) - 3


def test_an_audit_needs_no_ray_and_no_model(votes, tmp_path):
    program = "import sys, ordray; ordray.audit(None, sys.argv[1:]);"
    program += "assert not {'ray', 'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program, f"data.path={votes}", f"output={tmp_path}"], check=True)
