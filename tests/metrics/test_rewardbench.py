import ast
import importlib.util
import json
import math
import os
import runpy
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ordray.config.data import Data
from ordray.data.reading import read_pairs
from ordray.data.types import Pairs, Votes
from ordray.documents import to_json
from ordray.metrics.quality import Targets
from ordray.metrics.rewardbench import benchmark, by_subset


@pytest.fixture(scope="module")
def peer():
    """The `rewardbench` package's own scoring functions, run from its source without the imports of its model zoo."""
    if (spec := importlib.util.find_spec("rewardbench")) is None:
        pytest.skip("install the peers: pip install --no-deps -r tests/peers.txt")
    from datasets import Dataset

    folder = Path(spec.origin).parent
    wanted = {"calculate_scores_per_section", "reroll_and_score_dataset", "sample_stats", "process_single_model"}
    source = ast.parse((folder / "utils.py").read_text())
    source.body = [node for node in source.body if isinstance(node, ast.FunctionDef) and node.name in wanted]
    names = runpy.run_path(str(folder / "constants.py")) | {"np": np, "pd": pd, "math": math, "Dataset": Dataset}
    exec(compile(source, folder / "utils.py", "exec"), names)
    return SimpleNamespace(**names)


def scored(layout, ids, chosen, rejected):
    """Pairs and their scores, with the chosen response as B in every third pair."""
    count, swap = len(ids), np.arange(len(ids)) % 3 == 0
    given = Votes(np.arange(count), 1.0 - swap, np.full(count, -1), swap)
    subset = np.array([name.split("/")[0] for name in ids], object)
    pairs = Pairs(np.array(ids, object), *[None] * 5, subset, *[None] * 9, given, None, False, "", layout, {})
    return pairs, np.where(swap, rejected, chosen), np.where(swap, chosen, rejected)


def test_version_1_equals_the_rewardbench_package(peer):
    random = np.random.default_rng(0)
    subset = np.repeat(list(peer.EXAMPLE_COUNTS), random.integers(5, 30, len(peer.EXAMPLE_COUNTS)))
    chosen, rejected = random.integers(4, size=(2, len(subset)))  # with many equal scores
    accuracy = {name: np.mean((chosen > rejected)[subset == name]) for name in peer.EXAMPLE_COUNTS}
    sections = peer.calculate_scores_per_section(peer.EXAMPLE_COUNTS, peer.SUBSET_MAPPING, accuracy)
    assert to_json(
        benchmark(*scored("rewardbench", [f"{name}/{n}" for n, name in enumerate(subset)], chosen, rejected))
    ) == {
        "version": 1,
        "total": pytest.approx(np.mean(list(sections.values()))),
        "partial": False,
        "sections": pytest.approx(sections),
        "subsets": pytest.approx(accuracy),
    }


@pytest.mark.parametrize("decimals", [0, 6])
def test_version_2_equals_the_rewardbench_package(peer, decimals):
    random = np.random.default_rng(decimals)
    rows = [(name, str(n), 1) for name in ("Factuality", "Precise IF", "Math", "Safety", "Focus") for n in range(12)]
    rows += [("Ties", f"ref:{n}", 1) for n in range(20)] + [("Ties", f"tied:{n}", 1 + n % 3) for n in range(2, 23)]
    pairs, completions = [], []
    for subset, row_id, correct in rows:
        good, bad = random.normal(1.5, 0.7, correct).round(decimals), random.normal(0, 1, 3).round(decimals)
        pairs += [(f"{subset}/{row_id}/{i}/{j}", good[i], bad[j]) for i, j in product(range(correct), range(3))]
        completions += [{"subset": subset, "id": row_id, "num_correct": correct, "scores": s} for s in (*good, *bad)]

    sizes = [correct + 3 for *_, correct in rows]
    table = peer.reroll_and_score_dataset(peer.Dataset.from_list(completions), sizes, ["scores"])
    sections = table.to_pandas().groupby("subset")["results"].mean().to_dict()
    sections["Ties"] = peer.process_single_model([row for row in table if row["subset"] == "Ties"])[1]

    result = to_json(benchmark(*scored("rewardbench-2", *zip(*reversed(pairs), strict=True))))
    assert result["sections"] == pytest.approx(sections)
    assert result["total"] == pytest.approx(np.mean(list(sections.values())))
    assert (result["version"], result["partial"]) == (2, False)


def test_missing_subsets_make_a_partial_result_of_what_is_there():
    result = to_json(benchmark(*scored("trl", ["llmbar-natural/0", "llmbar-adver-manual/1"], [1, 1], [0, 1])))
    assert (result["partial"], result["sections"]) == (True, {"Chat Hard": pytest.approx(100 / 146)})
    assert result["total"] == pytest.approx(100 / 146)
    result = to_json(benchmark(*scored("rewardbench-2", ["Math/0/0/0", "Math/0/0/1"], [1, 1], [0, 1])))
    assert (result["partial"], result["total"]) == (True, 0.5)


@pytest.mark.parametrize("layout", ["trl", "rewardbench", "rewardbench-2"])
def test_other_subsets_are_no_benchmark(layout):
    assert to_json(benchmark(*scored(layout, ["poems/0/0/0"], [1], [0]))) is None


def test_accuracy_by_subset_gives_a_zero_margin_half():
    subset, margin = np.array(["a", "a", "b", ""]), np.array([1.0, 0, 1, 1])
    assert to_json(by_subset(subset, margin, Targets.of_shares(np.array([1, 1, 0.5, 0])))) == {
        "a": {"pairs": 2, "accuracy": 0.75},
        "b": {"pairs": 1, "accuracy": None},
    }


def test_a_version_2_file_is_scored_row_by_row(tmp_path):
    rows = [("Precise IF", "0", [5], [1, 2, 5]), ("Ties", "ref:3", [9], [1, 2]), ("Ties", "tied:3", [7, 9], [3, 4])]
    lines = [
        {
            "subset": subset,
            "id": name,
            "prompt": name,
            "chosen": ["a" * n for n in good],
            "rejected": ["b" * n for n in bad],
        }
        for subset, name, good, bad in rows
    ]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    pairs = read_pairs(Data(path=str(path)))
    result = to_json(benchmark(pairs, pairs.length_a, pairs.length_b))
    assert result["sections"] == pytest.approx({"Precise IF": 1 / 2, "Ties": 1 + 0.01 * math.tanh(3 / 2 - 1)})


@pytest.mark.skipif("ORDRAY_DATA" not in os.environ, reason="set ORDRAY_DATA to the folder of real data sets")
def test_llmbar_gives_its_five_subsets_and_is_partial():
    pairs = read_pairs(Data(path=f"{os.environ['ORDRAY_DATA']}/llmbar/llmbar.parquet"))
    result = to_json(benchmark(pairs, pairs.length_a, pairs.length_b))
    assert (len(result["subsets"]), list(result["sections"]), result["partial"]) == (5, ["Chat Hard"], True)
    assert result["total"] == pytest.approx((pairs.length_a > pairs.length_b).mean())  # its weights are its sizes


def test_accuracy_by_subset_looks_at_each_pair_once():
    """Also where each pair is a subset of its own, as when the column holds ids."""
    comparisons = 0

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            nonlocal comparisons
            comparisons += 1
            return str.__eq__(self, other)

    margin = np.random.default_rng(0).normal(size=300)
    found = to_json(by_subset(np.array([Name(n) for n in range(300)], object), margin, Targets.of_shares(np.ones(300))))
    assert found == {str(n): {"pairs": 1, "accuracy": float(margin[n] > 0)} for n in range(300)} and comparisons < 3000
