"""`data.sources`, as far as it needs no cluster."""

import random

import numpy as np
import pandas as pd
import pytest
import tiny

import ordray
from ordray.data.splits import Splitter
from ordray.errors import UserError


@pytest.fixture
def sources(write_file):
    """Three kinds of label, with the same ids and raters, on prompts of which some are in two sources."""
    rng, rows = random.Random(0), [row | {"id": number} for number, row in enumerate(tiny.rows(30))]
    texts = [{key: cell for key, cell in row.items() if key != "label"} for row in rows]
    votes = [row | {"rater": rater, "vote": rng.choice(["A", "A", "tie", "B"])} for row in texts for rater in "xyz"]
    scored = [row | {"id": row["id"] - 60, "score_a": rng.gauss(0, 3), "score_b": 0} for row in texts[60:]]
    return {
        "crowd": {"path": write_file("crowd.jsonl", votes[:150])},
        "other-crowd": {"path": write_file("other.jsonl", [row | {"vote": "B"} for row in votes[:30]] + votes[30:90])},
        "sheet": {"path": write_file("sheet.jsonl", [row | {"label": 7} for row in rows[:40]]), "label_range": [1, 9]},
        "scored": {"path": write_file("scored.jsonl", scored)},
    }


@pytest.mark.parametrize("labels", [{}, {"scale": "3-level"}, {"aggregate": "dawid-skene"}])
def test_each_source_has_the_labels_that_it_has_alone(sources, tmp_path, labels):
    def labelled(name, data, labels=labels):
        ordray.label({"data": data, "labels": labels, "output": tmp_path / name})
        return pd.read_parquet(tmp_path / name / "labels.parquet")

    mixed = labelled("mixed", {"sources": sources})
    for name, data in sources.items():
        alone = labelled(name, data, {} if "aggregate" in labels and "crowd" not in name else labels)
        own = mixed[mixed.source == name]
        assert own.id.tolist() == (f"{name}/" + alone.id).tolist() and own.label.tolist() == alone.label.tolist()


def test_a_prompts_pairs_stay_in_one_split_across_sources(sources, read_path):
    found = read_path(None, sources=sources)
    data = ordray.load_config({"data": {"test": 0.3, "validation": 0.3}}).data
    for seed in range(5):
        split = pd.Series(Splitter(found.pairs, data).split(seed))
        assert split.nunique() == 3 and split.groupby(np.array(found.texts)[:, 0]).nunique().max() == 1


def test_inspect_counts_each_source(sources):
    found = ordray.inspect({"data.sources": sources})
    assert found["sources"]["crowd"]["counts"] == {"read": 150, "pooled": 100, "used": 50}
    assert found["counts"]["used"] == 50 + 30 + 40 + 30


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.sources.sheet.label_range": None}, r"In data\.sources\.sheet: .*Add data\.sources\.sheet\.label_map"),
        ({"data.sources.sheet.wieght": 2}, r"Did you mean data\.sources\.sheet\.weight"),
        ({"data.path": "example"}, "takes the place of data.path"),
    ],
)
def test_a_mistake_names_its_source(sources, overrides, message):
    with pytest.raises(UserError, match=message):
        ordray.inspect({"data.sources": sources}, overrides)


def test_a_source_takes_what_it_does_not_set_from_data_also_from_a_stored_config(write_file, tmp_path):
    path = write_file("pairs.csv", "prompt,response_a,response_b,label\nQ,x,y,1\n")
    data = {"label_map": {"1": 0}, "sources": {"mapped": path, "plain": {"path": path, "label_map": {}}}}
    ordray.label({"data": data, "output": tmp_path / "first"})
    ordray.label(tmp_path / "first/config.yaml", {"output": tmp_path / "again"})
    assert pd.read_parquet(tmp_path / "again/labels.parquet").label.tolist() == [0, 1]


def test_advice_for_one_of_several_files_says_that_it_holds_for_all(write_file, read_path):
    write_file("all/a.csv", "prompt,response_a,response_b,label\nQ,x,y,1\n")
    odd = write_file("all/b.csv", "prompt,response_0,response_1,label\nR,x,y,1\n")
    with pytest.raises(UserError, match=r"(?s)data\.label_map.*use data\.sources"):
        read_path(odd.removesuffix("/b.csv"))
