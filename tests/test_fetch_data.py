"""scripts/fetch_data.py, on made-up files in the sources' formats."""

import gzip
import importlib.util
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ordray.config.data import Data
from ordray.data.reading import read_pairs


@pytest.fixture
def script():
    """The script, with a dictionary `served` from the ends of URLs to contents in place of the network."""
    spec = importlib.util.spec_from_file_location("fetch_data", Path(__file__).parents[1] / "scripts/fetch_data.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def urlopen(url, timeout):
        for end, content in module.served.items():
            if url.endswith(end):
                return io.BytesIO(content)
        raise OSError("Not Found")

    module.served, module.urlopen = {}, urlopen
    return module


def debate_xml(name, title, stance, texts, **votes):
    arguments = "".join(
        f"<arg{n}><author>someone</author><stance>{stance}</stance><text>{text}</text><id>{n}</id></arg{n}>"
        for n, text in enumerate(texts, 1)
    )
    assignments = "".join(
        f"<mTurkAssignment><turkID>{worker}</turkID><value>{value}</value></mTurkAssignment>"
        for worker, value in votes.items()
    )
    return (
        f"<list><annotatedArgumentPair><id>{name}</id>{arguments}<debateMetaData><title>{title}</title>"
        f"</debateMetaData><mTurkAssignments>{assignments}</mTurkAssignments></annotatedArgumentPair></list>"
    ).encode()


def test_ukpconvarg1_becomes_pairs_and_votes(script, tmp_path):
    script.UKP_SIDES = {"tea": ["yes"], "rain": ["no"]}
    script.served = {
        "/tea_yes.xml": debate_xml("1_2", "Tea?", "Yes", ["Hot &amp; mild.\nCheap.", "Café"], ZED="a2", AMY="equal"),
        "/rain_no.xml": debate_xml("3_4", "Rain?", "No", ["Wet.", "Grey."], BOB="a1", ZED="a1"),
    }
    script.fetch("ukpconvarg1", tmp_path)
    folder = tmp_path / "ukpconvarg1"
    assert pq.read_table(folder / "pairs.parquet").to_pydict() == {
        "id": ["1_2", "3_4"],
        "group": ["tea", "rain"],
        "prompt": ["Tea?\nArgue this side: Yes", "Rain?\nArgue this side: No"],
        "response_a": ["Hot & mild.\nCheap.", "Wet."],
        "response_b": ["Café", "Grey."],
    }
    assert pq.read_table(folder / "votes.parquet").to_pydict() == {
        "id": ["1_2", "1_2", "3_4", "3_4"],
        "rater": ["r0000", "r0001", "r0002", "r0000"],
        "vote": ["b", "tie", "a", "a"],
    }
    pairs = read_pairs(Data(path=str(folder)))
    assert (len(pairs), len(set(pairs.group)), len(pairs.votes.raters)) == (2, 2, 3)
    assert sorted(pairs.votes.value) == [0, 0.5, 1, 1]


def test_llmbar_becomes_rewardbench(script, tmp_path):
    script.served = {"/LICENSE": b"Terms."}
    for n, path in enumerate(script.LLMBAR_SUBSETS.values()):
        row = {"input": f"Count to {n}. ", "output_1": "One.", "output_2": "Two.", "label": 1 + n % 2}
        script.served[f"/{path}/dataset.json"] = json.dumps([row]).encode()
    script.fetch("llmbar", tmp_path)
    assert pq.read_table(tmp_path / "llmbar/llmbar.parquet").to_pylist()[:2] == [
        {"prompt": "Count to 0. ", "chosen": "One.", "rejected": "Two.", "subset": "llmbar-natural", "id": 0},
        {"prompt": "Count to 1. ", "chosen": "Two.", "rejected": "One.", "subset": "llmbar-adver-neighbor", "id": 1},
    ]
    pairs = read_pairs(Data(path=str(tmp_path / "llmbar")))
    assert (pairs.layout, len(pairs), len(set(pairs.subset))) == ("rewardbench", 5, 5)


def test_a_set_appears_whole_or_not_at_all_and_is_fetched_once(script, tmp_path, capsys):
    script.served = {"/pairs-crowd.jsonl": b'{"id": 0}\n'}
    assert script.main([str(tmp_path)]) == 1
    assert "/crowd-comparisons.csv: Not Found" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

    script.served["/crowd-comparisons.csv"] = b"id,worker,winner\n0,1,tie\n"
    assert "rows differ" in script.fetch("llmfao", tmp_path)
    assert "no copy of its licence" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["llmfao", "pairs.jsonl.gz", "votes.csv"]

    script.served = {}
    assert script.fetch("llmfao", tmp_path) == "already there"


def test_a_git_lfs_pointer_is_followed(script, tmp_path):
    content = gzip.compress(b'{"chosen": "Yes.", "rejected": "No."}\n')
    script.served = {
        f"/media/{script.HH}/harmless-base/test.jsonl.gz": content,
        "/test.jsonl.gz": b"version https://git-lfs.github.com/spec/v1\n",
    }
    script.fetch("hh-harmless", tmp_path)
    assert (tmp_path / "hh-harmless/test.jsonl.gz").read_bytes() == content


def test_six_comparisons_become_ranks_only_if_they_are_a_ranking(script):
    assert script.ranks_of([1, 1, 2, 1, 2, 2]) == [2, 3, 4, 1] and script.ranks_of([0, 1, 1, 1, 1, 0]) == [1, 1, 3, 3]
    assert script.ranks_of([1, 2, 1, 1, 1, 1]) is None  # a circle
    assert script.ranks_of([0, 1, 1, 0, 1, 1]) is None  # 1 = 2 = 3, and yet 1 beats 3


def test_the_pairs_that_people_and_the_model_judged_get_both_their_votes(script, tmp_path):
    def rated(a, b, votes):
        names = ("quality_overall", *script.WEBIS_CRITERIA)
        sides = {"query_id": "q", "response_a": a, "response_b": b}
        return sides | {"worker": ["zed", "amy"]} | {f"{name}_vote": votes for name in names}

    drafts = [("Last.", 2), ("Draft.", 1)]
    files = {
        "retrieval": [{"topic": "q", "query": "Why?"}],
        "human": [{"response": "h", "style": "essay", "text": text, "timestamp": time} for text, time in drafts],
        "llm": [{"response": "m", "style": "news", "text": "Because."}],
        "/ratings": [rated("h", "m", ["A", "A"]), rated("m", "h", ["A", "B"])],
        "llm_ratings": [{"response_a": "m", "response_b": "h", "inference": "combined", "quality_overall": "n"}],
    }
    for name, rows in files.items():
        script.served[f"{name}.jsonl.gz"] = gzip.compress("\n".join(map(json.dumps, rows)).encode())
    for name in ("webis-rag", "webis-rag-judge", "webis-rag-both"):
        script.fetch(name, tmp_path)
    pairs, votes = (pq.read_table(tmp_path / f"webis-rag-both/{name}.parquet") for name in ("pairs", "votes"))
    assert list(pairs.to_pylist()[0].values()) == ["w0001", "Why?", "Because.", "Last.", "llm-news", "human-essay"]
    assert votes.drop_columns("id").to_pydict() == {
        "rater": ["r000", "r001", "llm-combined"],
        "vote": ["a", "b", "tie"],
    }


def test_alpaca_evals_prompts_are_either_paired_or_kept_whole_with_the_judges_log_odds(script, tmp_path):
    script.ALPACA_EVAL_MODELS = ["weak", "strong"]
    script.ALPACA_EVAL_PAIRED_PROMPTS = 1
    for model, preference in (("weak", 1.0), ("strong", 1.75)):
        row = {"dataset": "koala", "output_2": f"By {model}.", "preference": preference}
        unjudged = row | {"instruction": "Who?", "preference": None}
        repeated = row | {"instruction": "Why?", "output_2": "Again."}
        rows = [row | {"instruction": "Why?"}, row | {"instruction": "How?"}, unjudged, repeated]
        script.served[f"/{model}/weighted_alpaca_eval_gpt4_turbo/annotations.json"] = json.dumps(rows).encode()
    script.fetch("alpacaeval-pairs", tmp_path)
    script.fetch("alpacaeval-answers", tmp_path)

    (pair,) = pq.read_table(tmp_path / "alpacaeval-pairs/pairs.parquet").to_pylist()
    answers = pq.read_table(tmp_path / "alpacaeval-answers/answers.parquet").to_pydict()
    log_odds = {"By weak.": -16.118, "By strong.": 1.099}  # ln(1e-7), where 0 is clipped, and ln(3)
    assert {pair["response_a"]: pair["score_a"], pair["response_b"]: pair["score_b"]} == log_odds
    assert dict(zip(answers["response"], answers["rating"], strict=True)) == log_odds
    assert sorted([pair["prompt"], *set(answers["prompt"])]) == ["How?", "Why?"]
    assert "CC BY-NC 4.0" in (tmp_path / "alpacaeval-pairs/LICENSE").read_text()
