"""The audit of votes that came in several files or sources. All raters are simulated."""

import functools
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ordray
from ordray.cli import main
from ordray.config import load_config
from ordray.data.reading import read_pairs
from ordray.evaluation.audit.batches import batch_table
from ordray.evaluation.audit.suspects import Features, margins_from_other_batches


def votes_of(name, pairs=range(150), right=0.85, seed=0):
    """Two votes on each pair, by 12 raters who pick the better response, the longer, with the chance `right`."""
    random = np.random.default_rng([seed, *name.encode()])
    rows = []
    for pair in pairs:
        for rater in random.choice(12, 2, replace=False):
            a_is_better = bool(random.integers(2))
            texts = [f"a good answer to {pair}", f"bad {pair}"][:: 1 if a_is_better else -1]
            vote = "A" if a_is_better == (random.random() < right) else "B"
            rows.append([f"question {pair}", *texts, f"{name}{rater}", vote])
    return pd.DataFrame(rows, columns=["prompt", "response_a", "response_b", "rater", "vote"])


def write(folder, **files):
    (folder / "data").mkdir()
    for name, votes in files.items():
        votes.to_csv(folder / f"data/{name}.csv", index=False)
    return str(folder / "data")


def audit(folder, **files):
    found = ordray.audit({"data.path": write(folder, **files), "output": folder / "audit"})
    return found, {Path(batch["name"]).stem: batch for batch in found["batches"]}


def run_next(found, folder):
    assert main([*shlex.split(found["next"])[1:], f"output={folder}"]) == 0
    return json.loads((folder / "audit.json").read_text())


@pytest.mark.parametrize("right", [0.15, 0.5], ids=["reversed", "coin flips"])
def test_a_bad_file_is_named_and_the_next_command_leaves_it_out(right, tmp_path):
    found, batches = audit(tmp_path, ann=votes_of("a"), bob=votes_of("b"), cat=votes_of("c", right=right))
    assert [batch["verdict"] for batch in batches.values()] == ["agrees", "agrees", "bad"]
    assert found["decision"].startswith(f"Do not train on {tmp_path}/data/cat.csv:")
    assert batches["cat"]["with_others"]["value"] == pytest.approx(right * 0.85 + (1 - right) * 0.15, abs=0.06)
    assert batches["cat"]["longer_side"]["value"] == pytest.approx(right, abs=0.06)
    assert "Each file" in (tmp_path / "audit/report.html").read_text()
    again = run_next(found, tmp_path / "again")
    assert again["counts"]["votes"] == 600 and {batch["verdict"] for batch in again["batches"]} == {"agrees"}


def test_agreement_is_the_plain_mean_over_the_other_files_votes(tmp_path):
    files = {"ann": votes_of("a"), "bob": votes_of("b", range(100, 200))}
    _, batches = audit(tmp_path, **files)
    ann, bob = (each.assign(pick=each.response_a.where(each.vote == "A", each.response_b)) for each in files.values())
    both = ann.merge(bob, on="prompt")
    assert batches["ann"]["with_others"]["value"] == pytest.approx((both.pick_x == both.pick_y).mean())
    assert batches["ann"]["shared"] == 50
    assert batches["ann"]["first_side"]["value"] == pytest.approx((ann.vote == "A").mean())


@pytest.mark.parametrize(
    "files",
    [
        {"ann": {}, "bob": {"right": 0.15}},
        {"ann": {}, "bob": {}, "cat": {"right": 0.15}, "dan": {"right": 0.15}},
        {"ann": {}, "bob": {}, "cat": {"pairs": range(200, 350)}, "dan": {"pairs": range(200, 350), "right": 0.15}},
        {"ann": {}, "bob": {"pairs": range(200, 350)}, "cat": {"pairs": range(400, 550), "right": 0.15}},
    ],
    ids=["two files", "two against two", "a quarrel that the others cannot see", "no shared pairs"],
)
def test_without_evidence_of_which_is_wrong_the_files_only_differ(files, tmp_path):
    found, _ = audit(tmp_path, **{name: votes_of(name, **settings) for name, settings in files.items()})
    assert found["decision"].startswith("The files differ") and ".csv" not in found["decision"]


