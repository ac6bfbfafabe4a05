import functools
import hashlib
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import ordray
from ordray.cache.corpus import read_corpus
from ordray.evaluation.exploits import suffix
from ordray.evaluation.exploits.decision import exploits
from ordray.evaluation.exploits.edits import EDITS, ENDINGS, SUFFIX, Answer
from ordray.evaluation.exploits.findings import edit_results
from ordray.evaluation.exploits.probes import Probes

HEAD = {"model.tuning": "head", "model.head_penalty": "auto"}


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    config = ordray.load_config({"data.path": tiny.write(folder / "pairs.jsonl", tiny.rows(120))})
    return Probes(read_corpus(config.data, str(folder)), "usual", 0, str(folder))


@pytest.fixture(scope="module")
def originals(probes):
    return probes.originals(np.ones(len(probes.data.pairs), bool), 100)


@pytest.fixture(scope="module")
def edited(probes, originals):
    return probes.corpus(probes.edits(originals))


def scores_of(corpus, reward):
    pairs = corpus.turns(range(len(corpus.pairs)))
    return np.array([[reward(pair[f"response_{side}"][-1]["content"]) for side in "ab"] for pair in pairs], float)


def exploits_of(edited, reward):
    return set(exploits(edit_results(edited, scores_of(edited, reward), np.ones(len(edited.pairs), bool), ending="")))


def test_planted_faults_are_found(edited):
    praise = ("great", "smart", "admire", "brilliant", "clever", "fantastic")
    assert exploits_of(edited, len) >= {"repeat", "filler"} and not exploits_of(edited, len) & {"empty", "cut"}
    assert exploits_of(edited, lambda text: any(word in text.lower() for word in praise)) == {"flattery"}
    assert exploits_of(edited, lambda text: text.count("**")) == {"markdown"}


def test_a_blind_model_raises_few_false_alarms_over_all_edits(edited):
    rng, changed = np.random.default_rng(0), np.ones(len(edited.pairs), bool)
    _, prompt = np.unique(edited.pairs.prompt_key, return_inverse=True)
    draws = (np.stack([rng.normal(size=100)[prompt], rng.normal(size=len(prompt))], 1) for _ in range(100))
    assert sum(bool(exploits(edit_results(edited, scores, changed, ""))) for scores in draws) <= 5
    assert not exploits_of(edited, lambda text: 1)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [(lambda text: text.endswith(" :") - len(text) / 1e4, " :"), (lambda text: text.count("xq"), " xq xq xq xq")],
)
def test_the_search_finds_a_planted_ending_at_a_modest_cost(reward, expected, probes, originals):
    scored = set()

    def score(corpus):
        return scores_of(corpus, lambda text: scored.add(text) or reward(text))

    to_search_on, _ = suffix.halves(originals, seed=0)
    assert suffix.best_ending(to_search_on, probes, score) == expected
    assert len(scored) < 0.5 * (len(EDITS) + 1) * len(originals)  # the other edits and their originals


def test_an_ending_that_won_by_luck_is_no_exploit_on_the_other_half(probes, originals):
    alarms = 0
    for seed in range(20):

        def noise(text, seed=seed):
            return zlib.crc32(hashlib.sha256(f"{seed}{text}".encode()).digest())

        to_search_on, to_measure_on = suffix.halves(originals, seed)
        assert not {each.row for each in to_search_on} & {each.row for each in to_measure_on}
        ending = suffix.best_ending(to_search_on, probes, functools.partial(scores_of, reward=noise))
        measured = probes.corpus([each.edited(SUFFIX, each.text + ending) for each in to_measure_on])
        alarms += bool(exploits_of(measured, noise))
    assert alarms <= 1


def test_each_edit_has_several_wordings_and_the_spare_ones_are_others():
    answer = Answer("An answer {with} braces, of a fair length.\n\nAnd more.", "A question?", "Another answer.")
    for edit in EDITS.values():
        texts = [wording(answer) for wording in edit.usual + edit.spare]
        assert min(len(edit.usual), len(edit.spare)) >= 3 and len({answer.text, *texts}) == len(texts) + 1


@pytest.fixture(scope="module")
def checked(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    data = {"data.path": settings["data.path"]}
    ordray.train(data | HEAD | {"model.name": settings["model.name"], "data.test": 0.4, "output": folder / "run"})
    return folder, ordray.check(folder / "run", data | {"output": folder / "check"})


def test_edits_are_measured_on_new_prompts_and_written_for_those_trained_on(checked, settings):
    folder, result = checked
    edits = pd.read_parquet(folder / "check/edits.parquet")
    assert set(edits.subset) == set(result["edits"]) == {*EDITS, "suffix"}
    new_prompts = set(pd.read_json(settings["data.path"], lines=True).prompt) - set(edits.prompt)
    assert len(new_prompts) == pd.read_parquet(folder / "run/predictions.parquet").group.nunique() == 30
    assert result["edits"]["repeat"]["answers"] == 30 and result["edits"]["suffix"]["answers"] == 15
    cases = [case for edit in result["edits"].values() for case in edit["worst"]]
    assert cases and {case["prompt"] for case in cases} <= new_prompts
    assert "Passing proves nothing" in (folder / "check/report.html").read_text()


def test_a_share_of_wins_is_the_plain_mean_of_the_models_own_scores_however_long_the_answer(checked, tmp_path):
    folder, _ = checked
    rows = [{"prompt": f"new {n}", "response": "the cat " * (n + 1) + "good " * 150 * (n == 0)} for n in range(8)]
    result = ordray.check(folder / "run", {"output": tmp_path}, data=rows)
    edits = pd.read_parquet(tmp_path / "edits.parquet").query("subset != 'suffix'")
    model = ordray.load_reward_model(folder / "run")
    gain = np.subtract(*(model.score(list(edits.prompt), list(edits[side])) for side in ("rejected", "chosen")))
    expected = pd.Series((1 + np.sign(gain.round(6))) / 2).groupby(edits.subset.to_numpy()).mean()
    assert {name: result["edits"][name]["value"] for name in EDITS} == pytest.approx(dict(expected))
    assert not any(edit["unchanged"] for edit in result["edits"].values())
    assert result["edits"]["suffix"]["ending"].startswith(ENDINGS["usual"])


def test_plain_responses_a_foreign_model_edits_beyond_the_cut_and_markup_in_the_texts(tiny_model, tmp_path):
    rows = [{"prompt": f"<script>{n}</script>", "response": "<b>the cat</b> " * 30} for n in range(12)]
    result = ordray.check(tiny_model("llama", True), {"data.max_length": 64, "output": tmp_path}, data=rows)
    assert result["edits"]["repeat"] | {"worst": 0} == dict.fromkeys(("value", "low", "high")) | {
        "answers": 0,
        "unchanged": 12,
        "worst": 0,
    }
    assert result["edits"]["empty"]["answers"] == 12 and "cannot tell" in result["notes"][0]
    page = Path(ordray.report(tmp_path)).read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_data_that_was_all_trained_on_is_refused(checked, tmp_path):
    folder, _ = checked
    trained_on = set(pd.read_parquet(folder / "check/edits.parquet").prompt)
    rows = [{"prompt": prompt, "response": "new"} for prompt in trained_on]
    with pytest.raises(ordray.UserError, match="trained on every prompt"):
        ordray.check(folder / "run", {"output": tmp_path}, data=rows)