def test_a_file_of_hard_pairs_is_not_blamed_for_them(tmp_path):
    def easy_and_hard(name):
        return pd.concat([votes_of(name), votes_of(name, range(200, 350), right=0.5)])

    hard = votes_of("c", range(200, 350), right=0.5)
    found, batches = audit(tmp_path, ann=easy_and_hard("a"), bob=easy_and_hard("b"), cat=hard)
    assert batches["cat"]["verdict"] == "not shown" and "cat.csv" not in found["decision"]


def test_a_file_that_always_picks_one_side_is_named(tmp_path):
    found, _ = audit(tmp_path, ann=votes_of("a"), bob=votes_of("b", range(200, 350)).assign(vote="A"))
    assert "bob.csv" in found["decision"] and "first response 100%" in found["decision"]


def test_sources_share_pairs_by_their_texts_and_a_winner_listed_first_is_no_side_bias(tmp_path):
    backwards = [
        {"prompt": f"question {n}", "chosen": f"bad {n}", "rejected": f"a good answer to {n}"} for n in range(99)
    ]
    data = write(tmp_path, ann=votes_of("a"), bob=votes_of("b"), cat=pd.DataFrame(backwards))
    sources = {f"data.sources.{name}": f"{data}/{name}.csv" for name in ("ann", "bob", "cat")}
    found = ordray.audit(sources | {"output": tmp_path / "audit"})
    assert found["decision"].startswith("Do not train on cat:") and found["batches"][2]["first_side"]["value"] is None
    assert [batch["name"] for batch in run_next(found, tmp_path / "again")["batches"]] == ["ann", "bob"]


def test_a_file_of_votes_is_left_out_together_with_its_excluded_raters(tmp_path):
    def by_id(votes):
        is_right = (votes.vote == "A") == votes.response_a.str.contains("good")
        return pd.DataFrame({"id": votes.prompt, "rater": votes.rater, "vote": np.where(is_right, "A", "B")})

    data = write(tmp_path, ann=by_id(votes_of("a")), bob=by_id(votes_of("b")), cat=by_id(votes_of("c", right=0.1)))
    found = ordray.audit({"data.votes": data, "labels.exclude_raters": ["a0", "c0"], "output": tmp_path / "audit"})
    assert run_next(found, tmp_path / "again")["counts"]["raters"] == 23


def test_a_head_fitted_to_the_others_names_a_file_that_shares_no_pairs(tmp_path):
    rights = {"ann": 0.85, "bob": 0.85, "cat": 0.15}
    files = {name: votes_of(name, range(200 * n, 200 * n + 150), rights[name]) for n, name in enumerate(rights)}
    pairs = read_pairs(load_config({"data.path": write(tmp_path, **files)}).data)
    lengths = np.stack([pairs.length_a, pairs.length_b], axis=1).reshape(-1, 1)
    values = np.hstack([lengths / 10, np.random.default_rng(0).normal(size=(len(lengths), 3))]).astype(np.float32)
    features = Features(values, sides=np.arange(len(values)).reshape(-1, 2), groups=pairs.group)
    batches = batch_table(pairs.votes, pairs, functools.partial(margins_from_other_batches, features, pairs))
    assert [(batch.verdict, batch.decided_by) for batch in batches] == [("agrees", "head")] * 2 + [("bad", "head")]
    assert batches[2].with_head.value == pytest.approx(0.15, abs=0.05)


def test_an_audit_with_no_suspects_sends_nobody_to_suspects_csv(tiny_model, tmp_path):
    rows = [{"prompt": f"the cat {n}", "chosen": "good good good", "rejected": "bad"} for n in range(60)]
    found = ordray.audit({"audit.suspects": 5, "model.name": tiny_model("llama"), "output": tmp_path}, data=rows)
    assert found["decision"].startswith("No label is doubtful") and not (tmp_path / "suspects.csv").exists()
